import re
import struct
import subprocess
import sys

import numpy as np
import pytest

import tflparse
from tests.support.corpus import FIXTURES
from tests.support.platforms import windows_has_no
from tflparse import Builder, InputError
from tflparse.formats.binary import writer
from tflrun import check_model, inspect_model
from tflrun.cli import main
from tflrun.engine.loading import analyze
from tflrun.tools.survey import survey


@pytest.mark.parametrize(("shapes", "count"), [(None, 1), ({0: [2]}, 2)])
def test_the_findings_need_a_survey_of_their_own_only_for_other_shapes(shapes, count, monkeypatch):
    b, calls = Builder(), []
    b.output(b.add("ABS", b.input([1])))
    monkeypatch.setattr(survey, "analyze", lambda *arguments: calls.append(1) or analyze(*arguments))
    assert inspect_model(b.build(), shapes=shapes)._contents.findings == [] and len(calls) == count


def test_the_digit_classifier():
    found = inspect_model(FIXTURES / "digits_int8.circle")
    operators = found.subgraphs[0].operators
    assert (found.format, found.parameters) == ("circle", 2170)
    assert [each.macs for each in operators] == [64 * 12 * 9, 64 * 12 * 9, 0, 0, 192 * 10, 0]
    assert [each.live_bytes for each in operators] == [
        64 + 768,
        768 + 768,
        768 + 192,
        192 + 192,
        192 + 10,
        20,
    ]
    assert (found.peak_activation_bytes, found.subgraphs[0].memory.operator) == (1536, 1)
    assert found.outputs[0].quantization == {"scale": (1 / 256,), "zero_point": (-128,), "axis": 0}
    assert found.signatures == [
        {"key": "serving_default", "subgraph": 0, "inputs": {"image": 0}, "outputs": {"scores": 13}}
    ]
    assert (found.metadata["name"], list(found.packed_files)) == ("digits", ["labels.txt"])


@pytest.mark.parametrize("key", ["image", "#0", 0])
def test_other_shapes(key):
    found = inspect_model(FIXTURES / "digits_float.tflite", shapes={key: (5, 8, 8, 1)})
    assert (found.outputs[0].shape, found.macs, found.peak_activation_bytes) == (
        (5, 10),
        5 * 15744,
        5 * 4 * 1536,
    )


@pytest.mark.parametrize(
    "shapes", [{"conv": (1,)}, {"nothing": (1,)}, {"image": (-1, 8)}, {"image": (1.5,)}, {"image": 3}]
)
def test_bad_shapes(shapes):
    with pytest.raises(InputError):
        inspect_model(FIXTURES / "digits_float.tflite", shapes=shapes)


def test_an_edit_may_leave_lists_and_arrays():
    model = tflparse.parse(FIXTURES / "digits_int8.tflite")
    want, graph = inspect_model(model), model.subgraphs[0]
    graph.operators[0].inputs, graph.tensors[0].shape = list(graph.operators[0].inputs), [1, 8, 8, 1]
    graph.tensors[1].quantization.scale = np.float32(graph.tensors[1].quantization.scale)
    assert inspect_model(model) == want and check_model(model).ok


def test_liveness_keeps_skips_and_outputs_and_leaves_out_weights():
    b = Builder()
    x = b.input([100])
    weights = b.add("DEQUANTIZE", np.ones(100, np.float16), type="FLOAT32")
    early = b.add("NEG", x)
    b.output(early, b.add("ADD", b.add("ABS", b.add("MUL", early, weights)), x))
    graph = inspect_model(b.build()).subgraphs[0]
    assert [each.live_bytes // 400 for each in graph.operators] == [1, 2, 3, 4, 4]
    assert graph.parameters == 100


def tied(subgraphs, layers):
    """Every table and matrix is a tensor of its own, and all have one buffer."""
    root = Builder()
    for b in [root, *(root.subgraph() for _ in range(subgraphs - 1))]:
        x = b.add("EMBEDDING_LOOKUP", b.input([1], "INT32"), np.ones((10, 10), "f"), type="FLOAT32")
        for _ in range(layers):
            x = b.add("FULLY_CONNECTED", x, np.ones((10, 10), "f"), None)
        b.output(b.add("ADD", x, np.ones(10, "f")))
    model = root.build()
    matrices = [x for graph in model.subgraphs for x in graph.tensors if x.shape == (10, 10)]
    for tensor in matrices:
        tensor.buffer = matrices[0].buffer
    return model


def test_an_inspection_unpacks_into_its_released_fields():
    found = inspect_model(FIXTURES / "digits_int8.tflite")
    assert len(found) == 17 and found[-1] is found.problems
    assert list(found._asdict())[-2:] == ["members", "member"]


def test_weights_that_share_a_buffer_count_once():
    found = inspect_model(tied(subgraphs=2, layers=2))
    assert (found.parameters, [graph.parameters for graph in found.subgraphs]) == (120, [110, 110])
    assert [each.parameters for each in found.subgraphs[1].operators] == [100, 100, 100, 10]


def test_the_totals_by_type_add_up_to_the_models(tmp_path, capsys):
    tflparse.save(tied(subgraphs=2, layers=150), tmp_path / "m.tflite")
    assert main(["inspect", str(tmp_path / "m.tflite")]) == 0
    rows = capsys.readouterr().out.split("by operator type\n")[1].splitlines()[1:4]
    assert [row.split()[:3] for row in rows] == [
        ["FULLY_CONNECTED", "300", "100"],
        ["EMBEDDING_LOOKUP", "2"],
        ["ADD", "2", "20"],
    ]


def test_buffers_at_one_place_in_the_file_count_once():
    b = Builder()
    x = b.input([4])
    b.output(*(b.add("ADD", x, np.ones(4, "f")) for _ in range(3)))
    model, file = b.build(), memoryview(bytes(32))
    model.buffers[1:] = file[:16], file[:16], file[16:]
    assert inspect_model(model).parameters == 8


@pytest.mark.parametrize(
    ("offsets", "peak"),
    [
        (None, 100 + 1000 + 1000 + 10),
        ([0, 0, 0, 500, 0], 1000),  # as Vela plans it
        ([-1, 0, 1000, 500, 0], 100 + 2000),
        ([0, 0], 1000 + 1000 + 10),  # a plan that is cut short
    ],
)
def test_an_npu_operators_scratch_counts_with_what_is_planned_inside_it(offsets, peak):
    b = Builder()
    x, scratch, fast = b.input([100], "INT8"), b.tensor([1000], "UINT8"), b.tensor([1000], "UINT8")
    y = b.add("CUSTOM:ethos-u", scratch, fast, x, type="INT8", shape=[10])
    b.output(b.add("RESHAPE", y, new_shape=[10]))
    if offsets:
        b.metadata("OfflineMemoryAllocation", np.array([0, 1, 5, *offsets], "<i4").tobytes())
    graph = inspect_model(b.build()).subgraphs[0]
    assert [each.live_bytes for each in graph.operators] == [peak, 20]
    assert (graph.memory.peak_bytes, graph.memory.operator) == (peak, 0)


def test_it_carries_on_past_what_cannot_run():
    b = Builder()
    y = b.add("CUSTOM:Mystery", b.input([4]), shape=[2, 3], size=7)
    y = b.add("FULLY_CONNECTED", y, np.ones((5, 3), "f"))
    b.output(b.add("WHERE", y, type="INT64"))
    b.metadata("TFLITE_METADATA", b"not metadata")
    found = inspect_model(b.build())
    graph = found.subgraphs[0]
    assert [(each.output_shapes, each.macs) for each in graph.operators] == [
        ([(2, 3)], None),
        ([(2, 5)], 30),
        ([None], 0),
    ]
    assert (graph.operators[0].options, graph.memory.unknown_tensors) == ({"size": 7}, 1)
    assert [each.kind for each in found.problems] == ["unsupported", "structure"]


@windows_has_no("/proc, nor sparse files by default")
@pytest.mark.skipif(sys.platform == "darwin", reason="it needs /proc")
def test_three_gigabytes_of_weights_are_not_read(tmp_path, monkeypatch):
    units, width, stub = 3 << 14, 1 << 16, 12345
    b = Builder()
    weights = b.tensor([units, width], "INT8", scale=1, data=bytes(stub))
    b.output(b.add("FULLY_CONNECTED", b.input([1, width], "INT8", scale=1), weights))
    monkeypatch.setattr(writer, "LARGEST_FLATBUFFER", stub - 1)  # so the weights go last, by offset
    data = tflparse.serialize(b.build()).replace(struct.pack("<Q", stub), struct.pack("<Q", units * width))
    with open(path := tmp_path / "large.tflite", "wb") as file:
        file.write(data)
        file.truncate(len(data) + units * width)
    script = """
import sys
from tflrun.cli import main
assert main(["inspect", sys.argv[1]]) == main(["check", sys.argv[1], "--for", "litert"]) == 0
print(open("/proc/self/status").read())
"""
    output = subprocess.run(
        [sys.executable, "-c", script, path], capture_output=True, text=True, check=True
    ).stdout
    assert f"{units * width:,}" in output
    assert int(re.search(r"VmHWM:\s*(\d+) kB", output)[1]) < 200_000


@pytest.mark.parametrize("shape", [[2**31 - 1] * 3, [1] * 70])
@pytest.mark.parametrize("name", ["SHAPE", "RANK", "ZEROS_LIKE"])
def test_no_array_could_have_the_shape_that_an_invalid_operator_declares(name, shape):
    b = Builder()
    invalid = b.add("ADD", b.input([2]), b.input([3]), shape=shape)
    result = b.add(name, invalid, type="FLOAT32" if name == "ZEROS_LIKE" else "INT32")
    b.output(b.add("RESHAPE", b.input([5]), result))
    problems = check_model(b.build()).problems
    assert [x.operator for x in problems if x.severity == "error"] == [0]
    assert len(inspect_model(b.build()).subgraphs[0].operators) == 3

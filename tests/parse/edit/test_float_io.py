import numpy as np
import pytest

import tflparse
import tflrun
from tests.support import corpus
from tests.support.corpus import FIXTURES
from tests.support.feeding import describe, normalization, packing
from tests.support.oracle import assert_same, run_litert, run_micro
from tflparse import Builder, UnsupportedError, metadata
from tflparse.edit import drop_packed_files, strip_float_io

Q = np.int8([-100, 7])


def quantized(b, x, scale=0.5, type="INT8", zero_point=3):
    return b.add("QUANTIZE", x, type=type, scale=scale, zero_point=zero_point, shape=[2])


def real(b, x, name=None):
    b.operator("DEQUANTIZE", [x], [result := b.tensor([2], name=name)])
    return result


def operators(model, subgraph=0):
    return [operator.name for operator in model.subgraphs[subgraph].operators]


def ends(entry):
    return [(end.name, end.dtype.name) for end in (*entry.inputs, *entry.outputs)]


def with_float_ends(model):
    """As the converter leaves a quantised model by default."""
    graph, (signature,) = model.subgraphs[0], model.signatures
    (first,), (last,), count = graph.inputs, graph.outputs, len(graph.tensors)
    for inner in (graph.tensors[first], graph.tensors[last]):
        graph.tensors.append(tflparse.ir.Tensor(inner.name, shape=inner.shape, has_rank=True))
        inner.name += "_int8"
    graph.operators.insert(0, tflparse.ir.Operator("QUANTIZE", (count,), (first,)))
    graph.operators.append(tflparse.ir.Operator("DEQUANTIZE", (last,), (count + 1,)))
    graph.inputs, graph.outputs = (count,), (count + 1,)
    signature.inputs, signature.outputs = {"image": count}, {"scores": count + 1}
    return model


@pytest.mark.parametrize("run", [run_litert, run_micro])
def test_the_integers_inside_become_the_ends(run):
    plain, image = tflparse.parse(FIXTURES / "digits_int8.tflite"), np.load(FIXTURES / "digit_int8.npy")
    wrapped = with_float_ends(tflparse.parse(FIXTURES / "digits_int8.tflite"))
    stripped = strip_float_io(wrapped)
    assert (len(operators(wrapped)), operators(stripped)) == (8, operators(plain))
    assert_same(run(stripped, image), run(plain, image))
    model = tflrun.load_model(stripped, backend="numpy")
    assert ends(model.signatures[plain.signatures[0].key]) == [("image", "int8"), ("scores", "int8")]
    assert_same([tflrun.read_input(model, FIXTURES / "digit.png")], [image])
    assert metadata.read_metadata(stripped) == metadata.read_metadata(plain)
    assert stripped.packed_files == plain.packed_files
    assert strip_float_io(stripped) == stripped


@pytest.mark.parametrize(
    ("name", "runs"),
    [("mlperf_ad_int8_float_io", [run_litert, run_micro]), ("lyra_encoder", [run_litert])],
)
def test_published_networks(name, runs):
    case = corpus.case("models", name)
    whole, inputs = tflparse.parse(case.model), case.runs[0].inputs
    stripped = strip_float_io(whole)
    model = tflrun.load_model(stripped, backend="numpy")
    fed = list(map(model.trace(*inputs, quantize=True).get, (end.index for end in model.inputs)))
    scale, zero_point, _ = model.outputs[0].quantization
    for run in runs:
        (got,), (want,) = run(stripped, *fed), run(whole, *inputs)
        assert_same([got], [np.rint(want / scale + zero_point).astype(np.int8)])


def test_an_input_is_stripped_only_if_all_its_readers_agree():
    b = Builder()
    twice, rescaled, also_real = (b.input([2], name=name) for name in "abc")
    b.output(b.add("ADD", quantized(b, twice), quantized(b, twice), name="sum"))
    b.output(b.add("SHAPE", twice, type="INT32", out_type="INT32", name="shape"))
    b.output(b.add("ADD", quantized(b, rescaled), quantized(b, rescaled, 0.25)))
    b.output(quantized(b, also_real), b.add("NEG", also_real))
    stripped = strip_float_io(b.build())
    assert ends(tflrun.load_model(stripped))[:3] == [("a", "int8"), ("b", "float32"), ("c", "float32")]
    x = np.float32([1, -2])
    assert_same(run_litert(stripped, Q, x, x), run_litert(b.build(), (np.float32(Q) - 3) / 2, x, x))


def test_an_output_that_is_read_again_or_shared():
    b = Builder()
    inner = b.add("RELU", quantized(b, b.input([2], name="x")))
    b.output(y := real(b, inner, "y"), real(b, inner, "again"), b.add("NEG", y, name="z"))
    stripped = strip_float_io(b.build())
    assert operators(stripped) == ["RELU", "DEQUANTIZE", "NEG"]
    assert ends(tflrun.load_model(stripped))[1:] == [("y", "int8"), ("y", "int8"), ("z", "float32")]
    assert_same(run_litert(stripped, Q), [np.int8([3, 7]), np.int8([3, 7]), np.float32([0, -2])])


def test_what_is_no_conversion_of_floats_stays():
    b = Builder()
    inner = quantized(b, b.input([2], "UINT8", scale=0.5, zero_point=131))
    b.output(quantized(b, inner, type="UINT8"), real(b, b.input([2], "FLOAT16")))
    b.output(real(b, b.constant(Q, scale=0.5)), b.input([2]))
    assert strip_float_io(b.build()) == b.build()


def test_every_signature_is_stripped_and_no_called_subgraph():
    b = Builder()
    other, called = b.subgraph("other"), b.subgraph("called")
    for each, scale in ((b, 0.5), (other, 0.25), (called, 2.0)):
        x = each.input([2])
        each.output(y := real(each, each.add("RELU", quantized(each, x, scale))))
        each.signature(f"at {scale}", {"x": x}, {"y": y})
    flag = b.constant([True])
    b.add("IF", flag, [1.0, 2.0], type="FLOAT32", then_subgraph_index=2, else_subgraph_index=2)
    entries = tflrun.load_model(strip_float_io(b.build())).signatures
    assert [entry.inputs[0].dtype.name for entry in entries.values()] == ["int8", "int8", "float32"]
    assert entries["at 0.25"].invoke({"x": [-1.0, 1.0]}, quantize=True)["y"].tolist() == [0, 1]
    assert entries["at 0.25"].invoke({"x": Q})["y"].tolist() == [3, 7]


def described(type, scale, zero_point):
    b = Builder()
    b.output(real(b, quantized(b, b.input([2]), scale, type, zero_point)))
    describe(b, [normalization([127.5], [127.5]) | {"stats": {"min": [-1], "max": [1]}}])
    return b


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("type", "zero_point", "low"), [("INT8", -1, -128), ("UINT8", 127, 0)])
def test_the_statistics_follow_the_type(type, zero_point, low):
    stripped = strip_float_io(described(type, 1 / 127.6, zero_point).build())
    (end,) = metadata.read_metadata(stripped)["subgraph_metadata"][0]["input_tensor_metadata"]
    assert end["stats"] == {"min": (low,), "max": (low + 255,)}
    assert end["process_units"][0]["options"] == {"mean": (127.5,), "std": (127.5,)}


def test_bytes_that_are_not_the_pixels_are_pointed_out():
    with pytest.warns(UserWarning, match="does not normalise them"):
        strip_float_io(described("UINT8", 0.02, 100).build())


def test_metadata_that_holds_indices():
    b = described("INT8", 0.5, 0)
    b.metadata("model_control_dependencies", b"\1\1\1\0\1")
    assert [entry.name for entry in strip_float_io(b.build()).metadata] == ["TFLITE_METADATA"]
    b.metadata("OfflineMemoryAllocation", np.int32([0, 0, 3, 0, 16, 32]).tobytes())
    with pytest.raises(UnsupportedError, match="already planned"):
        strip_float_io(b.build())


def test_packed_files_go_with_the_metadata_that_needs_them():
    b = Builder()
    b.output(b.input([2]))
    units = [
        {"options_type": "ScoreCalibrationOptions", "options": {}},
        {"options_type": "ScoreThresholdingOptions", "options": {"global_score_threshold": 0.5}},
    ]
    describe(b, [normalization([1], [2])], [{"process_units": units, "associated_files": [{"name": "a"}]}])
    model = packing(b.build(), {"a": "1,1,0"})
    bare = drop_packed_files(model)
    (graph,) = metadata.read_metadata(bare)["subgraph_metadata"]
    (takes,), (gives,) = graph["input_tensor_metadata"], graph["output_tensor_metadata"]
    assert (metadata.packed_files(bare), metadata.packed_files(model)) == ({}, {"a": 5})
    assert not gives["process_units"] and not gives["associated_files"]
    assert takes["process_units"][0]["options"] == {"mean": (1,), "std": (2,)}


@pytest.mark.parametrize("is_shared", [False, True])
def test_dropping_files_moves_no_buffer(is_shared):
    """A compressed model's metadata alone knows the buffers of its tables."""
    b = Builder()
    b.output(b.add("NEG", b.input([1])))
    describe(b, [], [{"associated_files": [{"name": "a"}]}])
    model = packing(b.build(), {"a": "label"})
    model.buffers.append(b"a table")
    own = model.metadata[0].buffer
    if is_shared:
        model.metadata.append(tflparse.ir.Metadata("twin", own))
    bare = drop_packed_files(model)
    changed = [at for at, data in enumerate(model.buffers) if bare.buffers[at] != data]
    assert changed == [own] * (not is_shared)
    assert metadata.read_metadata(bare) != metadata.read_metadata(model)

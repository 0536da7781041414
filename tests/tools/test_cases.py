"""Parts with their test data, and saved traces in the same role."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import tflparse
import tflrun
from tests.support import corpus
from tests.support.corpus import FIXTURES
from tests.support.debugging import doubling_loop, with_hostile_names
from tests.support.feeding import FLOAT_DIGITS, INT8_DIGITS, saved
from tests.support.oracle import assert_same, run_litert
from tflparse import Builder, InputError, UnsupportedError, edit
from tflrun.cli import main

X = np.float32([1, -2])
VERSION_1 = Path(__file__).with_name("io") / "trace_v1"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)


@pytest.fixture
def call(capsys):
    def call(command, *more, status=0):
        assert main([*command.split(), *map(str, more), "--backend", "numpy"]) == status
        return "".join(capsys.readouterr())

    return call


@pytest.fixture
def passes(call):
    def passes(data, *more, model="p.tflite"):
        report = call(f"run --input {data} --expect {data}", model, *more)
        assert "matches" in report and "not checked" not in report

    return passes


def cut(call, model, flags):
    """The arrays of the test data, in order."""
    path = saved(model, "m.tflite") if isinstance(model, tflparse.ir.Model) else model
    call(f"extract -o p.tflite --test-data t.npz {flags}", path)
    with np.load("t.npz") as arrays:
        return list(arrays.values())


@pytest.mark.parametrize("operators", ["0", "1-3", "5", "0,4-5"])
def test_the_data_is_what_flows_in_the_whole_model(call, passes, operators):
    image = np.load(FIXTURES / "digit_int8.npy")
    trace = tflrun.load_model(INT8_DIGITS, backend="numpy").trace(image)
    call(
        "extract -o p.tflite --test-data t.npz --operators",
        operators,
        INT8_DIGITS,
        "-i",
        FIXTURES / "digit.png",
    )
    passes("t.npz")
    part, data = tflrun.load_model("p.tflite"), dict(np.load("t.npz"))
    assert_same(list(data.values()), [trace[name] for name in data])
    assert_same(
        run_litert(part.ir, *(data[x.name] for x in part.inputs)), [data[x.name] for x in part.outputs]
    )


def test_the_target_decides_the_expected_integers(call, passes):
    b = Builder()
    b.output(b.add("QUANTIZE", b.input([2]), type="INT8", scale=2.0))
    values = {x: cut(call, b.build(), f"-i x.npy --target {x}")[1].tolist() for x in ("reference", "xnnpack")}
    assert values == {"reference": [1, -1], "xnnpack": [0, -1]}
    passes("t.npz", "--target", "xnnpack")


def chain(*names):
    b = Builder()
    x = b.input([2], name=names[0])
    for name in names[1:]:
        x = b.add("ADD", x, x, name=name)
    b.output(x)
    return b.build()


@pytest.mark.parametrize(
    "model",
    [
        chain("", "", "", ""),
        chain(*"aaaa"),
        chain("a", "#1", "#0", "b"),
        chain("a", "manifest", "arr_0", "b"),
    ],
)
def test_names_that_tell_nothing(call, passes, model):
    assert_same(cut(call, model, "--operators 1 -i x.npy"), [2 * X, 4 * X])
    passes("t.npz")
    for trace in ("trace.npz", "folder"):
        call("trace m.tflite -i x.npy -o", trace)
        passes(trace)
        passes(trace, model="m.tflite")
        assert_same([tflrun.read_input(tflrun.load_model("p.tflite"), trace)], [2 * X])


def test_an_output_that_is_listed_twice(call, passes):
    model = chain("x", "y")
    model.subgraphs[0].outputs *= 2
    assert_same(cut(call, model, "-i x.npy"), [X, 2 * X])
    call("trace m.tflite -i x.npy -o trace.npz")
    for data in ("t.npz", "trace.npz"):
        passes(data)


def test_names_that_no_archive_takes(call, passes):
    assert_same(cut(call, with_hostile_names(), "-i x.npy"), [X, X])
    passes("t.npz")


def test_a_signature_gives_an_input_and_an_output_one_name(call, passes):
    b = Builder()
    b.output(b.input([1]))
    step = b.subgraph("step")
    step.output(y := step.add("NEG", x := step.input([2])), x)
    step.signature("step", {"state": x}, {"state": y, "echo": x})
    for flags in ("--signature step", "--subgraph 1"):
        data = cut(call, b.build(), f"{flags} -i x.npy")
        assert_same(data[:2], [X, -X])
        passes("t.npz")
    call("trace m.tflite --signature step -i x.npy -o trace.npz")
    passes("trace.npz")


@pytest.mark.parametrize("names", ["abcd", "aaaa", [""] * 4])
@pytest.mark.parametrize("operators", ["1", "0-2"])
def test_a_wrong_part_fails(call, passes, names, operators):
    model = chain(*names)
    model.signatures = [tflparse.ir.Signature("main", 0, {"state": 0}, {"state": 3})]
    cut(call, model, f"--operators {operators} -i x.npy")
    call("trace m.tflite -i x.npy -o trace.npz")
    wrong = tflparse.parse("p.tflite")
    wrong.subgraphs[0].operators[-1].options["fused_activation_function"] = "RELU"
    for data in ("t.npz", "trace.npz"):
        passes(data)
        report = call(f"run -i {data} --expect {data}", saved(wrong, "wrong.tflite"), status=1)
        assert "in 1 of its values, first at [1]" in report


def test_nothing_passes_without_an_output(call):
    model = chain("x", "y")
    model.subgraphs[0].outputs = ()
    call("trace -i x.npy -o trace.npz", saved(model, "m.tflite"))
    assert "there is no output" in call("m.tflite -i trace.npz --expect trace.npz", status=1)


@pytest.mark.parametrize("has_other_entry", [False, True])
def test_only_the_operators_that_lead_to_the_part_must_run(call, passes, has_other_entry):
    b = Builder()
    if has_other_entry:
        other = b.subgraph("other")
        other.output(echo := other.input([1]))
        other.signature("other", {"in": echo}, {"out": echo})
    aside = b.add("CUSTOM:Vendor", x := b.input([2], name="x"), shape=[2])
    b.output(y := b.add("ADD", b.add("SQUARE", b.add("NEG", x)), aside))
    b.signature("main", {"in": x}, {"out": y})
    assert_same(cut(call, b.build(), "--operators 2 -i in=x.npy"), [-X, X * X])
    passes("t.npz")
    with pytest.raises(UnsupportedError, match="CUSTOM:Vendor"):
        tflrun.extract_case(b.build(), X, operators=3)
    case = tflrun.extract_case(b.build(), lambda _: X, operators=3, custom_ops={"Vendor": np.abs})
    assert_same(list(case.outputs.values()), [X * X + abs(X)])


@pytest.mark.parametrize("type", ["STRING", "BFLOAT16", "BOOL", "COMPLEX64"])
def test_types_that_numpy_does_not_save(call, passes, type):
    b = Builder()
    table = b.constant(np.array([b"a\0", b""], object)) if type == "STRING" else b.input([2], type)
    b.output(b.add("RESHAPE", b.add("RESHAPE", table, [2, 1]), [1, 2]))
    for operators in "01":
        assert cut(call, b.build(), f"--operators {operators} --random")[-1].size == 2
        passes("t.npz")


def test_the_part_declares_the_shapes_of_its_data(call, passes):
    b = Builder()
    found = b.add("WHERE", b.add("NEG", b.input([-1]), shape=[-1]), type="INT64")
    b.output(b.add("ADD", found, found))
    cut(call, b.build(), "--operators 1 -i x.npy")
    first = tflparse.parse("p.tflite").subgraphs[0].tensors[0]
    assert (first.shape, first.shape_signature) == ((2,), (-1,))
    assert cut(call, b.build(), "--operators 2 -i x.npy")[1].tolist() == [[0], [2]]
    passes("t.npz")


def test_a_loops_body_gives_its_first_run(call, passes):
    assert_same(cut(call, doubling_loop(), "--subgraph 2 --operators 1 -i x.npy"), [X, 2 * X])
    call("trace m.tflite -i x.npy -o trace.npz")
    for data in ("t.npz", "trace.npz"):
        passes(data)


def test_a_subgraph_that_does_not_run():
    b = Builder()
    b.output(b.input([2]))
    idle = b.subgraph("idle")
    idle.output(idle.add("NEG", idle.input([2])))
    with pytest.raises(InputError, match="subgraph 1 does not run"):
        tflrun.extract_case(b.build(), X, subgraph=1)


def test_state_starts_anew_and_a_change_from_outside_is_told():
    b = Builder()
    start = b.subgraph("start")
    start.operator("ASSIGN_VARIABLE", [start.add("VAR_HANDLE", type="RESOURCE", shared_name="v"), X], [])
    b.operator("CALL_ONCE", [], [], init_subgraph_index=start.index)
    handle, x = b.add("VAR_HANDLE", type="RESOURCE", shared_name="v"), b.input([2])
    b.output(b.add("READ_VARIABLE", handle, like=x, name="before"))
    b.operator("ASSIGN_VARIABLE", [handle, x], [])
    b.output(b.add("READ_VARIABLE", handle, like=x, name="after"))
    model = tflrun.load_model(b.build(), backend="numpy")
    model.invoke(5 * X)
    case = tflrun.extract_case(model, 3 * X, operators=[2, 3, 4])
    assert_same(list(case.outputs.values()), [X, 3 * X])
    assert_same([model.state["v"]], [5 * X])
    with pytest.warns(UserWarning, match="'after'.* is not what the whole model gives"):
        case = tflrun.extract_case(model, 3 * X, operators=4)
    assert_same(run_litert(case.model), [case.outputs["after"]])
    with pytest.raises(InputError, match="no value flows out"):
        tflrun.extract_case(model, X, operators=3)
    with pytest.raises(InputError, match="is a handle"):
        tflrun.extract_case(model, X, outputs=handle)


@pytest.mark.parametrize(("model", "data"), [("missing/p.tflite", "t.npz"), ("p.tflite", "missing/t.npz")])
def test_both_files_are_written_or_neither(call, model, data):
    assert "missing" in call(f"extract --random -o {model} --test-data {data}", INT8_DIGITS, status=1)
    assert os.listdir() == ["x.npy"]


@pytest.mark.parametrize(
    "flags", ["--operators 3-1", "--operators 1-", "--operators 1 --to pool", "--random", "--test-data t.npy"]
)
def test_bad_usage(call, flags):
    with pytest.raises(SystemExit, match="2"):
        call(f"extract -o p.tflite {flags}", INT8_DIGITS)


def test_the_report_names_the_arrays(call):
    report = call("extract -o p.tflite --from pool --random --test-data t.npz --json", INT8_DIGITS)
    assert json.loads(report)["test_data"] == {"path": "t.npz", "inputs": ["pool"], "outputs": ["scores"]}


@pytest.mark.parametrize("name", ["trace.npz", "folder"])
def test_a_stored_trace_gives_what_was_read_and_what_was_written(call, passes, name):
    b = Builder()
    x = b.input([1, 2], "INT8", name="x", scale=0.5)
    b.output(b.add("FULLY_CONNECTED", x, b.constant([[3, 4]], "INT8", scale=0.75), scale=1.0, name="y"))
    assert "y: matches exactly" in call(
        "run -i", VERSION_1 / name, "--expect", VERSION_1 / name, saved(b.build(), "m.json")
    )
    b.output(b.add("RELU", 2))
    tail = tflrun.load_model(edit.extract(edit.declare_shapes(b.build(), {"y": [1, 1]}), operators=1))
    assert tflrun.read_input(tail, VERSION_1 / name).tolist() == [[9]]


def test_a_trace_never_gives_a_tensor_that_is_only_alike(call, passes):
    call("trace -i x.npy -o trace.npz", saved(chain(*"aaaa"), "m.tflite"))
    call("extract m.tflite p.tflite --from #1 --to #2")
    assert "may be any of #0, #1, #2, #3" in call("p.tflite -i trace.npz", status=1)
    call("p.tflite -i #0=trace.npz:#1 --expect trace.npz:2")
    call("trace -i x.npy -o partial.npz --match 0", saved(chain("", "", ""), "m.tflite"))
    call("extract m.tflite p.tflite --from #1")
    assert "the trace has no value for input" in call("p.tflite -i partial.npz", status=1)


def test_a_trace_at_another_scale_counts_as_its_real_values(call):
    call("trace -o int8.npz -i", FIXTURES / "digit.png", INT8_DIGITS)
    assert "dequantised" in call("run -i int8.npz --expect int8.npz --atol 0.02", FLOAT_DIGITS)


def test_a_trace_gives_way_to_a_file_and_is_not_replaced(call):
    b = Builder()
    b.output(b.add("SUB", b.input([2], name="a"), b.input([2], name="b")))
    call("trace -i x.npy -i x.npy -o trace.npz", saved(b.build(), "m.tflite"))
    np.save("twice.npy", 2 * X)
    call("m.tflite -i trace.npz -i a=twice.npy --expect x.npy")
    assert "would replace" in call("m.tflite -i trace.npz -o trace.npz", status=1)
    call("trace m.tflite -i trace.npz -o folder")
    assert "would replace" in call("trace m.tflite -i folder -o folder --match a", status=1)


@pytest.mark.parametrize("name", ["tflm_keyword_scrambled", "tflm_mnist_lstm_int8", "mww_alexa_v2"])
def test_each_kind_of_operator_of_published_networks(name):
    whole = tflrun.load_model(corpus.case("models", name).model, backend="numpy")
    values, kinds = (
        tflrun.random_inputs(whole),
        {x.name: at for at, x in enumerate(whole.ir.subgraphs[0].operators)},
    )
    tflrun.save_trace(whole.trace(values), "trace.npz")
    for number in (
        at for kind, at in kinds.items() if kind not in ("CALL_ONCE", "VAR_HANDLE", "ASSIGN_VARIABLE")
    ):
        case = tflrun.extract_case(whole.ir, values, operators=number)
        part = tflrun.load_model(case.model, backend="numpy")
        traced = [tflrun.read_input(part, "trace.npz", end.index) for end in part.inputs]
        assert_same(traced, list(case.inputs.values()))
        assert_same(list(part.invoke(*traced)), list(case.outputs.values()))

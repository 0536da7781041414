import numpy as np
import pytest

import tflparse
import tflrun
from tests.support import corpus
from tests.support.corpus import FIXTURES
from tests.support.oracle import LiteRT, assert_same, run_litert
from tflparse import Builder, InputError, ValidationError
from tflparse.edit import declare_shapes, extract
from tflparse.ir import Quantization

X = np.float32([1, -2])


def operators(model, subgraph=0):
    return [operator.name for operator in model.subgraphs[subgraph].operators]


def names(model, side):
    graph = model.subgraphs[0]
    return [graph.tensors[index].name for index in getattr(graph, side)]


def run_ours(model, *inputs):
    return list(tflrun.load_model(model, backend="numpy").invoke(*inputs))


def residual():
    b = Builder()
    a = b.add("NEG", b.input([2], name="x"), name="a", shape=[2])
    c = b.add("MUL", a, [2.0, 3.0], name="b", shape=[2])
    b.output(b.add("ADD", a, c, name="y"))
    return b.build()


@pytest.mark.parametrize("run", [run_litert, run_ours])
@pytest.mark.parametrize("cut", ["conv", "pool", "dense"])
@pytest.mark.parametrize(("twin", "sample"), [("float", "digit.npy"), ("int8", "digit_int8.npy")])
def test_two_halves_equal_the_whole(run, cut, twin, sample):
    whole, image = tflparse.parse(FIXTURES / f"digits_{twin}.tflite"), np.load(FIXTURES / sample)
    assert_same(run(extract(whole, inputs=cut), *run(extract(whole, outputs=cut), image)), run(whole, image))
    assert whole == tflparse.parse(FIXTURES / f"digits_{twin}.tflite")


@pytest.mark.parametrize(
    "name",
    ["mlperf_ic_int8", "mp_face_detection_full_range_sparse", "tflm_mnist_lstm_int8", "mww_okay_nabu_v2"],
)
def test_halves_of_published_networks(name):
    case = corpus.case("models", name)
    whole = tflparse.parse(case.model)
    graph = whole.subgraphs[0]
    middle = len(graph.operators) // 2
    live = set(graph.inputs)
    for operator in graph.operators[:middle]:
        live.update(operator.outputs if live.intersection(operator.inputs) else ())
    cut = sorted(live & {*graph.outputs, *(i for op in graph.operators[middle:] for i in op.inputs)})
    first, second, both = map(LiteRT, (extract(whole, graph.inputs, cut), extract(whole, cut), whole))
    for run in case.runs[:12]:
        assert_same(second.invoke(*first.invoke(*run.inputs)), both.invoke(*run.inputs))


def test_unused_weights_and_stale_descriptions_are_dropped():
    part = extract(tflparse.parse(FIXTURES / "digits_float.tflite"), "conv", "pool")
    tensors = [tensor.name for tensor in part.subgraphs[0].tensors]
    assert tensors == ["conv", "depthwise/weights", "depthwise/bias", "depthwise", "pool"]
    assert [len(data) for data in part.buffers] == [0, 9 * 12 * 4, 12 * 4]
    assert (part.signatures, part.metadata, part.packed_files) == ([], [], b"")


def test_a_signature_that_still_fits_is_kept():
    b = Builder()
    unused, x = b.input([2]), b.input([2])
    outputs = {"first": b.add("NEG", unused), "second": b.add("ABS", x)}
    b.output(*outputs.values())
    b.signature("run", {"unused": unused, "x": x}, outputs)
    (signature,) = extract(b.build(), outputs="second").signatures
    assert (signature.inputs, signature.outputs) == ({"x": 0}, {"second": 1})


def test_tensors_by_name_index_or_number_sign():
    assert extract(residual(), "a", "b") == extract(residual(), [1], ["#3"])


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        (["b"], None, "also depend on #1 'a'"),
        (["b"], ["a"], "also depend on #0 'x'"),
        (["y"], ["y"], "declares no shape"),
        (["xx"], None, "did you mean 'x'"),
        (["#99"], None, "no tensor '#99'"),
        ([-1], None, "no tensor -1"),
        (["a", 1], None, "twice"),
        (None, [], "at least one output"),
    ],
)
def test_bad_cuts(inputs, outputs, message):
    with pytest.raises(InputError, match=message):
        extract(residual(), inputs, outputs)


def test_a_declared_shape_makes_a_cut_possible():
    assert_same(run_litert(extract(declare_shapes(residual(), {"y": [2]}), "y", "y"), X), [X])


def test_repeated_names_and_broken_indices_are_refused():
    model = residual()
    model.subgraphs[0].tensors[3].name = "a"
    with pytest.raises(InputError, match="#1, #3"):
        extract(model, "a")
    model.subgraphs[0].operators[0].inputs = (-2,)
    with pytest.raises(ValidationError, match="tensor -2"):
        extract(model)


def test_a_constant_becomes_an_input():
    assert_same(run_litert(extract(residual(), ["a", 2], "b"), X, X), [X * X])


def test_a_kept_operator_does_not_overwrite_an_input():
    b = Builder()
    left, right = b.tensor([1], name="left"), b.tensor([1])
    b.operator("SPLIT", [b.constant(0), b.input([2], name="x")], [left, right], num_splits=2)
    b.output(b.add("ADD", left, right))
    assert_same(run_litert(extract(b.build(), ["x", "left"]), X, np.float32([10])), [np.float32([8])])


def test_only_called_subgraphs_are_kept():
    b = Builder()
    for name in ("ABS", "NEG", "SQUARE"):
        branch = b.subgraph(name)
        branch.output(branch.add(name, branch.input([2]), shape=[2]))
    flag, x = b.input([1], "BOOL"), b.input([2])
    b.output(b.add("IF", flag, x, like=x, then_subgraph_index=3, else_subgraph_index=2))
    part = extract(b.build())
    assert [graph.name for graph in part.subgraphs] == ["main", "NEG", "SQUARE"]
    assert_same(run_litert(part, [True], X), [X * X])
    assert_same(run_litert(extract(b.build(), subgraph=2), X), [-X])


def two_running_sums():
    b = Builder()
    initializer = b.subgraph("initializer")
    b.operator("CALL_ONCE", [], [], init_subgraph_index=initializer.index)
    x = b.input([2], name="x")
    for name, start in (("first", 10.0), ("second", 20.0)):
        handle = initializer.add("VAR_HANDLE", type="RESOURCE", shared_name=name)
        initializer.operator("ASSIGN_VARIABLE", [handle, [start, start]], [])
        handle = b.add("VAR_HANDLE", type="RESOURCE", shared_name=name)
        before = b.add("READ_VARIABLE", handle, like=x, shape=[2], name=f"{name}/before")
        x = b.add("ADD", before, x, shape=[2], name=name)
        b.operator("ASSIGN_VARIABLE", [handle, x], [])
    b.output(b.add("NEG", x, name="y"))
    return b.build()


def test_state_keeps_its_writers_and_its_initializer():
    part = extract(two_running_sums(), "first", "second/before")
    assert operators(part) == ["CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ADD", "ASSIGN_VARIABLE"]
    assert operators(part, 1) == ["VAR_HANDLE", "ASSIGN_VARIABLE"]
    running = LiteRT(part)
    assert [running.invoke(X)[0].tolist() for _ in range(3)] == [[20, 20], [21, 18], [22, 16]]


def test_a_part_without_state_has_no_initializer():
    part = extract(two_running_sums(), "second")
    assert (operators(part), len(part.subgraphs), names(part, "inputs")) == (["NEG"], 1, ["second"])


def test_blockwise_scales_follow_their_weights():
    b = Builder()
    b.add("NEG", b.input([2]))
    scales, weights = b.constant([0.5], "FLOAT16", name="scales"), b.constant(np.ones((1, 32)), "INT4")
    b.output(b.add("FULLY_CONNECTED", b.input([1, 32]), weights))
    model = b.build()
    details = {"scales": scales, "zero_points": -1, "block_size": 32}
    blockwise = Quantization(details_type="BlockwiseQuantization", details=details)
    model.subgraphs[0].tensors[weights].quantization = blockwise
    tensors = extract(model).subgraphs[0].tensors
    assert tensors[0].name == "scales"
    assert tensors[1].quantization.details == details | {"scales": 0}


@pytest.mark.parametrize(
    ("chosen", "inputs", "outputs"),
    [
        (0, ["x"], ["a"]),
        ([2], ["a", "b"], ["y"]),
        (range(2), ["x"], ["a", "b"]),
        ([2, 0], ["x", "b"], ["y", "a"]),
    ],
)
def test_operators_keep_what_flows_in_and_out(chosen, inputs, outputs):
    part = extract(residual(), operators=chosen)
    assert (names(part, "inputs"), names(part, "outputs")) == (inputs, outputs)
    assert operators(part) == [operators(residual())[at] for at in sorted(np.ravel(chosen))]


def test_an_operator_keeps_its_handle_and_initializer_but_no_other_writer():
    part = extract(two_running_sums(), operators=[6, 7])
    assert operators(part) == ["CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ADD"]
    assert_same(run_litert(part, X), [X + 20])


@pytest.mark.parametrize(
    ("chosen", "kept", "initializing"),
    [(0, [], 4), (1, ["VAR_HANDLE"], 2), (4, ["VAR_HANDLE", "ASSIGN_VARIABLE"], 2)],
)
def test_operators_that_give_no_value(chosen, kept, initializing):
    with pytest.warns(UserWarning, match="the part has no output"):
        part = extract(two_running_sums(), operators=chosen)
    assert (operators(part), len(operators(part, 1))) == (["CALL_ONCE", *kept], initializing)
    assert run_litert(part, *[X] * len(part.subgraphs[0].inputs)) == []


def test_an_operator_may_read_a_scalar_as_older_converters_write_it():
    b = Builder()
    b.output(b.add("NEG", b.add("SUM", b.input([2]), [0], name="total")))
    with pytest.warns(UserWarning, match="no shape is declared for #2 'total'"):
        part = extract(b.build(), operators=1)
    assert_same(run_litert(part, np.float32(3)), [np.array(-3, "f")])


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        (range(10**12), "no operator 10:"),
        (-1, "no operator -1"),
        ([], "at least one operator"),
        ([1.5], "whole number"),
    ],
)
def test_bad_operators(chosen, message):
    with pytest.raises(InputError, match=message):
        extract(two_running_sums(), operators=chosen)


def test_writers_that_no_handle_shows_are_kept():
    b = Builder()
    x, state, same = b.input([1, 2]), b.variable([1, 2]), np.eye(2, dtype="f")
    b.add("RNN", x, same, same, X, state)
    b.operator("ASSIGN_VARIABLE", [[3], state], [])
    b.operator("ASSIGN_VARIABLE", [[4], x], [])
    b.output(b.add("READ_VARIABLE", [3], like=x))
    part = extract(b.build())
    assert operators(part) == ["RNN", "ASSIGN_VARIABLE", "READ_VARIABLE"]
    assert_same(run_ours(part, X), [2 * X[None]])


def test_the_loss_of_velas_plan_is_told():
    b = Builder()
    b.output(b.add("CUSTOM:ethos-u", b.input([2])))
    b.metadata("OfflineMemoryAllocation", np.int32([0, 0, 2, 0, 16]).tobytes())
    with pytest.warns(UserWarning, match="memory plan"):
        extract(b.build(), operators=0)

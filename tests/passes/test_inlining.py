import numpy as np
import pytest

import tflrun
from tests.support.graphs import operators, prepared
from tests.support.hostile import call
from tests.support.native import backends_used, plan_used
from tests.support.oracle import assert_same
from tflparse import Builder, ExecutionError
from tflrun import load_model
from tflrun.passes.inlining import inline_calls

on_both_backends = pytest.mark.parametrize("backend", ["numpy", "native"])
WEIGHTS = np.random.default_rng(0).normal(size=(24, 24)).astype(np.float32)


def absolute_then_negated():
    b = Builder()
    body = b.subgraph()
    body.output(body.add("NEG", body.add("ABS", body.input([2]), name="inner")))
    b.output(b.add("SQUARE", b.add("CALL", b.input([2]), subgraph=body.index)))
    return b


def test_before_and_after():
    graph = prepared(absolute_then_negated())
    assert repr(graph) == "takes %0\n%1 = CALL(%0) as Call\n%2 = SQUARE(%1) as FloatMap\ngives %2"
    assert repr(inline_calls(graph)).splitlines()[1:3] == [
        "%3 = ABS(%0) as FloatMap",
        "%1 = NEG(%3) as FloatMap",
    ]


def test_a_subgraph_that_nothing_calls_does_not_prevent_it():
    b = absolute_then_negated()
    unused = b.subgraph()
    unused.operator("CALL", [], [], subgraph=unused.index)
    assert "CALL" not in repr(inline_calls(prepared(b)))


def layers(wrapped):
    """Three layers. A composite takes its weights as an operand, and another expands them from float16."""
    b = Builder()
    x, halves = b.input([4, 24]), b.constant(WEIGHTS.astype(np.float16))

    def layer(b, x, weights):
        return b.add("TANH", b.add("ADD", b.add("FULLY_CONNECTED", x, weights, None), x))

    body, expand = b.subgraph(), b.subgraph()
    body.output(layer(body, body.input([4, 24]), body.input([24, 24])))
    expand.output(expand.add("DEQUANTIZE", expand.input([24, 24], "FLOAT16"), type="FLOAT32"))
    for _ in range(3):
        if wrapped:
            weights = b.add("CALL", halves, type="FLOAT32", subgraph=expand.index)
            x = b.add("STABLEHLO_COMPOSITE", x, weights, decomposition_subgraph_index=body.index)
        else:
            x = layer(b, x, b.add("DEQUANTIZE", halves, type="FLOAT32"))
    b.output(x)
    return b.build()


@on_both_backends
def test_a_composite_runs_as_its_body_does(backend):
    wrapped, flat = (load_model(layers(wrapped), backend=backend) for wrapped in (True, False))
    x = WEIGHTS[:4]

    def steps(model):
        nodes = plan_used(model, x).nodes
        return [[(type(part.form), len(part.members)) for part in node.members or [node]] for node in nodes]

    assert steps(wrapped) == steps(flat)
    assert len(steps(wrapped)) == (1 if backend == "native" else 9)
    assert_same(wrapped.invoke(x)[0], flat.invoke(x)[0], 0, 0)
    assert_same(wrapped.trace(x)[wrapped.outputs[0].index], flat.invoke(x)[0], 0, 0)


@on_both_backends
def test_a_body_may_hand_on_inputs_constants_and_one_result_twice(backend):
    b = Builder()
    body = b.subgraph()
    x = body.input([2])
    body.output(x, negated := body.add("NEG", x), negated, body.constant([7.0, 8.0]))
    outputs = [b.tensor([2]) for _ in range(4)]
    b.operator("CALL", [b.input([2])], outputs, subgraph=body.index)
    b.output(*outputs)
    model = load_model(b.build(), backend=backend)
    for _ in range(2):
        results = model.invoke(given := np.float32([1, 2]))
        assert [y.tolist() for y in results] == [[1, 2], [-1, -2], [-1, -2], [7, 8]]
        assert not any(np.shares_memory(a, b) for i, a in enumerate(results) for b in (given, *results[:i]))


@on_both_backends
def test_traces_and_timings_speak_of_the_files_operators(backend):
    ir = absolute_then_negated().build()
    model = load_model(ir, backend=backend)
    assert backends_used(model, [1, -2]) == (["native"] if backend == "native" else ["numpy"] * 3)
    assert model.trace([1, -2])["inner"].tolist() == [1, 2]
    assert model.trace([1, -2], overrides={"inner": [3, 4]})[2].tolist() == [9, 16]
    timed = tflrun.benchmark(ir, runs=1, backend=backend).operators
    assert [x[:3] for x in timed] == [(0, 0, "CALL"), (0, 1, "SQUARE"), (1, 0, "ABS"), (1, 1, "NEG")]


def test_an_override_reaches_past_a_call_that_gives_a_constant():
    b = Builder()
    body = b.subgraph()
    body.output(body.add("NEG", body.constant([1.0], name="stored")))
    b.output(y := b.add("ADD", b.input([1]), b.add("CALL", type="FLOAT32", subgraph=body.index)))
    model = load_model(b.build())
    assert (model.invoke([10])[0], model.trace([10], overrides={"stored": [5]})[y]) == (9, 5)


@on_both_backends
def test_an_error_names_the_operator_and_its_callers(backend):
    b = Builder()
    outer, inner = b.subgraph(), b.subgraph()
    inner.output(inner.add("GATHER", [1.0, 2.0], inner.input([1], "INT32")))
    for graph, callee in ((outer, inner), (b, outer)):
        index = graph.add("ADD", graph.input([1], "INT32"), [1])
        graph.output(graph.add("CALL", index, type="FLOAT32", subgraph=callee.index))
    model, errors = load_model(b.build(), backend=backend), []
    for run in (model.invoke, model.invoke, model.trace):
        with pytest.raises(ExecutionError) as caught:
            run([0])
        errors.append((str(caught.value), caught.value.subgraph, caught.value.operator))
        assert model.invoke([-1])[0] == 2
    assert errors == errors[:1] * 3 and errors[0][1:] == (2, 0)
    assert errors[0][0].startswith(
        "operator 1 (CALL): operator 1 (CALL) of subgraph 1: operator 0 (GATHER) of subgraph 2: index 2"
    )


def test_a_body_with_a_variable_stays_a_call():
    b = Builder()
    body = b.subgraph()
    body.operator("ADD", [total := body.variable([1]), body.input([1])], [total])
    body.output(total)
    b.output(call(b, call(b, b.input([1]), body.index), body.index))
    graph = prepared(b)
    model = graph.model
    assert operators(inline_calls(graph)) == ["STABLEHLO_COMPOSITE"] * 2
    assert [model.invoke([1])[0] for _ in range(2)] == [2, 6]


@pytest.mark.parametrize(("depth", "inlined"), [(6, True), (12, False)])
def test_a_tree_of_calls_is_inlined_only_if_it_stays_modest(depth, inlined):
    """Each call has its own constant, and so would have its own body."""
    b = Builder()
    for graph in [b, *(b.subgraph() for _ in range(depth))]:
        x, number = graph.input([1]), graph.input([1]) if graph.index else graph.constant([1.0])
        for branch in range(2 * (graph.index < depth)):
            x = graph.add("CALL", x, graph.add("ADD", number, [float(branch)]), subgraph=graph.index + 1)
        graph.output(graph.add("NEG", x))
    graph = prepared(b)
    assert ("CALL" not in operators(inline_calls(graph))) == inlined
    assert graph.model.invoke([3])[0] == -3


def test_constants_that_a_body_refuses_matter_only_if_it_runs():
    b = Builder()
    fine, bad, pick = b.subgraph(), b.subgraph(), b.subgraph()
    pick.output(pick.add("GATHER", [1.0], pick.input([1], "INT32")))
    for branch, index in ((fine, 0), (bad, 5)):
        branch.output(branch.add("CALL", [index], type="FLOAT32", subgraph=pick.index))
    b.output(b.add("IF", b.input([1], "BOOL"), type="FLOAT32", then_subgraph_index=1, else_subgraph_index=2))
    model = load_model(b.build())
    assert model.invoke([True])[0] == 1 and tflrun.check_model(model).ok
    with pytest.raises(ExecutionError, match="index 5 is out of range"):
        model.invoke([False])


def test_a_trace_calls_folded_only_what_its_own_subgraph_folds():
    trace = load_model(layers(wrapped=True), backend="numpy").trace(WEIGHTS[:4], constants=False)
    assert [x.origin for x in trace.records if x.tensor[0] == 2] == ["input", "operator"] * 3

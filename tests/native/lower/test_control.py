"""Compiled branches and loops, and the splice with which converters collect their results."""

import os
from contextlib import nullcontext

import numpy as np
import pytest

from tests.support import control
from tests.support.cases import ints
from tests.support.control import ROWS, assign, branch, random_program, read, repeat, subgraph
from tests.support.native import backends_used, compiled_runs, fenced
from tests.support.oracle import assert_calls_match_litert, assert_same, rounds
from tflparse import Builder, ExecutionError, LimitError, Limits, ValidationError
from tflrun import load_model
from tflrun.native.runtime import loaded

STEPS, WIDTH = 6, 19
BACKENDS = ["numpy", "native"]


def loop(fill_body, *shapes, start=0):
    """Counts up to the first input, from `start` or else from an input before it.

    `fill_body` gives the next of the other values.
    """

    def condition(c, index, end, *_):
        return [c.add("LESS", index, end, type="BOOL", shape=[])]

    def body(c, index, end, *values):
        following = c.add("ADD", index, ints(1), shape=[])
        return [following, end, *fill_body(c, index, following, *values)]

    b, kinds = Builder(), [([], "INT32"), ([], "INT32"), *((shape, "FLOAT32") for shape in shapes)]
    first = b.input([], "INT32") if start is None else b.constant(ints(start))
    b.output(*control.loop(b, [first, *(b.input(*kind) for kind in kinds[1:])], kinds, condition, body))
    return b.build()


def splice(b, rows, row, index, resumed):
    def vector(first, other):
        return b.add("CONCATENATION", b.add("RESHAPE", first, [1], shape=[1]), [other], axis=0, shape=[2])

    head = b.add("SLICE", rows, [0, 0], vector(index, -1))
    tail = b.add("SLICE", rows, vector(resumed, 0), [-1, -1])
    return b.add("CONCATENATION", head, row, tail, axis=0)


def running_sums(b, index, following, rows, total):
    total = b.add("ADD", total, b.add("GATHER", rows, index, shape=[WIDTH]))
    return splice(b, rows, total, index, following), total


def scan(**counting):
    return loop(running_sums, [STEPS, WIDTH], [1, WIDTH], **counting)


def inputs(end=STEPS):
    rows = np.random.default_rng(0).standard_normal((STEPS, WIDTH)).astype(np.float32)
    return [ints(end), rows, np.zeros((1, WIDTH), np.float32)]


@pytest.fixture
def runs():
    with compiled_runs() as made, fenced():
        yield made


def test_a_scan_is_one_compiled_loop_and_equals_its_trace(runs):
    model = load_model(scan(), backend="native")
    for end in (STEPS, 0, 1, 4):
        results, trace = model.invoke(*inputs(end)), model.trace(*inputs(end))
        rows = inputs()[1]
        assert_same(results[2], np.vstack([rows[:end].cumsum(0), rows[end:]]), 0, 0)
        for output, result in zip(model.outputs, results, strict=True):
            assert_same(trace[output.index], result, 0, 0)
    assert runs[0].jumps


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_splice_matches_litert_and_has_a_static_shape(backend):
    assert_calls_match_litert(scan(start=2), [inputs(), inputs(5)], backend=backend)
    model = load_model(scan(), backend=backend)
    assert model.infer_shapes()[model.outputs[2].index] == (STEPS, WIDTH)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_insertion_is_no_splice(backend):
    ir = loop(lambda b, i, _, rows, row: (splice(b, rows, row, i, i), row), [STEPS, WIDTH], [1, WIDTH])
    assert load_model(ir, backend=backend).invoke(*inputs(3))[2].shape == (STEPS + 3, WIDTH)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_splice_past_the_end(backend):
    ir = loop(lambda b, i, j, rows, row: (splice(b, rows, row, i, j), row), [STEPS, WIDTH], [1, WIDTH])
    with pytest.raises(ExecutionError, match=r"CONCATENATION\) of subgraph 2: index 6 is out of range"):
        load_model(ir, backend=backend).invoke(*inputs(9))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("start", [-1, None])
def test_a_splice_whose_index_may_be_negative_keeps_its_meaning(backend, start):
    def body(b, i, j, rows, row):
        return splice(b, rows, row, i, j), row

    model = load_model(loop(body, [STEPS, WIDTH], [1, WIDTH], start=start), backend=backend)
    end, rows, row = inputs(0)
    given = [end, rows, row] if start else [ints(-1), end, rows, row]
    assert_same(model.invoke(*given)[2], np.vstack([rows, row, rows]))


def test_a_fault_in_a_late_round_names_that_rounds_index(runs):
    messages = []
    for backend in BACKENDS:
        with pytest.raises(ExecutionError, match=r"GATHER.*index 6 is out of range") as caught:
            load_model(scan(), backend=backend).invoke(*inputs(9))
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
    assert [run.jumps for run in runs] == [True]


def test_values_that_change_places(runs):
    model = load_model(loop(lambda b, i, j, x, y, z: (y, z, x), [3], [3], [3]), backend="native")
    values = np.arange(9, dtype=np.float32).reshape(3, 3)
    assert_same(np.stack(model.invoke(ints(5), *values)[2:]), np.roll(values, -5, 0))
    assert [run.jumps for run in runs] == [True]


def test_limits_hold_in_a_compiled_loop(runs):
    model = load_model(loop(lambda *_: ()), backend="native", limits=Limits(loop_iterations=50))
    assert model.invoke(ints(50))[0] == 50
    with pytest.raises(LimitError, match="loop_iterations"):
        model.invoke(ints(51))
    model = load_model(
        loop(lambda *_: ()), backend="native", limits=Limits(loop_iterations=2**40, work=10**7)
    )
    with pytest.raises(LimitError, match="work"):
        model.invoke(ints(2**31 - 1))
    assert [run.jumps for run in runs] == [True, True]


def test_the_work_limit_holds_in_a_repeated_call():
    model = load_model(loop(lambda *_: ()), backend="native", limits=Limits(work=10**6))
    assert model.invoke(ints(3))[0] == 3
    with pytest.raises(LimitError, match="work"):
        model.invoke(ints(1500))
    assert model.invoke(ints(4))[0] == 4


def test_a_loop_that_only_swaps_large_values_is_charged_for_that():
    ir, x = loop(lambda b, i, j, x, y: (y, x), [1 << 16], [1 << 16]), np.zeros(1 << 16, np.float32)
    model = load_model(ir, backend="native", limits=Limits(work=2 * 10**6))
    assert model.invoke(ints(20), x, x)[0] == 20
    with pytest.raises(LimitError, match="work"):
        model.invoke(ints(400), x, x)


def test_a_loop_that_pauses_goes_on_where_it_was():
    model = load_model(loop(lambda b, i, j, x: [b.add("ADD", x, np.float32(1))], [3]), backend="native")
    assert model.invoke(ints(20_000), np.float32([0, 1, 2]))[2].tolist() == [20_000, 20_001, 20_002]


def test_a_loop_never_copies_what_it_updates_in_place(runs):
    load_model(scan(), backend="native").invoke(*inputs())
    written = [call.buffers[-1].size for call in runs[0].calls if call.generator.__name__ == "copy"]
    assert written.count(4 * STEPS * WIDTH) == 2  # on the way in, and the update


def test_a_condition_never_updates_what_the_loop_carries():
    def condition(c, x):
        total = c.add("SUM", c.add("DYNAMIC_UPDATE_SLICE", x, np.float32([100]), [0]), [0], shape=[])
        return [c.add("LESS", total, np.float32(106), type="BOOL")]

    b, kind = Builder(), ([3], "FLOAT32")
    b.output(
        *control.loop(b, [b.input(*kind)], [kind], condition, lambda c, x: [c.add("ADD", x, np.float32(1))])
    )
    assert load_model(b.build(), backend="native").invoke(np.zeros(3))[0].tolist() == [3, 3, 3]


def outcome(model, rows):
    try:
        results = [x.tolist() for x in model.invoke(*rows)]
    except ExecutionError as error:
        results = str(error)
    return results, {name: value.tolist() for name, value in model.state.items()}


@pytest.mark.parametrize(("threads", "memory"), [(1, fenced), (1, nullcontext), (2, nullcontext)])
def test_nested_control_equals_numpy_in_results_errors_and_state(threads, memory, monkeypatch):
    """Only without fences do buffers share the arena, so that their lifetimes matter."""
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(loaded, "_SHARED_CALL", 0)
    monkeypatch.setattr(loaded, "_SHARED_RUN", 1)
    for rng in rounds(("control", threads, memory.__name__)):
        ir = random_program(rng)
        plain = load_model(ir, backend="numpy")
        with memory():
            compiled = load_model(ir, backend="native", threads=threads)
            for call in range(24):
                rows = rng.integers(0, 1000, (3, *ROWS[0][0]), np.int32)
                assert outcome(compiled, rows) == outcome(plain, rows)
                if call % 6 == 5:
                    plain.reset(), compiled.reset()


def test_a_loop_with_state_in_a_branch_is_one_run():
    def count(c, x):
        assign(c, "total", total := c.add("ADD", read(c, "total", *ROWS[0]), x))
        return [total]

    def start(c, x):
        assign(c, "total", x)
        return [x]

    b = Builder()
    starts, row = b.input([], "BOOL"), b.input(*ROWS[0])
    b.output(
        *branch(b, starts, [row], ROWS[:1], start, lambda c, x: repeat(c, ints(2), [x], ROWS[:1], count))
    )
    model, ones = load_model(b.build(), backend="native"), np.ones(ROWS[0][0], np.int32)
    with pytest.raises(ExecutionError, match=r"IF.*WHILE.*READ_VARIABLE.*'total' is read before"):
        model.invoke(False, ones)
    assert not model.state
    assert [model.invoke(starts, ones)[0][0] for starts in (True, False, False)] == [1, 4, 10]
    assert backends_used(model, False, ones) == ["native"]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_recurrent_layer_in_a_loop_keeps_its_state(threads, monkeypatch):
    monkeypatch.setattr(loaded, "_SHARED_CALL", 0)
    monkeypatch.setattr(loaded, "_SHARED_RUN", 1)
    rng, kind = np.random.default_rng(0), ([1, 3, 8], "FLOAT32")

    def layer(c, x):
        weights = [*rng.normal(0, 0.4, (8, 8, 8)).astype(np.float32), None, None, None]
        biases, states = rng.normal(0, 1, (4, 8)).astype(np.float32), [c.variable([1, 8]) for _ in "hc"]
        operands = x, *weights, *biases, None, None, *states, *[None] * 4
        y = c.add("UNIDIRECTIONAL_SEQUENCE_LSTM", *operands, fused_activation_function="TANH", shape=kind[0])
        return [c.add("SOFTMAX", y, beta=1.0)]

    b = Builder()
    b.output(*repeat(b, ints(1500), [b.input(*kind)], [kind], layer))
    x = rng.normal(size=kind[0]).astype(np.float32)
    model = load_model(b.build(), backend="native", threads=threads)
    traced = model.trace(x, match=[model.outputs[0].index])[model.outputs[0].index]
    after = dict(model.state)
    model.reset()
    assert_same(model.invoke(x)[0], traced, 0, 0)
    assert_same(list(model.state.values()), list(after.values()), 0, 0)
    assert backends_used(model, x) == ["native"]


@pytest.mark.parametrize("width", [1, 20])
def test_a_small_tree_of_branches_does_not_become_a_large_program(width):
    b, kinds = Builder(), [([], "BOOL"), *[([2], "FLOAT32")] * width]
    callee = subgraph(b, lambda c, flag, x, *rest: [flag, c.add("NEG", x), *rest], *kinds)

    def either(c, *values):
        outputs = [c.tensor(*kind) for kind in kinds]
        c.operator(
            "IF", [values[0], *values], outputs, then_subgraph_index=callee, else_subgraph_index=callee
        )
        return outputs

    for _ in range(14):
        callee = subgraph(b, either, *kinds)
    b.output(*either(b, *(b.input(*kind) for kind in kinds)))
    with compiled_runs() as runs:
        results = load_model(b.build(), backend="native").invoke(True, *[[1, 2]] * width)
    assert results[1].tolist() == [-1, -2]
    assert sum(len(run.calls) for run in runs) < 5000


def test_callees_that_were_met_higher_up_nest_no_deeper_than_others(runs):
    def case(c, x):
        c.operator("STABLEHLO_CASE", [x, x], [y := c.tensor([], "INT32")], branch_subgraph_indices=[callee])
        return [y]

    b = Builder()
    x, callee = b.input([], "INT32"), subgraph(b, lambda c, x: [c.add("ADD", x, x)], ([], "INT32"))
    for _ in range(6):
        for _ in range(10):
            callee = subgraph(b, case, ([], "INT32"))
        (x,) = case(b, x)
    b.output(x)
    with pytest.raises(LimitError, match="subgraph_depth"):
        load_model(b.build(), backend="native").invoke(1)
    assert load_model(b.build(), backend="native", limits=Limits(subgraph_depth=64)).invoke(1)[0] == 64
    assert max(len(call.origin.nodes) for run in runs for call in run.calls) <= 17


@pytest.mark.parametrize("backend", [*BACKENDS, "auto"])
@pytest.mark.parametrize(
    ("index", "total_bytes", "error"), [(7, 10**9, ValidationError), (1, 10**7, LimitError)]
)
def test_a_branch_with_bad_or_large_constants_fails_only_if_it_is_taken(backend, index, total_bytes, error):
    def otherwise(c, x):
        indices = c.add("FILL", ints([1 << 16]), ints(index), type="INT32")
        table = c.add("GATHER", np.float32([1, 2]), indices)
        return [c.add("SUM", c.add("MUL", x, table), [1], keep_dims=True)]

    b, kind = Builder(), ([64, 1], "FLOAT32")
    b.output(*branch(b, b.input([], "BOOL"), [b.input(*kind)], [kind], lambda c, x: [x], otherwise))
    model = load_model(b.build(), backend=backend, limits=Limits(total_bytes=total_bytes))
    assert model.invoke(True, [[3]] * 64)[0].tolist() == [[3]] * 64
    with pytest.raises(error):
        model.invoke(False, [[3]] * 64)


def test_a_fault_on_a_carried_index_names_it():
    b = Builder()
    index, x = b.input([1], "INT32"), b.input([2])
    y, same = b.add("GATHER", x, index), b.add("RESHAPE", index, [1])
    b.output(y, same)
    b.signature("main", {"index": index, "x": x}, {"y": y, "index": same})
    model = load_model(b.build(), backend="native", carry=True)
    model.state["index"] = [5]
    with pytest.raises(ExecutionError, match=r"GATHER.*index 5 is out of range"):
        model.invoke([1, 2])

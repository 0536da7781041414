"""Compiled WHILE loops, and the splice with which converters collect their results."""

from unittest import mock

import numpy as np
import pytest

from tests.support.cases import ints
from tests.support.native import fenced
from tests.support.oracle import assert_calls_match_litert, assert_same
from tflparse import Builder, ExecutionError, LimitError, Limits
from tflrun import load_model
from tflrun.native.runtime.run import CompiledLoop

STEPS, WIDTH = 6, 19
BACKENDS = ["numpy", "native"]


def loop(fill_body, *shapes, start=0):
    """Counts up to the first input, from `start` or else from an input before it.

    `fill_body` gives the next of the other values.
    """
    b = Builder()
    condition, body = b.subgraph(), b.subgraph()

    def operands(make):
        return [make([], "INT32"), make([], "INT32"), *(make(shape, "FLOAT32") for shape in shapes)]

    condition.output(condition.add("LESS", *operands(condition.input)[:2], type="BOOL", shape=[]))
    index, end, *values = operands(body.input)
    following = body.add("ADD", index, ints(1), shape=[])
    body.output(following, end, *fill_body(body, index, following, *values))
    first = b.input([], "INT32") if start is None else b.constant(ints(start))
    inputs = [first, b.input([], "INT32"), *map(b.input, shapes)]
    outputs = operands(b.tensor)
    b.operator("WHILE", inputs, outputs, cond_subgraph_index=condition.index, body_subgraph_index=body.index)
    b.output(*outputs)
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
def repeats():
    spying = mock.patch.object(CompiledLoop, "repeat", autospec=True, side_effect=CompiledLoop.repeat)
    with spying as spy, fenced():
        yield spy


def test_a_scan_is_one_compiled_loop_and_equals_its_trace(repeats):
    model = load_model(scan(), backend="native")
    for end in (STEPS, 0, 1, 4):
        results, trace = model.invoke(*inputs(end)), model.trace(*inputs(end))
        rows = inputs()[1]
        assert_same(results[2], np.vstack([rows[:end].cumsum(0), rows[end:]]), 0, 0)
        for output, result in zip(model.outputs, results, strict=True):
            assert_same(trace[output.index], result, 0, 0)
    assert repeats.call_count == 3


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


def test_a_fault_in_a_late_round_names_that_rounds_index(repeats):
    messages = []
    for backend in BACKENDS:
        with pytest.raises(ExecutionError, match=r"GATHER.*index 6 is out of range") as caught:
            load_model(scan(), backend=backend).invoke(*inputs(9))
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
    assert repeats.called


def test_values_that_change_places(repeats):
    model = load_model(loop(lambda b, i, j, x, y, z: (y, z, x), [3], [3], [3]), backend="native")
    values = np.arange(9, dtype=np.float32).reshape(3, 3)
    assert_same(np.stack(model.invoke(ints(5), *values)[2:]), np.roll(values, -5, 0))
    assert repeats.called


def test_limits_hold_in_a_compiled_loop(repeats):
    model = load_model(loop(lambda *_: ()), backend="native", limits=Limits(loop_iterations=50))
    assert model.invoke(ints(50))[0] == 50
    with pytest.raises(LimitError, match="loop_iterations"):
        model.invoke(ints(51))
    model = load_model(
        loop(lambda *_: ()), backend="native", limits=Limits(loop_iterations=2**40, work=10**7)
    )
    with pytest.raises(LimitError, match="work"):
        model.invoke(ints(2**31 - 1))
    assert repeats.call_count > 2

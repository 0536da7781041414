import tracemalloc

import numpy as np
import pytest

from tests.support.control import loop
from tests.support.graphs import prepared
from tests.support.oracle import assert_same, rounds
from tflparse import Builder
from tflrun import load_model
from tflrun.passes.in_place import update_in_place

on_both_backends = pytest.mark.parametrize("backend", ["numpy", "native"])


def update(b, x, value, at):
    return b.add("DYNAMIC_UPDATE_SLICE", x, np.float32([value]), [at])


def in_place(b):
    graph = prepared(b)
    return [node.form.in_place for node in update_in_place(graph).nodes if node.kernel.in_place]


def test_before_and_after():
    b = Builder()
    first = update(b, b.input([4]), 1, 0)
    kept = update(b, first, 2, 1)
    b.output(kept, update(b, kept, 3, 2))
    assert in_place(b) == [True, True, False]


NEEDED = {
    "read later": lambda b, x: [update(b, x, 9, 0), b.add("NEG", x)],
    "viewed": lambda b, x: [b.add("RESHAPE", x, [2, 2]), update(b, x, 9, 0)],
    "a view": lambda b, x: [update(b, b.add("RESHAPE", x, [4]), 9, 0), b.add("NEG", x)],
    "a part that is viewed": lambda b, x: [b.add("SLICE", x, [0], [2]), update(b, x, 9, 0)],
    "a view as its update": lambda b, x: [b.add("DYNAMIC_UPDATE_SLICE", x, b.add("REVERSE_V2", x, [0]), [0])],
    "its own update": lambda b, x: [b.add("DYNAMIC_UPDATE_SLICE", x, x, [0])],
    "a constant": lambda b, x: [b.add("DYNAMIC_UPDATE_SLICE", np.zeros(9, np.float32), x, [1])],
    "a variable": lambda b, x: [b.add("DYNAMIC_UPDATE_SLICE", b.variable([9]), x, [1])],
}


@pytest.mark.parametrize("kind", NEEDED)
def test_a_value_that_is_still_needed_is_copied(kind):
    b = Builder()
    b.output(*NEEDED[kind](b, b.input([4])))
    assert in_place(b) == [False]


DEAD = {
    "reshaped": lambda b, x: [update(b, b.add("RESHAPE", x, [4]), 9, 0)],
    "sliced": lambda b, x: [update(b, b.add("SLICE", x, [0], [3]), 9, 0)],
    "joined": lambda b, x: [update(b, b.add("CONCATENATION", x, x), 9, 0)],
    "read through a slice": lambda b, x: [
        b.add("DYNAMIC_UPDATE_SLICE", x, b.add("NEG", b.add("SLICE", x, [1], [2])), [0])
    ],
}


@pytest.mark.parametrize("kind", DEAD)
def test_views_that_are_dead_too_do_not_prevent_it(kind):
    b = Builder()
    b.output(*DEAD[kind](b, b.input([4])))
    assert in_place(b) == [True]


@on_both_backends
def test_random_graphs_equal_their_traces_and_leave_the_inputs_alone(backend):
    steps = [
        lambda b, x, rng: update(b, x, rng.normal(), int(rng.integers(6))),
        lambda b, x, rng: update(b, x, rng.normal(), int(rng.integers(6))),
        lambda b, x, _: b.add("NEG", x),
        # NumPy kernels that may give their operand back.
        lambda b, x, _: b.add("RESHAPE", x, [6]),
        lambda b, x, _: b.add("CAST", x),
        lambda b, x, _: b.add("REVERSE_V2", x, [0]),
        lambda b, x, _: b.add("SUM", x, np.zeros(0, np.int32)),
        lambda b, x, _: b.add("PAD", x, [[0, 0]]),
        lambda b, x, _: b.add("CONCATENATION", x),
        lambda b, x, _: b.add("SLICE", b.add("CONCATENATION", x, x), [2], [6]),
        lambda b, x, _: b.add("BROADCAST_TO", b.add("SLICE", x, [3], [1]), [6]),
        lambda b, x, _: b.add("BROADCAST_TO", x, [6]),
        lambda b, x, _: b.add("DYNAMIC_UPDATE_SLICE", x, b.add("NEG", b.add("SLICE", x, [1], [3])), [0]),
    ]
    for rng in rounds("in place"):
        for _ in range(5):
            b = Builder()
            values = [b.input([6])]
            for _ in range(9):
                values.append(steps[rng.integers(len(steps))](b, int(rng.choice(values[-3:])), rng))
            b.output(values[-1], int(rng.choice(values)))
            model, x = load_model(b.build(), backend=backend), np.arange(6, dtype=np.float32)
            trace = model.trace(x)
            for _ in range(2):
                assert_same(list(model.invoke(x)), [trace[y.index] for y in model.outputs], 0, 0)
                assert x.tolist() == [0, 1, 2, 3, 4, 5]


def filling_loop(size, twice=False):
    """Writes each count into a buffer. If `twice`, the body gives that buffer for its other value too."""

    def condition(c, count, *_):
        return [c.add("LESS", count, [5], type="BOOL")]

    def body(c, count, buffer, other):
        filled = c.add("DYNAMIC_UPDATE_SLICE", buffer, c.add("CAST", count, type="FLOAT32"), count)
        if twice:
            filled = other = c.add(
                "DYNAMIC_UPDATE_SLICE", filled, c.add("SUM", other, [0], keep_dims=True), [0]
            )
        return [c.add("ADD", count, [1]), filled, other]

    b, kinds = Builder(), [([1], "INT32"), ([size], "FLOAT32"), ([size], "FLOAT32")]
    b.output(loop(b, [b.input(*kind) for kind in kinds], kinds, condition, body)[1])
    return b.build()


@on_both_backends
@pytest.mark.parametrize("twice", [False, True])
def test_a_loop_updates_only_what_is_its_own(backend, twice):
    model, x = load_model(filling_loop(6, twice), backend=backend), np.ones(6, np.float32)
    want = model.trace([1], x, x)[model.outputs[0].index]
    assert want.tolist() == [25 if twice else 1, 1, 2, 3, 4, 1]
    for _ in range(2):
        assert_same(model.invoke([1], x, x)[0], want, 0, 0)
        assert (x == 1).all()


def test_a_numpy_loop_copies_its_buffer_once():
    model, x = load_model(filling_loop(1 << 20), backend="numpy"), np.ones(1 << 20, np.float32)
    model.invoke([0], x, x)
    graph = model.runtime.declared[0]
    tracemalloc.start()
    try:
        model.runtime.call(graph, [np.int32([0]), x, x])
        assert tracemalloc.get_traced_memory()[1] < 1.1 * x.nbytes
    finally:
        tracemalloc.stop()


def test_the_result_is_laid_out_as_a_copy_would_be():
    b = Builder()
    columns = b.add("NEG", b.add("TRANSPOSE", b.input([300, 50]), [1, 0]))
    updated = b.add("DYNAMIC_UPDATE_SLICE", columns, np.ones((1, 1), np.float32), [0, 0])
    b.output(y := b.add("SUM", updated, [1]))
    assert in_place(b) == [True]
    model = load_model(b.build(), backend="numpy")
    x = np.random.default_rng(0).standard_normal((300, 50), np.float32)
    assert_same(model.invoke(x)[0], model.trace(x)[y], 0, 0)


def test_an_input_keeps_its_layout_until_it_is_updated():
    b = Builder()
    branch = b.subgraph()
    x = branch.input([50, 300])
    sums = branch.add("SUM", x, [1])
    branch.output(sums, branch.add("DYNAMIC_UPDATE_SLICE", x, np.ones((1, 1), np.float32), [0, 0]))
    operands = [b.input([1], "BOOL"), b.add("TRANSPOSE", b.input([300, 50]), [1, 0])]
    outputs = [b.tensor([50]), b.tensor([50, 300])]
    b.operator("IF", operands, outputs, then_subgraph_index=1, else_subgraph_index=1)
    b.output(*outputs)
    model = load_model(b.build(), backend="numpy")
    x = np.random.default_rng(0).standard_normal((300, 50), np.float32)
    assert_same(model.invoke([True], x)[0], model.trace([True], x)[outputs[0]], 0, 0)

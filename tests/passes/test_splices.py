import numpy as np
import pytest

from tests.support.control import loop
from tflparse import Builder
from tflrun import load_model


def spliced(b, x, row, i, skipped=1):
    head, tail = b.add("SLICE", x, [0], i), b.add("SLICE", x, b.add("ADD", i, [skipped]), [-1])
    return b.add("CONCATENATION", head, row, tail)


def looped(compute, start=1, step=1, rounds=1, advance="ADD", **options):
    """A loop that replaces a vector of three with `compute(body, vector, row, counter)`; and its body."""
    last = start + rounds * (step if advance == "ADD" else -step)

    def condition(c, i, *_):
        return [c.add("NOT_EQUAL", i, [last], type="BOOL")]

    def body(c, i, x, row):
        result = compute(c, x, row, i)
        return [c.add(advance, i, [step]), result, row]

    b, kinds = Builder(), [([1], "INT32"), ([3], "FLOAT32"), ([1], "FLOAT32")]
    b.output(loop(b, [b.constant(np.int32([start])), b.input([3]), b.input([1])], kinds, condition, body)[1])
    model = load_model(b.build(), backend="numpy", **options)
    return model, model.runtime.declared[0].nodes[0].kernel.callees[0]


def test_before_and_after(monkeypatch):
    def compute(b, *operands):
        return b.add("NEG", spliced(b, *operands))

    _, after = looped(compute)
    monkeypatch.setattr("tflrun.engine.preparation.SHAPING", ())
    _, before = looped(compute)
    assert [node.is_late for node in before.nodes] == [True, False, True, True, True, False]
    assert [node.is_late for node in after.nodes] == [True, False, True, False, False, False]
    assert repr(after.nodes[3]).endswith("CONCATENATION(%1, %2, %0) as Overwrite")


def test_one_splice_reveals_the_next():
    model, _ = looped(lambda b, x, row, i: spliced(b, spliced(b, x, row, i), b.add("NEG", row), i))
    assert model.infer_shapes()[model.outputs[0].index] == (3,)
    assert model.invoke(given := np.float32([1, 2, 3]), [9])[0].tolist() == [1, -9, 3]
    assert given.tolist() == [1, 2, 3]


def test_other_bounds_are_left_alone():
    model, _ = looped(lambda *operands: spliced(*operands, skipped=2), start=0)
    assert model.infer_shapes()[model.outputs[0].index] is None
    assert model.invoke([1, 2, 3], [9])[0].tolist() == [9, 3]


@pytest.mark.parametrize("counting", [{"step": -1}, {"advance": "SUB"}])
def test_a_counter_that_may_fall_to_minus_one_is_left_alone(counting):
    model, _ = looped(spliced, start=0, rounds=2, **counting)
    assert model.invoke([1, 2, 3], [9])[0].tolist() == [9, 2, 3, 9, 9, 2, 3]


def test_a_replaced_concatenation_is_left_alone():
    model, _ = looped(spliced, custom_ops={"CONCATENATION": lambda *parts: -np.concatenate(parts)})
    assert model.invoke([1, 2, 3], [9])[0].tolist() == [-1, -9, -3]


def test_a_splice_is_not_blamed_for_a_mask_that_it_carries():
    model, _ = looped(spliced)
    trace = model.trace([-np.inf, 2, 3], [9], check_finite=True)
    assert trace[model.outputs[0].index].tolist() == [-np.inf, 9, 3]


def test_an_index_from_outside_is_left_alone():
    b = Builder()
    b.output(spliced(b, b.input([2]), b.input([1]), b.input([1], "INT32")))
    model = load_model(b.build())
    assert [model.invoke([1, 2], [9], [i])[0].tolist() for i in (-1, 0)] == [[1, 2, 9, 1, 2], [9, 2]]


def test_a_long_chain_of_splices_is_revealed_only_so_far():
    def chain(b, x, row, i):
        for _ in range(30):
            x = spliced(b, x, row, i)
        return x

    model, body = looped(chain)
    assert sum(node.kernel.in_place is not None for node in body.nodes) == 8
    assert model.invoke([1, 2, 3], [9])[0].tolist() == [1, 9, 3]

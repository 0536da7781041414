"""Like operators share what they derive from constants, but not where a target treats them differently."""

import numpy as np
import pytest

from tests.support.oracle import assert_matches_litert
from tflparse import Builder
from tflrun import load_model

# XNNPACK takes the first rank, and declines the second.
SHAPES = [256, 256], [1, 1, 1, 1, 1, 256, 256]


@pytest.mark.parametrize(("name", "count", "options"), [("LEAKY_RELU", 1, {"alpha": 0.3}), ("SUB", 2, {})])
def test_twins_of_which_xnnpack_takes_only_one_keep_their_own_tables(name, count, options):
    b, inputs = Builder(), []
    pairs = np.indices((256, 256)).astype(np.int8)[:count]
    for shape in SHAPES:
        operands = [b.input(shape, "INT8", scale=scale, zero_point=3) for scale in (0.013, 0.021)[:count]]
        b.output(b.add(name, *operands, shape=shape, scale=0.022, zero_point=-5, **options))
        inputs += [x.reshape(shape) for x in pairs]
    taken, declined = assert_matches_litert(b.build(), *inputs, target="xnnpack")
    assert (taken != declined.reshape(taken.shape)).any()


def test_a_folded_sum_without_options_is_no_twin_of_one_with_the_defaults():
    """Only the one with options shifts, and so rounds before it adds."""
    b = Builder()
    terms = [b.constant(np.int16([value]), scale=scale) for value, scale in ((1, 0.5), (-1, 0.25))]
    b.output(b.add("ADD", *terms), b.add("ADD", *terms))
    model = b.build()
    with_options, without = model.subgraphs[0].operators
    with_options.options, without.options, without.options_type = {}, {}, ""
    assert [total.item() for total in load_model(model).invoke()] == [0, 1]


def test_a_folded_mean_whose_axes_are_passed_in_is_no_twin_of_one_that_stores_them():
    """XNNPACK takes only the second, and rounds its halves to even."""
    b = Builder()
    body = b.subgraph()
    body.output(body.add("MEAN", body.input([2], "INT8", scale=1), body.input([1], "INT32")))
    operands = b.constant(np.int8([2, 3]), scale=1), b.constant(np.int32([0]))
    b.output(b.add("CALL", *operands, subgraph=1), b.add("MEAN", *operands))
    assert [mean.item() for mean in load_model(b.build(), target="xnnpack").invoke()] == [3, 2]

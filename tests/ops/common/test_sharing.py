"""Like operators share what they derive from constants, but not where a target treats them differently."""

import numpy as np
import pytest

from tests.support.oracle import assert_matches_litert
from tflparse import Builder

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

"""Pooling."""

import numpy as np
import pytest

from tests.support.layers import random_pool
from tests.support.oracle import WITH_ORACLES, assert_matches_litert, rounds
from tflparse import Builder
from tflrun.targets import is_matched


@pytest.mark.parametrize("name", ["MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"])
def test_float_pools_match_litert(name):
    for rng in rounds(name):
        ir, inputs = random_pool(rng, name, "FLOAT32")
        assert_matches_litert(ir, *inputs)


def pairs(name, type, **details):
    b = Builder()
    x = b.input([1, 2, 2, 1], type, **details)
    b.output(b.add(name, x, filter_height=1, filter_width=2, stride_h=1, stride_w=1, padding="VALID"))
    return b.build()


def test_an_integer_average_rounds_halves_away_from_zero():
    # https://github.com/apache/tvm/pull/20298
    x = np.int8([2, 3, -2, -3]).reshape(1, 2, 2, 1)
    (y,) = assert_matches_litert(pairs("AVERAGE_POOL_2D", "INT8", scale=1), x)
    assert y.ravel().tolist() == [3, -3]


def test_a_maximum_passes_over_nan():
    x = np.float32([np.nan, 3, -2, np.nan]).reshape(1, 2, 2, 1)
    (y,) = assert_matches_litert(pairs("MAX_POOL_2D", "FLOAT32"), x)
    assert y.ravel().tolist() == [3, -2]


@pytest.mark.parametrize(
    ("target", "name", "type"),
    [
        (target, name, type)
        for target in WITH_ORACLES
        for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D")
        for type in ("INT8", "UINT8", "INT16")
        if is_matched(target, name, type)
    ],
)
def test_integer_pools_are_bit_exact(target, name, type):
    for rng in rounds((target, name, type)):
        ir, inputs = random_pool(rng, name, type)
        assert_matches_litert(ir, *inputs, target=target)

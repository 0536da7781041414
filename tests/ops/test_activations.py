"""Activations on chosen values."""

import math

import numpy as np
import pytest

from tests.support.cases import Case, Fed
from tests.support.oracle import assert_same
from tests.support.pointwise import run_operator


def test_gelu_is_accurate_far_into_its_tail():
    x = np.linspace(-9, 9, 70_001, dtype=np.float32)
    want = np.float32([value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()])
    assert_same(run_operator("GELU", x), want, rtol=5e-6)
    assert_same(run_operator("GELU", np.float32([-np.inf, np.inf, np.nan])), np.float32([0, np.inf, np.nan]))


def test_logistic_saturates_without_overflow():
    assert_same(
        run_operator("LOGISTIC", np.float32([-np.inf, -200, 0, 200, np.inf])), np.float32([0, 0, 0.5, 1, 1])
    )


def test_a_long_flat_row_has_a_quantised_softmax():
    # LiteRT aborts once the exponentials add up to 512.
    output = {"scale": 1 / 256, "zero_point": -128}
    got = run_operator("SOFTMAX", np.zeros(5000, np.int8), inputs=[{"scale": 0.1}], output=output, beta=1.0)
    assert set(got.tolist()) == {-128}


def test_prelu_takes_a_slope_quantised_per_channel():
    inputs = [{"scale": 1}, {"scale": [0.5, 0.25], "axis": 0}]
    assert run_operator("PRELU", np.int16([[-8, -8], [4, 4]]), np.int16([1, -1]), inputs=inputs).tolist() == [
        [-4, 2],
        [4, 4],
    ]


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_slope_that_is_not_finite_leaves_positive_values_alone(backend):
    x = Fed(np.float32([[value] * 4 for value in (2, -2, 0, np.inf, np.nan)]))
    slopes = np.float32([np.nan, np.inf, -np.inf, 0.5])
    leaky = [Case("LEAKY_RELU", x, alpha=float(alpha)) for alpha in slopes[:2]]
    for case in (Case("PRELU", x, slopes), Case("PRELU", x, Fed(slopes)), *leaky):
        assert (case.assert_matches_litert(backend=backend)[0][0] == 2).all()

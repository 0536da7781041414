"""The fast forms of requantisation and input quantisation equal their definitions."""

import numpy as np
import pytest

from tests.support.oracle import assert_same, rounds, run_litert
from tests.support.platforms import require_optimized_kernels
from tflparse import Builder
from tflrun.numerics.epilogue import integer_epilogue
from tflrun.numerics.hybrid import quantize_rows
from tflrun.numerics.requantize import (
    Requantization,
    round_in_float64,
    round_once,
    round_twice,
    round_twice_up,
)


@pytest.mark.parametrize("rounding", [round_once, round_twice, round_twice_up, round_in_float64])
@pytest.mark.parametrize("octaves", [(-3, 3), (-12, -1), (-23, -12), (-40, -20)])
@pytest.mark.parametrize("whole_octaves", [False, True])
def test_epilogue_equals_the_definition_around_every_step(rounding, octaves, whole_octaves):
    for rng in rounds((rounding.__name__, octaves, whole_octaves)):
        exponent = rng.uniform(*octaves, rng.choice([1, 12]))
        scale = 2 ** (np.round(exponent) if whole_octaves else exponent)
        zero_point, reach = int(rng.integers(-128, 128)), int(2 ** rng.uniform(16, 30))
        low = int(rng.choice([-128, zero_point]))
        by = Requantization.of(rounding, scale, zero_point, low, 127, np.dtype(np.int8))
        offset = rng.integers(-reach, reach, 12)
        steps = np.rint((np.arange(-256, 256)[:, None] + 0.5) / scale) - offset
        sums = (steps + np.arange(-3, 4)[:, None, None]).clip(-reach, reach)
        want = by(sums.astype(np.int64) + offset)
        finish = integer_epilogue(by, offset, reach)
        assert_same(finish(sums.copy()), want)
        assert_same(finish(sums[3, 230:280].copy()), want[3, 230:280])


def test_epilogue_is_exact_where_float64_would_round_across_a_step():
    accumulator, scale = 230606623, 1962700618 * 2.0**-52
    by = Requantization.of(round_twice, scale, 0, 0, 255, np.dtype(np.uint8))
    assert accumulator * by.scale + (0.5 + 2.0**-22) == 101
    assert integer_epilogue(by, np.zeros(1, np.int64), accumulator)(np.array([float(accumulator)])) == 100


@pytest.mark.parametrize("reach", [0, 5, 1 << 20])
def test_a_channel_that_barely_moves_is_exact_where_its_bias_lies_on_a_step(reach):
    by = Requantization.of(round_twice, [1962700618 * 2.0**-52] * 2, 0, 0, 255, np.dtype(np.uint8))
    finish = integer_epilogue(by, np.array([230606623 - reach, 0]), reach)
    assert finish(np.array([float(reach), 0])).tolist() == [100, 0]


@pytest.mark.parametrize(("asymmetric", "ends"), [(False, (-127, 127)), (True, (-55, 200))])
def test_input_quantisation_rounds_halves_as_litert_does(asymmetric, ends):
    require_optimized_kernels()  # which the reference resolver uses for this too
    halves = np.arange(*ends, dtype=np.float32) + np.float32(0.5)
    values = np.concatenate([halves, np.nextafter(halves, 0), np.nextafter(halves, 2 * halves)])
    x = values[:, None].repeat(23, 1)
    x[:, :2] = ends  # which make the scale 1
    b = Builder()
    identity = b.constant(np.eye(23, dtype=np.int8), scale=1)
    b.output(b.add("FULLY_CONNECTED", b.input(x.shape), identity, asymmetric_quantize_inputs=asymmetric))
    q, _, zero_point = quantize_rows(x, asymmetric)
    assert_same([q - zero_point], run_litert(b.build(), x))


@pytest.mark.parametrize("asymmetric", [False, True])
def test_a_row_of_zeros_quantises_to_zeros(asymmetric):
    q, scale, zero_point = quantize_rows(np.zeros((1, 3), np.float32), asymmetric)
    assert (q.tolist(), scale, zero_point) == ([[0, 0, 0]], 1, 0)

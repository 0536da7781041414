"""The fixed-point exponential, reciprocal, logarithm and sigmoids of gemmlowp and LiteRT.

Arguments and results are raw values in int64 arrays. Qn is a signed number of `bits` bits, n of them before
the point; the product of a Qm and a Qn is a Q(m + n).
"""

import functools
import math
from typing import Any

import numpy as np

from tflrun.numerics.fixed_point import INT32_MAX, Array, bit_length, high_multiply, rounding_shift, saturate


@functools.cache
def _constant(value: float, integer_bits: int = 0, bits: int = 32) -> int:
    # The 16-bit constants are the 32-bit ones, rounded again.
    return int(rounding_shift(round(value * 2 ** (31 - integer_bits)), 32 - bits))


def _one(bits: int) -> int:
    """As near as Q0 gets."""
    return (1 << (bits - 1)) - 1


def _shift(x: Any, exponent: int, bits: int = 32) -> Any:
    """SaturatingRoundingMultiplyByPOT."""
    return saturate(x << exponent, bits) if exponent >= 0 else rounding_shift(x, -exponent)


def _exp_near_zero(a: Array, bits: int) -> Array:
    """Q0 to Q0, on [-1/4, 0): a Taylor series around -1/8."""
    centre = _constant(math.exp(-1 / 8), 0, bits)
    x = a + (1 << (bits - 4))
    x2 = high_multiply(x, x, bits)
    x3, x4 = high_multiply(x2, x, bits), high_multiply(x2, x2, bits)
    higher = high_multiply(rounding_shift(x4, 2) + x3, _constant(1 / 3, 0, bits), bits)
    return saturate(centre + high_multiply(centre, x + rounding_shift(higher + x2, 1), bits), bits)


def exp_on_negative_values(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """Q`integer_bits` to Q0, for x <= 0."""
    fraction_bits = bits - 1 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    near_zero = (x & (quarter - 1)) - quarter
    result = _exp_near_zero(_shift(near_zero, integer_bits, bits), bits)
    rest = near_zero - x
    for exponent in range(-2, min(integer_bits, 5)):
        scaled = high_multiply(result, _constant(math.exp(-(2.0**exponent)), 0, bits), bits)
        result = np.where(rest & (1 << (fraction_bits + exponent)), scaled, result)
    if integer_bits > 5:
        result = np.where(x < -32 << fraction_bits, 0, result)
    return np.where(x == 0, _one(bits), result)


def _two_over_one_plus_x(x: Array, bits: int) -> Array:
    """Q0 to Q2, by three steps of Newton's method."""
    half = (x + _one(bits) + 1) >> 1
    guess = _constant(48 / 17, 2, bits) + high_multiply(half, _constant(-32 / 17, 2, bits), bits)
    for _ in range(3):
        error = (1 << (bits - 3)) - high_multiply(half, guess, bits)
        guess = guess + _shift(high_multiply(guess, error, bits), 2, bits)
    return guess


def one_over_one_plus_x(x: Array, bits: int = 32) -> Array:
    """Q0 to Q0, for x in [0, 1]."""
    return _shift(_two_over_one_plus_x(x, bits), 1, bits)


def reciprocal(x: Array, integer_bits: int) -> tuple[Array, Array]:
    """GetReciprocal: for a positive x, a Q0 value and how far right to shift it to get 1 / x."""
    headroom = 32 - bit_length(x)
    return one_over_one_plus_x((x << headroom) & INT32_MAX), integer_bits - headroom


def logistic(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """Q`integer_bits` to Q0."""
    x = np.asarray(x, np.int64)
    upper = one_over_one_plus_x(exp_on_negative_values(-abs(x), integer_bits, bits), bits)
    return np.where(x == 0, 1 << (bits - 2), np.where(x > 0, upper, _one(bits) - upper))


def tanh(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """Q`integer_bits` to Q0."""
    x = np.asarray(x, np.int64)
    exponential = exp_on_negative_values(-abs(x), integer_bits + 1, bits)  # of twice the value
    return np.sign(x) * _shift(_two_over_one_plus_x(exponential, bits) - (1 << (bits - 3)), 2, bits)


def log_from_one(x: Array, integer_bits: int, result_bits: int) -> Array:
    """Q`integer_bits` to Q`result_bits`, for x >= 1: half-octaves, and a rational function of the rest."""
    fraction_bits = 30 - result_bits  # one spare integer bit while adding up
    root_half, root_root_two = _constant(0.5**0.5), 2**0.25
    quarter = 1 << (fraction_bits - 2)

    headroom_a = 31 - bit_length(x)
    rest_a = _shift(high_multiply(x << headroom_a, root_half), 1)
    octaves_a = ((integer_bits - headroom_a - 1) << fraction_bits) + quarter
    headroom_b = 31 - bit_length(high_multiply(x, root_half))
    rest_b = saturate(x << headroom_b)
    octaves_b = ((integer_bits - headroom_b) << fraction_bits) - quarter
    rest, octaves = np.minimum(rest_a, rest_b), np.maximum(octaves_a, octaves_b)

    centre = _constant(1 / root_root_two)
    mean, q = (rest + centre + 1) >> 1, 2 * (rest - centre)
    q2 = high_multiply(q, q)
    cubic = high_multiply(high_multiply(q, q2), _constant(11 / 240 * root_root_two))
    numerator = rounding_shift(high_multiply(q, rest) + cubic, result_bits + 1)
    series = (
        _constant(2 / root_root_two - root_root_two) + q + high_multiply(_constant(root_root_two / 20), q2)
    )
    denominator = high_multiply(mean, series) + high_multiply(_constant(root_root_two / 4), q)
    whole = high_multiply(octaves, _constant(math.log(2)))
    return _shift(whole + high_multiply(numerator, one_over_one_plus_x(denominator)), 1)


def inverse_sqrt_multiplier(x: Any) -> tuple[Array, Array]:
    """GetInvSqrtQuantizedMultiplierExp: `1 / sqrt(x)` as a multiplier and a shift for `multiply`."""
    x = np.asarray(x, np.int64)
    pairs = (29 - bit_length(x)) >> 1  # of bits, which bring x into [2**27, 2**29)
    normal = np.where(pairs < 0, x >> -2 * pairs, x << 2 * pairs)
    half = rounding_shift(normal >> 1, 1)
    guess: Any = 1 << 28  # Q3
    for _ in range(5):
        cube = _shift(high_multiply(high_multiply(guess, guess), guess), 6)
        guess = _shift(high_multiply(3 << 27, guess) - high_multiply(half, cube), 3)
    shift = pairs - 11
    multiplier = high_multiply(guess, _constant(0.5**0.5)) << np.maximum(shift, 0)
    return np.where(x <= 1, INT32_MAX, multiplier), np.where(x <= 1, 0, np.minimum(shift, 0))


@functools.cache
def _sigmoid_table() -> Array:
    """65536 * logistic(i / 24), raised by half the error that interpolation makes between entries."""
    values = 65536 / (1 + np.exp(-np.arange(513) / 48))
    left, middle, right = values[:-1:2], values[1::2], values[2::2]
    table = np.rint(left + (middle - (left + right) / 2) / 2).astype(np.int64)
    table[255] = 65535
    return table


def _interpolate_sigmoid(x: Array, step_bits: int, top: int) -> Array:
    table, size = _sigmoid_table(), np.abs(x)
    index = size >> step_bits
    left, right = table.take(index, mode="clip"), table.take(index + 1, mode="clip")
    between = (left << step_bits) + (size & ((1 << step_bits) - 1)) * (right - left)
    return np.where(index >= 255, top, between)


def _table_steps(x: Array, multiplier: int, shift: int) -> Array:
    """The input in units of 1 / (3 * 4096). The multiplier 0 means that it is Q(3 + shift) already."""
    if multiplier == 0:
        multiplier, shift = 3 << shift, 0
    return (np.multiply(x, multiplier, dtype=np.int64) + (1 << shift >> 1)) >> shift


def logistic_int16(x: Array, multiplier: int = 0, shift: int = 0) -> Array:
    """reference_integer_ops::Logistic: by default Q3 to Q0, in 16 bits."""
    steps = _table_steps(x, multiplier, shift)
    upper = _interpolate_sigmoid(steps, 9, 0x7FFF << 10)
    return (np.where(steps >= 0, upper, (1 << 25) - upper - 1) + (1 << 9)) >> 10


def tanh_int16(x: Array, multiplier: int = 0, shift: int = 0) -> Array:
    """reference_integer_ops::Tanh: by default Q3 to Q0, in 16 bits."""
    steps = _table_steps(x, multiplier, shift)
    upper = _interpolate_sigmoid(steps, 8, 0xFFFF << 8) - (1 << 23)
    return (np.where(steps >= 0, upper, -upper - 1) + (1 << 7)) >> 8

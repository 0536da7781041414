"""NumPy code that the compiler follows gives NumPy's bits, and other code is declined."""

import operator
from unittest import mock

import numpy as np
import pytest

from tests.support.native import assert_native_matches_numpy
from tests.support.oracle import rounds
from tests.support.pointwise import one_operator
from tflrun.forms.pointwise import Formula
from tflrun.native.codegen.terms import follow
from tflrun.numerics.affine import to_integers
from tflrun.numerics.fixed_point import bit_length, multiply, round_half_away, rounding_shift, wrap_int32
from tflrun.numerics.interpolation import look_up

INT16 = np.dtype(np.int16), None
STEPS = [
    lambda a, b, n: a + b,
    lambda a, b, n: a - n,
    lambda a, b, n: a * b,
    lambda a, b, n: a * n,
    lambda a, b, n: a << n % 40,
    lambda a, b, n: a >> n % 64,
    lambda a, b, n: a >> (b & 63),
    lambda a, b, n: (a * (n << n % 9) + n // 3) >> n % 50,
    lambda a, b, n: rounding_shift(a, n % 40),
    lambda a, b, n: multiply(a, abs(n), n % 50 - 31),
    lambda a, b, n: np.where(a < b, -a, ~b),
    lambda a, b, n: np.maximum(abs(a), n) - (b >= n),
    lambda a, b, n: a.clip(-abs(n), abs(n)) * np.sign(b),
    lambda a, b, n: a.astype(np.uint8) * b.astype(np.int8) + wrap_int32(b),
    lambda a, b, n: (a.astype(np.int16) // b.astype(np.int8) + a.astype(np.int16) % 7).astype(np.int64),
    lambda a, b, n: bit_length(wrap_int32(a)) + look_up(np.arange(16) * n, b & 15),
    lambda a, b, n: to_integers(np.rint(a.astype(np.float32) / np.float32(n or 1)), "INT32").astype(np.int64),
    lambda a, b, n: to_integers(round_half_away(a * (1 / 8)), "INT16").astype(np.int64),
]


def assert_compiles_exactly(function, a, b):
    with mock.patch("tflrun.ops.elementwise.arithmetic._squared_difference", function):
        assert_native_matches_numpy(*one_operator("SQUARED_DIFFERENCE", a, b))


def random_function(rng):
    numbers = (rng.integers(-(2**31), 2**31, 6) >> rng.integers(0, 32, 6)).tolist()
    picks = [(STEPS[rng.integers(len(STEPS))], *rng.integers(-2, 0, 2), number) for number in numbers]

    def function(*operands):
        values = [x.astype(np.int64) for x in operands]
        for step, a, b, number in picks:
            values.append(step(values[a], values[b], number))
        return (values[-1] + (values[-1] >> 16) + (values[-1] >> 40) + values[-3]).astype(np.int16)

    return function


@pytest.mark.parametrize("seed", range(6))
def test_random_code(seed):
    for rng in rounds(f"terms {seed}"):
        a, b = (rng.integers(-32768, 32768, (2, 67)) >> rng.integers(0, 16, (2, 67))).astype(np.int16)
        a[:4], b[:4] = [-32768, -32768, 32767, 32767], [-32768, 32767] * 2
        assert_compiles_exactly(random_function(rng), a, b)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x > 0 else -x,
        lambda x: x.reshape(-1),
        lambda x: np.asarray(x) + 1,
        lambda x: x + np.arange(2),
        lambda x: operator.iadd(x, 1),
        lambda x: np.cumsum(x),
        lambda x: np.exp(x),
        lambda x: 1 << x,
        lambda x: x.astype(np.int32) * 1000 // x,
        lambda x: (1 / x).clip(-9, 9).astype(np.int8),
        lambda x: (x * np.float32(2)).astype(np.int16),
        lambda x: look_up(np.arange(100), x & 127),
        lambda x: np.arange(128)[x & 127],
        lambda x: x < 100_000,
        lambda x: x.astype(np.int64) == 2**64,
        lambda x: np.where(x < 0),
    ],
)
def test_what_is_declined(function):
    assert follow(Formula(function), INT16) == ()


def test_the_bit_length_of_the_lowest_number():
    x = np.int16([-32768, -32767, -1, 0, 1, 32767])
    assert_compiles_exactly(lambda a, _: bit_length(a).astype(np.int16), x, x)


def test_formulas_of_one_function_are_followed_once():
    def function(x):
        return x + 1

    assert follow(Formula(function), INT16) is follow(Formula(function), INT16)


def test_a_rescaling_needs_no_wide_lanes():
    steps = follow(Formula(lambda x: multiply(x.astype(np.int64) << 15, 1234567891, -3)), INT16)
    assert {step.element for step in steps} == {"i32"}


def test_a_rescaling_by_one_does_nothing():
    steps = follow(Formula(lambda x: to_integers(multiply(x, 1 << 30, 1), "INT16")), INT16)
    assert [step.name for step in steps] == ["operand"]

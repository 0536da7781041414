"""The activations and rescalings of recurrent layers."""

from collections.abc import Callable

from tflrun.forms.recurrent import Multiplier
from tflrun.native.codegen.emit import Value
from tflrun.native.codegen.float_math import tanh
from tflrun.native.codegen.requantize import high_multiply, multiply, multiply_once, rounding_shift
from tflrun.numerics.activation import BOUNDS
from tflrun.numerics.fixed_point import INT32_MAX


def activate(x: Value, name: str) -> Value:
    if name == "SIGN_BIT":
        return x.reinterpret("i32").shift_in_zeros(31).to("float")
    return tanh(x) if name == "TANH" else x.clip(*BOUNDS[name])


def clip(x: Value, bound: float) -> Value:
    """A bound of 0 means none."""
    return x.clip(-bound, bound) if bound > 0 else x


def saturate(x: Value, bits: int = 16, zero_point: int = 0) -> Value:
    """With the zero point added, as int32."""
    limit = 1 << bits - 1
    return x.clip(-limit - zero_point, limit - 1 - zero_point).to("i32") + zero_point


def _round_narrow(x: Value, multiplier: int, shift: int) -> Value:
    right = max(15 - shift, 0)
    return x.to("i64") * min(multiplier + (1 << 15) >> 16, 0x7FFF) + (1 << right >> 1) >> right


_ROUNDINGS: dict[str, Callable[[Value, int, int], Value]] = {
    "round_twice": multiply,
    "round_once": lambda x, multiplier, shift: multiply_once(x, x.like(multiplier), x.like(31 - shift)),
    "round_narrow": _round_narrow,
    "rounding_shift": lambda x, _, shift: rounding_shift(x, -shift),
}


def can_rescale(field: object) -> bool:
    """Whether `rescale` takes every multiplier in a record."""
    if isinstance(field, Multiplier):
        return field.rounding in _ROUNDINGS and -31 <= field.shift <= 30
    return not isinstance(field, tuple) or all(map(can_rescale, field))


def rescale(x: Value, by: Multiplier) -> Value:
    return _ROUNDINGS[by.rounding](x, by.multiplier, by.shift)


def inverse_sqrt_multiplier(x: Value) -> tuple[Value, Value]:
    """`transcendental.inverse_sqrt_multiplier` of a positive int32, but with the shift to the right."""

    def doubled(x: Value, times: int) -> Value:
        return (x.to("i64") << times).clip(-INT32_MAX - 1, INT32_MAX).to("i32")

    pairs = x.f.call("llvm.ctlz.i32", "i32", 1, x, x.f.constant("i1", 0)) - 3 >> 1
    normal = x >> (pairs * -2).max(0) << (pairs * 2).max(0)
    half, guess = rounding_shift(normal >> 1, 1), [x.like(1 << 28)]
    with x.f.loop(0, 5, carry=guess):
        cube = doubled(high_multiply(high_multiply(guess[0], guess[0]), guess[0]), 6)
        guess[0] = doubled(high_multiply(guess[0], 3 << 27) - high_multiply(half, cube), 3)
    multiplier = high_multiply(guess[0], round(2**30.5)) << (pairs - 11).max(0)
    return x.compare("sgt", 1).select(multiplier, INT32_MAX), (11 - pairs).max(0)

"""gemmlowp's fixed-point multiplication. Values are int32 numbers held in int64 arrays."""

import math
from collections.abc import Callable
from typing import Any, SupportsFloat

import numpy as np

Array = np.ndarray[Any, Any]
RightShift = Callable[[Any, Any], Any]
INT32_MIN, INT32_MAX = -(1 << 31), (1 << 31) - 1


def round_half_away(x: Any) -> Any:
    """C's `round`; NumPy's own rounds halves to even."""
    whole = np.trunc(x)
    return whole + np.trunc((x - whole) * 2)


def quantize_multiplier(real: Any) -> tuple[Array, Array]:
    """QuantizeMultiplier: `real` as `multiplier * 2**(shift - 31)`, element by element."""
    fraction, shift = np.frexp(np.asarray(real, np.float64))
    multiplier, shift = round_half_away(fraction * 2.0**31).astype(np.int64), shift.astype(np.int64)
    if np.count_nonzero(carried := multiplier == 1 << 31):
        multiplier, shift = multiplier >> carried, shift + carried
    if np.count_nonzero(vanishes := shift < -31):
        multiplier, shift = np.where(vanishes, 0, multiplier), np.where(vanishes, 0, shift)
    return np.asarray(multiplier), np.asarray(shift)


def wrap_int32(x: Any) -> Array:
    """Overflow as int32 arithmetic does in practice."""
    return (x if hasattr(x, "astype") else np.asarray(x)).astype(np.int32).astype(np.int64)


def truncating_divide(a: Any, b: Any) -> Array:
    """C's integer division; NumPy's rounds down."""
    return (a - np.fmod(a, b)) // b


def saturate(x: Any, bits: int = 32) -> Any:
    return np.minimum(np.maximum(x, -(1 << (bits - 1))), (1 << (bits - 1)) - 1)


def bit_length(x: Any) -> Array:
    """Of integers from 0 to 2**53."""
    return np.frexp(x)[1].astype(np.int64)


def high_multiply(a: Any, b: Any, bits: int = 32) -> Any:
    """SaturatingRoundingDoublingHighMul: `a * b / 2**(bits - 1)`, halves up."""
    product = np.multiply(a, b, dtype=np.int64) + (1 << (bits - 2))
    return np.minimum(product >> (bits - 1), (1 << (bits - 1)) - 1)


def rounding_shift(x: Any, shift: Any) -> Any:
    """RoundingDivideByPOT: `x / 2**shift`, halves away from zero."""
    half = np.left_shift(1, shift, dtype=np.int64) >> 1
    return (x + half - ((x < 0) & (half > 0))) >> shift


def shift_with_halves_up(x: Any, shift: Any) -> Any:
    """Arm's rounding shift."""
    return (x + (np.left_shift(1, shift, dtype=np.int64) >> 1)) >> shift


def multiply(x: Any, multiplier: Any, shift: Any, shift_right: RightShift = rounding_shift) -> Any:
    """MultiplyByQuantizedMultiplier, which rounds twice.

    The scale of a dead range asks for a left shift past 31, which x86-64 and AArch64 take modulo 32.
    """
    shifted = wrap_int32(np.left_shift(x, np.maximum(shift, 0) & 31, dtype=np.int64))
    return shift_right(high_multiply(shifted, multiplier), np.maximum(-shift, 0))


def multiply_once(x: Any, multiplier: Any, shift: Any) -> Any:
    """The same under TFLITE_SINGLE_ROUNDING: one rounding, halves up. A multiplier saturates at 2**30."""
    multiplier, right = np.where(shift > 30, INT32_MAX, multiplier), 31 - np.minimum(shift, 30)
    return wrap_int32((wrap_int32(x) * multiplier + (1 << right - 1)) >> right)


def power_of_two(scale: SupportsFloat) -> int | None:
    """CheckedLog2: the exponent of a scale that is a power of two, or very nearly."""
    exponent = math.log2(scale)
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None

"""gemmlowp's fixed-point multiplication. Values are int32 numbers held in int64 arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
INT32_MIN, INT32_MAX = -(1 << 31), (1 << 31) - 1


def round_half_away(x: Any) -> Any:
    """C's `round`; NumPy's own rounds halves to even."""
    whole = np.trunc(x)
    return whole + np.trunc((x - whole) * 2)


def quantize_multiplier(real: Any) -> tuple[Array, Array]:
    """QuantizeMultiplier: `real` as `multiplier * 2**(shift - 31)`, element by element."""
    fraction, shift = np.frexp(np.asarray(real, np.float64))
    multiplier = round_half_away(fraction * 2.0**31).astype(np.int64)
    carried = multiplier == 1 << 31
    multiplier, shift = multiplier >> carried, shift.astype(np.int64) + carried
    vanishes = shift < -31
    return np.where(vanishes, 0, multiplier), np.where(vanishes, 0, shift)


def wrap_int32(x: Any) -> Array:
    """Overflow as int32 arithmetic does in practice."""
    return np.asarray(x).astype(np.int32).astype(np.int64)


def high_multiply(a: Any, b: Any) -> Any:
    """SaturatingRoundingDoublingHighMul: `a * b / 2**31`, halves up."""
    return np.minimum((np.multiply(a, b, dtype=np.int64) + (1 << 30)) >> 31, INT32_MAX)


def rounding_shift(x: Any, shift: Any) -> Any:
    """RoundingDivideByPOT: `x / 2**shift`, halves away from zero."""
    half = np.left_shift(1, shift, dtype=np.int64) >> 1
    return (x + half - ((x < 0) & (half > 0))) >> shift


def multiply(x: Any, multiplier: Any, shift: Any) -> Any:
    """MultiplyByQuantizedMultiplier, which rounds twice."""
    shifted = wrap_int32(np.left_shift(x, np.maximum(shift, 0), dtype=np.int64))
    return rounding_shift(high_multiply(shifted, multiplier), np.maximum(-shift, 0))

"""Between real numbers and their quantised integers. Scales and zero points broadcast against the values."""

from typing import Any

import numpy as np

from tflparse.dtypes import integer_range, numpy_dtype
from tflrun.numerics.fixed_point import Array


def to_integers(whole: Array, type: str) -> Array:
    """Whole floats below 2**63, or int64 values, saturated to a type. NaN becomes the lowest."""
    low, high = integer_range(type)
    if high >> 24 and whole.dtype == np.float32:
        whole = whole.astype(np.float64)
    if whole.dtype.kind == "f" and (not isinstance(whole, np.ndarray) or np.isnan(whole).any()):
        whole = np.fmax(whole, low)
    return whole.clip(low, high).astype(numpy_dtype(type))


def quantize(x: Array, scale: Any, zero_point: Any, type: str) -> Array:
    """AffineQuantize: the quotient keeps the precision of `x`, and its halves round away from zero."""
    steps = (x / scale).clip(-(2.0**62), 2.0**62)
    whole = np.trunc(2 * steps)
    whole -= np.trunc(steps)
    return to_integers(whole + zero_point, type)


def dequantize(x: Array, scale: Any, zero_point: Any) -> Array:
    """The exact `scale * (x - zero_point)`, rounded once to float32."""
    real = np.subtract(x, zero_point, dtype=np.float32 if x.itemsize <= 2 else np.float64)
    real *= scale
    return real.astype(np.float32, copy=False)

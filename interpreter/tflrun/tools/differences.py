"""How far one tensor is from another."""

import math
from typing import Any, NamedTuple

import numpy as np

from tflparse import InputError
from tflrun.numerics.fixed_point import round_half_away
from tflrun.prepare import Array
from tflrun.prepare.operand import Quantization


class Difference(NamedTuple):
    """No figure is ever NaN. A NaN or infinity that the other side lacks counts as an infinite error."""

    max_error: float  # in real values
    max_steps: float | None  # in steps of the quantisation, or units of a plain integer; None for floats
    differing: float  # the share of elements; a float agrees with the integer nearest to it
    snr_db: float  # `want` is the signal; infinite where the two are equal
    cosine: float
    saturated: float | None  # the share of the quantised side that lies at either end of its type's range

    @property
    def has_nan(self) -> bool:
        """Whether one side has a NaN that the other lacks."""
        return isinstance(self, _WithNan)


class _WithNan(Difference):
    """A type of its own, since programs count on six fields."""


def measure(got: Array, want: Array, quantization: Quantization | None = None) -> Difference:
    """Compare arrays of one shape. `quantization` is that of whichever holds integers; floats are real."""
    if got.shape != want.shape:
        raise InputError(f"shape {list(got.shape)} cannot be compared with shape {list(want.shape)}")
    if {got.dtype.kind, want.dtype.kind} & set("OSU"):
        share = float(np.mean(got.astype(object) != want.astype(object))) if got.size else 0.0
        if share:
            return Difference(math.inf, None, share, -math.inf, 0.0, None)
        return Difference(0.0, None, 0.0, math.inf, 1.0, None)
    integers = [array for array in (got, want) if array.dtype.kind in "iub"]
    quantization = quantization if integers else None
    step = _per_element(quantization.scale, quantization.axis, got) if quantization else 1.0
    with np.errstate(all="ignore"):
        x, y = real_values(got, quantization), real_values(want, quantization)
        if len(integers) == 2:
            # Subtracted as integers, since float64 cannot tell large int64 values apart.
            wide = object if max(got.itemsize, want.itemsize) == 8 else np.int64
            steps = np.asarray(abs(got.astype(wide) - want.astype(wide)), np.float64)
            error, kind = steps * step, Difference
        else:
            error = np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0.0, abs(x - y))
            kind = _WithNan if (np.isnan(x) != np.isnan(y)).any() else Difference
            error = np.where(np.isnan(error), math.inf, error)
            steps = error / step
        differs = steps > (0.5 if quantization else 0)
        finite = np.isfinite(x) & np.isfinite(y)
        max_error = _largest(error)
        snr_db, cosine = _likeness(x[finite], y[finite], np.asarray(error)[finite])
    return kind(
        max_error,
        _largest(steps) if quantization or len(integers) == 2 else None,
        float(np.mean(differs)) if got.size else 0.0,
        snr_db if max_error < math.inf else -math.inf,
        cosine,
        _saturated(integers[0]) if quantization else None,
    )


def shapes_fit(one: Array, other: Array) -> bool:
    """Whether they differ at most in axes of size 1."""
    return one.squeeze().shape == other.squeeze().shape


def real_values(array: Array, quantization: Quantization | None) -> Array:
    """The values in double precision, dequantised if they are integers with a scale."""
    values = array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)
    if quantization is None or array.dtype.kind not in "iu":
        return values
    scale, zero_point = (_per_element(column, quantization.axis, array) for column in quantization[:2])
    return np.asarray((values - zero_point) * scale)


def nearest_values(real: Array, dtype: np.dtype[Any], quantization: Quantization | None) -> Array:
    """The inverse of `real_values`. Integers saturate, and take NaN as zero."""
    with np.errstate(all="ignore"):
        if dtype.kind not in "iu":
            return real.astype(dtype)
        real = np.nan_to_num(real.real)
        if quantization:
            scale, zero_point = (_per_element(column, quantization.axis, real) for column in quantization[:2])
            real = round_half_away(real.astype(np.float32) / scale.astype(np.float32)) + zero_point
        return np.asarray(np.clip(np.rint(real), np.iinfo(dtype).min, np.iinfo(dtype).max)).astype(dtype)


def scaling(quantization: Quantization | None) -> object:
    """Its scales and zero points, in a form that `==` compares."""
    return quantization and [column.tolist() for column in quantization[:2]]


def _per_element(column: Array, axis: int, array: Array) -> Array:
    if column.size == 1:
        return column.reshape(()).astype(np.float64)
    if not 0 <= axis < array.ndim or array.shape[axis] != column.size:
        raise InputError(f"{column.size} scales along axis {axis} do not suit shape {list(array.shape)}")
    return column.reshape((-1,) + (1,) * (array.ndim - axis - 1)).astype(np.float64)


def _largest(values: Array) -> float:
    largest = float(np.max(values, initial=0.0))
    return math.inf if math.isnan(largest) else largest


def _likeness(x: Array, y: Array, error: Array) -> tuple[float, float]:
    """Signal-to-noise ratio and cosine, of finite values."""
    if not error.any():
        return math.inf, 1.0
    unit = max(abs(x).max(), abs(y).max(), np.finfo(np.float64).tiny)  # keeps the squares from overflowing
    x, y = x / unit, y / unit
    length, signal, noise = (np.linalg.norm(values) for values in (x, y, error / unit))
    snr_db = float(20 * np.log10(signal / noise)) if signal else -math.inf
    cosine = float(np.vdot(x, y).real / length / signal) if length and signal else 0.0
    return snr_db, min(max(cosine, -1.0), 1.0)


def _saturated(array: Array) -> float:
    if not array.size or array.dtype.kind == "b":
        return 0.0
    limits = np.iinfo(array.dtype)
    return float(np.mean((array == limits.min) | (array == limits.max)))

"""From a wide accumulator to an output integer, in each of the ways that real kernels round."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tflrun.numerics.fixed_point import (
    Array,
    high_multiply,
    multiply,
    quantize_multiplier,
    round_half_away,
    wrap_int32,
)


class Requantization(NamedTuple):
    """`clip(round(accumulator * scale) + zero_point, low, high)`.

    The arrays have one entry, or one for each channel of the last axis.
    """

    rounding: str  # a key of ROUNDINGS
    scale: Array  # float64
    multiplier: Array  # the scale as multiplier * 2**(shift - 31); both int64
    shift: Array
    zero_point: int
    low: int
    high: int
    dtype: np.dtype[Any]

    @staticmethod
    def of(
        rounding: str, scale: Any, zero_point: int, low: int, high: int, dtype: np.dtype[Any]
    ) -> Requantization:
        scale = np.array(scale, np.float64, ndmin=1)
        return Requantization(rounding, scale, *quantize_multiplier(scale), zero_point, low, high, dtype)

    def __call__(self, accumulator: Array) -> Array:
        scaled = ROUNDINGS[self.rounding](accumulator, self)
        return np.clip(scaled + self.zero_point, self.low, self.high).astype(self.dtype)


def _twice(accumulator: Array, by: Requantization) -> Array:
    """gemmlowp: to 31 bits with halves up, then by the shift with halves away from zero."""
    return multiply(accumulator.astype(np.int64), by.multiplier, by.shift)


def _twice_up(accumulator: Array, by: Requantization) -> Array:
    """ruy's vector code: halves go up both times."""
    left, right = np.maximum(by.shift, 0), np.maximum(-by.shift, 0)
    high = high_multiply(wrap_int32(accumulator.astype(np.int64) << left), by.multiplier)
    return (high + ((1 << right) >> 1)) >> right


def _twice_up_by_8(accumulator: Array, by: Requantization) -> Array:
    """Vector code for each whole group of eight channels, and gemmlowp for the channels left over."""
    channels = accumulator.shape[-1]
    return np.where(np.arange(channels) < channels & ~7, _twice_up(accumulator, by), _twice(accumulator, by))


def _twice_up_by_16(accumulator: Array, by: Requantization) -> Array:
    """The same for groups of sixteen elements of the whole tensor."""
    in_vector = np.arange(accumulator.size).reshape(accumulator.shape) < accumulator.size & ~15
    return np.where(in_vector, _twice_up(accumulator, by), _twice(accumulator, by))


def _narrow(accumulator: Array, by: Requantization) -> Array:
    """For 64-bit accumulators: a multiplier cut to 16 bits, and one rounding with halves up."""
    multiplier = np.minimum((by.multiplier + (1 << 15)) >> 16, 0x7FFF)
    right = np.maximum(15 - by.shift, 0)
    return (accumulator.astype(np.int64) * multiplier + ((1 << right) >> 1)) >> right


def _float64(accumulator: Array, by: Requantization) -> Array:
    return round_half_away(accumulator * by.scale)


def _float32(accumulator: Array, by: Requantization) -> Array:
    """XNNPACK: halves go to even."""
    return np.rint(accumulator.astype(np.float32) * by.scale.astype(np.float32))


ROUNDINGS = {
    "twice": _twice,
    "twice_up": _twice_up,
    "twice_up_by_8": _twice_up_by_8,
    "twice_up_by_16": _twice_up_by_16,
    "narrow": _narrow,
    "float64": _float64,
    "float32": _float32,
}

"""From a wide accumulator to an output integer, in each of the ways that real kernels round."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tflrun.numerics.fixed_point import Array, multiply, quantize_multiplier, round_half_away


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
        scale = np.atleast_1d(np.asarray(scale, np.float64))
        return Requantization(rounding, scale, *quantize_multiplier(scale), zero_point, low, high, dtype)

    def __call__(self, accumulator: Array) -> Array:
        scaled = ROUNDINGS[self.rounding](accumulator, self)
        return np.clip(scaled + self.zero_point, self.low, self.high).astype(self.dtype)


def _twice(accumulator: Array, by: Requantization) -> Array:
    return multiply(accumulator.astype(np.int64), by.multiplier, by.shift)


def _float64(accumulator: Array, by: Requantization) -> Array:
    return round_half_away(accumulator * by.scale)


ROUNDINGS = {"twice": _twice, "float64": _float64}

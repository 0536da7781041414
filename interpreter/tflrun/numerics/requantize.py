"""From a wide accumulator to an output integer, in the ways that LiteRT's reference kernels round."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tflrun.numerics.fixed_point import (
    Array,
    high_multiply,
    multiply,
    multiply_once,
    quantize_multiplier,
    round_half_away,
    shift_with_halves_up,
    wrap_int32,
)

Rounding = Callable[[Array, "Requantization"], Array]  # gives `round(accumulator * scale)`


class Requantization(NamedTuple):
    """`clip(round(accumulator * scale) + zero_point, low, high)`.

    The arrays have one entry, or one for each channel of the last axis.
    """

    rounding: Rounding
    scale: Array  # float64
    multiplier: Array  # the scale as multiplier * 2**(shift - 31); both int64
    shift: Array
    zero_point: int
    low: int
    high: int
    dtype: np.dtype[Any]

    @staticmethod
    def of(
        rounding: Rounding, scale: Any, zero_point: int, low: int, high: int, dtype: np.dtype[Any]
    ) -> Requantization:
        scale = np.array(scale, np.float64, ndmin=1)
        return Requantization(rounding, scale, *quantize_multiplier(scale), zero_point, low, high, dtype)

    def __call__(self, accumulator: Array) -> Array:
        scaled = self.rounding(accumulator, self)
        return np.clip(scaled + self.zero_point, self.low, self.high).astype(self.dtype)


def round_twice(accumulator: Array, by: Requantization) -> Array:
    """gemmlowp: to 31 bits with halves up, then by the shift with halves away from zero."""
    return multiply(accumulator.astype(np.int64), by.multiplier, by.shift)


def round_twice_up(accumulator: Array, by: Requantization) -> Array:
    """ruy's vector code: halves go up both times."""
    left, right = np.maximum(by.shift, 0), np.maximum(-by.shift, 0)
    high = high_multiply(wrap_int32(accumulator.astype(np.int64) << left), by.multiplier)
    return shift_with_halves_up(high, right)


def round_up_where(in_vector: Array, accumulator: Array, by: Requantization) -> Array:
    """Vector code for these elements, and gemmlowp for those left over."""
    return np.where(in_vector, round_twice_up(accumulator, by), round_twice(accumulator, by))


def in_whole_vectors(count: int, width: int) -> Array:
    return np.arange(count) < count - count % width


def round_twice_by_8(accumulator: Array, by: Requantization) -> Array:
    """With vectors of eight channels."""
    return round_up_where(in_whole_vectors(accumulator.shape[-1], 8), accumulator, by)


def narrow_multiplier(by: Requantization) -> tuple[Array, Array]:
    """The multiplier cut to 16 bits, and the right shift that goes with it."""
    return np.minimum((by.multiplier + (1 << 15)) >> 16, 0x7FFF), np.maximum(15 - by.shift, 0)


def round_once(accumulator: Array, by: Requantization) -> Array:
    """The exact product with the 31-bit multiplier, halves up."""
    return multiply_once(accumulator, by.multiplier, by.shift)


def round_narrow(accumulator: Array, by: Requantization) -> Array:
    """For 64-bit accumulators: a multiplier cut to 16 bits, and one rounding with halves up."""
    multiplier, right = narrow_multiplier(by)
    return shift_with_halves_up(accumulator.astype(np.int64) * multiplier, right)


def round_in_float32(accumulator: Array, by: Requantization) -> Array:
    """XNNPACK's. Halves go to even."""
    return np.rint(accumulator.astype(np.float32) * by.scale.astype(np.float32))


def round_in_float64(accumulator: Array, by: Requantization) -> Array:
    return round_half_away(accumulator * by.scale)

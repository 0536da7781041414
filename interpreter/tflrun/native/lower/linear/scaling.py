"""The table rows that requantise a layer's sums, by the cheapest method that is exact for it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tflrun.native.codegen.instructions import can_round_down
from tflrun.native.cpu import Cpu
from tflrun.numerics import greatest, least
from tflrun.numerics.fixed_point import INT32_MAX, multiply
from tflrun.numerics.requantize import Requantization, round_in_float64
from tflrun.prepare import Array

# Up to this shift, every sum that does not saturate the output is exact in float32.
_MOST_FLOAT_SHIFT = 14
Extremes = Callable[[Array], tuple[Array, Array]]


def scaling_rows(cpu: Cpu, by: Requantization, channels: int, extremes: Extremes) -> tuple[str, list[Array]]:
    """The method and its rows. `extremes` gives the least and the greatest sum of some channels."""
    if by.rounding is round_in_float64:
        return "float64", [by.scale]
    if can_round_down(cpu) and greatest(by.shift) <= 0 and (rows := _floor_rows(by, channels, extremes)):
        # If negative results are all clipped, it does not matter which way their halves go.
        return ("floor", rows[:3]) if by.low >= by.zero_point else ("floor_signed", rows)
    rows = [np.maximum(by.shift, 0), by.multiplier, np.maximum(-by.shift, 0)]
    return "twice", [row.astype(np.int32) for row in rows]


def _floor_rows(by: Requantization, channels: int, extremes: Extremes) -> list[Array] | None:
    """Rounding twice is `floor(sum * scale + nudge)`, with a nudge that depends on the shift and the sign.

    The scale has 31 bits. Split it into a coarse part, a multiple of 2**-24, and the fine rest, and round
    both steps of `sum * coarse + (sum * fine + nudge)` down. The inner one is between 0 and 1, so it keeps
    its multiples of 2**-24; the first product has no smaller bits; so the floor of the whole is unchanged.
    """
    step = np.ldexp(1.0, by.shift)
    scale = by.multiplier * step * 2.0**-31
    coarse = np.rint(scale * 2.0**24) * 2.0**-24
    tie = step % 1 / 2  # none where there is no shift
    rows = np.empty((4, channels), np.float32)
    rows[0], rows[1], rows[2], rows[3] = coarse, scale - coarse, 0.5 + tie, 0.5 - tie
    if least(by.shift) < -_MOST_FLOAT_SHIFT:
        # Training leaves dead channels, with tiny scales. They can stay if their result is constant.
        dead = (by.shift.repeat(channels // by.shift.size) < -_MOST_FLOAT_SHIFT).nonzero()[0]
        multiplier, shift = (row.take(dead, mode="wrap") for row in (by.multiplier, by.shift))
        sums = np.array(extremes(dead))
        lowest, highest = multiply(sums, multiplier, shift).clip(
            by.low - by.zero_point, by.high - by.zero_point
        )
        if np.abs(sums).max() > INT32_MAX or (lowest != highest).any():
            return None
        rows[:2, dead], rows[2:, dead] = 0, lowest
    return list(rows)

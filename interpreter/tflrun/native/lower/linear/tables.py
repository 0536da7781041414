"""Fills an epilogue's table. Sums are requantised by the cheapest method that is exact for the layer."""

from collections.abc import Callable, Sequence

import numpy as np

from tflrun.forms.linear import HybridMath, IntegerMath, Math
from tflrun.native.codegen.instructions import can_round_down
from tflrun.native.codegen.requantize import is_in_range
from tflrun.native.cpu import Cpu
from tflrun.native.lower import Buffer, Program
from tflrun.native.lower.linear.epilogue import HEADER, row_length
from tflrun.native.lower.linear.filters import Filter
from tflrun.native.lower.linear.packing import centred, middle_of
from tflrun.native.lower.linear.words import Words
from tflrun.numerics import greatest, least
from tflrun.numerics.fixed_point import INT32_MAX
from tflrun.numerics.requantize import (
    Requantization,
    Rounding,
    in_whole_vectors,
    narrow_multiplier,
    round_in_float32,
    round_in_float64,
    round_narrow,
    round_once,
    round_twice,
    round_twice_by_8,
    round_twice_up,
)
from tflrun.prepare import Array, Operand
from tflrun.prepare.memory import aligned_zeros

# Up to this shift, every sum that does not saturate the output is exact in float32.
_MOST_FLOAT_SHIFT = 14
Extremes = Callable[[Array], tuple[Array, Array]]

# The roundings in two steps: of so many channels, those whose second step takes halves away from zero.
_TWICE: dict[Rounding, Callable[[int], Array]] = {
    round_twice: lambda channels: np.ones(channels, bool),
    round_twice_up: lambda channels: np.zeros(channels, bool),
    round_twice_by_8: lambda channels: ~in_whole_vectors(channels, 8),
}
# All that compile. The first few look at no more than the low 32 bits of a sum.
_WRAPPING = (*_TWICE, round_once)
_ROUNDINGS = (*_WRAPPING, round_narrow, round_in_float32, round_in_float64)


def can_scale(by: Requantization) -> bool:
    # Left to NumPy in TRANSPOSE_CONV: uint8 in the optimised kernel's rounding.
    return by.rounding in _ROUNDINGS and is_in_range(by)


def has_long_sums(math: IntegerMath, words: Words) -> bool:
    """Those of 8-bit inputs wrap at 32 bits."""
    return words.source == "i16" and math.requantization.rounding not in _WRAPPING


class EpilogueTable(Buffer):
    def __init__(
        self, channels: int, rows: Sequence[Array], header: Sequence[int] = (), method: str = ""
    ) -> None:
        length = row_length(channels)
        table = aligned_zeros(HEADER + length * sum(row.itemsize // 4 for row in rows), np.int32)
        table[: len(header)] = np.array(header, np.int64)
        start = HEADER
        for row in rows:
            table[start:].view(row.dtype)[:channels] = row
            start += length * row.itemsize // 4
        super().__init__(table.nbytes, table)
        self.method = method  # of requantising


def shared_table(
    program: Program, math: Math, channels: int, weights: Filter | None, bias: Operand | None, words: Words
) -> EpilogueTable:
    def make() -> EpilogueTable:
        start = np.zeros(1, np.int32) if bias is None else bias.value.ravel()
        if isinstance(math, IntegerMath):
            return _integer_table(program.cpu, math, channels, weights, start.astype(np.int64), words)
        if isinstance(math, HybridMath) and weights:
            rows = [start, np.zeros(1, np.int32), math.weight_scale, weights.sums()]
            return EpilogueTable(channels, rows)
        return EpilogueTable(channels, [start])

    key = channels, bias and bias.constant, weights and weights.key
    if isinstance(math, IntegerMath):
        zero_points = words.source, words.offset, math.input_zero_point, math.weight_zero_point
        return program.shared(make, "integer table", *key, *zero_points, *math.requantization)
    scale = math.weight_scale if isinstance(math, HybridMath) else None
    return program.shared(make, "float table", *key, scale)


def _integer_table(
    cpu: Cpu, math: IntegerMath, channels: int, weights: Filter | None, bias: Array, words: Words
) -> EpilogueTable:
    by, start, zero_point_left = math.requantization, bias, math.weight_zero_point
    if weights:
        # The words keep the input's zero point, and so does the padding: its share is a constant.
        sums = weights.sums() - math.weight_zero_point * (weights.size // weights.shape[0])
        start = bias - (math.input_zero_point + words.offset) * sums
        zero_point_left = math.weight_zero_point - middle_of(weights.dtype)

    def extremes(some: Array) -> tuple[Array, Array]:
        reach = np.full(len(some), 1 << 31)
        if weights and words.source == "i8":
            zero_points = math.weight_zero_point.take(some, mode="wrap")
            sizes = np.abs(centred(weights.array[some], zero_points, "i16"), dtype=np.int16)
            reach = 255 * Filter(sizes, None).sums()
        middle = bias.take(some, mode="wrap")
        return middle - reach, middle + reach

    method, scaling = _scaling_rows(cpu, by, channels, extremes)
    if words.safe_steps:
        rows = [start, *scaling]
    else:
        rows = [start.astype(np.int32), zero_point_left.astype(np.int32), *scaling]
    return EpilogueTable(channels, rows, [math.input_zero_point, *_output_header(by)], method)


def _output_header(by: Requantization) -> tuple[int, int, int]:
    """The zero point and the bounds, as the epilogue applies them."""
    if by.dtype.itemsize > 1:
        return by.zero_point, by.low - by.zero_point, by.high - by.zero_point
    zero_point, low, high = (int(x) - 128 * (by.dtype.kind == "u") for x in (by.zero_point, by.low, by.high))
    # As two int16 or four int8, ready to be broadcast.
    return zero_point % 2**16 * 0x10001, low % 256 * 0x1010101, high % 256 * 0x1010101


def _scaling_rows(cpu: Cpu, by: Requantization, channels: int, extremes: Extremes) -> tuple[str, list[Array]]:
    """The method and its rows. `extremes` gives the least and the greatest sum of some channels."""
    if by.rounding is round_in_float32:
        return "float32", [by.scale.astype(np.float32)]
    if by.rounding is round_in_float64:
        return "float64", [by.scale]
    if by.rounding is round_narrow:
        return "narrow", [row.astype(np.int32) for row in narrow_multiplier(by)]
    is_once = by.rounding is round_once
    away = np.zeros(channels, bool) if is_once else _TWICE[by.rounding](channels) & (by.shift < 0)
    fits_floats = can_round_down(cpu) and by.dtype.itemsize == 1 and greatest(by.shift) <= 0
    if fits_floats and (rows := _floor_rows(by, away, extremes)):
        # If negative results are all clipped, it does not matter which way their halves go.
        return ("floor_signed", rows) if by.low < by.zero_point and away.any() else ("floor", rows[:3])
    if is_once:
        return "once", [row.astype(np.int32) for row in (by.multiplier, 31 - by.shift)]
    rows = [np.maximum(by.shift, 0), by.multiplier, np.maximum(-by.shift, 0), np.where(away, -1, 0)]
    return "twice", [row.astype(np.int32) for row in rows]


def _floor_rows(by: Requantization, away: Array, extremes: Extremes) -> list[Array] | None:
    """Rounding once or twice is `floor(sum * scale + nudge)`. The nudge depends on the shift and the sign.

    The scale has 31 bits. Split it into a coarse part, a multiple of 2**-24, and the fine rest, and round
    both steps of `sum * coarse + (sum * fine + nudge)` down. The inner one is between 0 and 1, so it keeps
    its multiples of 2**-24; the first product has no smaller bits; so the floor of the whole is unchanged.
    """
    channels, step = len(away), np.ldexp(1.0, by.shift)
    scale = by.multiplier * step * 2.0**-31
    coarse = np.rint(scale * 2.0**24) * 2.0**-24
    tie = step % 1 / 2 * (by.rounding is not round_once)  # none where there is no second rounding
    rows = np.empty((4, channels), np.float32)
    rows[0], rows[1], rows[2], rows[3] = coarse, scale - coarse, 0.5 + tie, 0.5 + np.where(away, -tie, tie)
    if least(by.shift) < -_MOST_FLOAT_SHIFT:
        # Training leaves dead channels, with tiny scales. They can stay if their result is constant.
        dead = (by.shift.repeat(channels // by.shift.size) < -_MOST_FLOAT_SHIFT).nonzero()[0]
        sums = np.zeros((2, channels), np.int64)
        sums[:, dead] = extremes(dead)
        lowest, highest = by(sums)[:, dead].astype(np.int64) - by.zero_point
        if np.abs(sums).max() > INT32_MAX or (lowest != highest).any():
            return None
        rows[:2, dead], rows[2:, dead] = 0, lowest
    return list(rows)

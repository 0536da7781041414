"""A layer's last step, from sums of products to outputs, in as few passes over the data as stay exact.

`Requantization` is the definition. What is here only rearranges it, and tests hold the two equal.
"""

import functools
from collections.abc import Callable

import numpy as np

from tflrun.numerics import greatest
from tflrun.numerics.activation import BOUNDS, activation_function
from tflrun.numerics.fixed_point import Array
from tflrun.numerics.requantize import (
    Requantization,
    round_in_float64,
    round_once,
    round_twice,
    round_twice_up,
)

Epilogue = Callable[[Array], Array]  # may overwrite its argument: contiguous sums, with the channels last

_FEW = 1024  # up to this many elements, the number of NumPy calls decides the time
_MOST_CHANNELS_CHECKED = 4096
_AS_LINES = (round_twice, round_twice_up, round_once, round_in_float64)


def _long_rows(*per_channel: Array) -> Callable[[int], tuple[Array, ...]]:
    """Given a size, the vectors repeated into rows that divide it, since short rows broadcast slowly."""
    channels = per_channel[0].size

    @functools.lru_cache(8)
    def rows(size: int) -> tuple[Array, ...]:
        most = max(min(size, _FEW) // channels, 1)
        repeats = next(count for count in range(most, 0, -1) if size // channels % count == 0)
        return tuple(vector[None].repeat(repeats, 0).reshape(1, -1) for vector in per_channel)

    return rows


def float_epilogue(bias: Array | None, activation: str) -> Epilogue:
    """`activation(sums + bias)`."""
    activate = activation_function(activation)
    if bias is None:
        return activate
    rows = _long_rows(bias)
    low, high = (np.array(bound, bias.dtype) for bound in BOUNDS.get(activation, (0, 0)))
    clamps = activation in BOUNDS and activation != "NONE"

    def finish(sums: Array) -> Array:
        (row,) = rows(sums.size)
        y = sums.reshape(-1, row.size)
        y += row
        if not clamps:
            return activate(sums)
        if activation == "RELU" and sums.size <= _FEW:
            return np.maximum(sums, low, out=sums)
        return sums.clip(low, high, out=sums)

    return finish


def integer_epilogue(by: Requantization, offset: Array, reach: int, wraps: bool = False) -> Epilogue:
    """`by(sums + offset)`, for whole numbers `sums` that are at most `reach` from zero.

    An accumulator that `wraps` is an int32, which a saturated bias can overflow.
    """
    if wraps and reach + greatest(np.abs(offset)) >= 2**31:
        return lambda sums: by((sums.astype(np.int64) + offset).astype(np.int32).astype(np.int64))
    return _by_line(by, offset, reach) or (lambda sums: by(sums.astype(np.int64) + offset))


def _by_line(by: Requantization, offset: Array, reach: int) -> Epilogue | None:
    """Requantisation to 8 bits as `floor(sums * slope + intercept)` in float64, if that is provably the same.

    Rounding to 31 bits and then shifting right by r is one rounding, with a half that is 2**-(r + 1) larger.
    Below zero, where the shift rounds halves away, the half is that much smaller instead.
    """
    if by.rounding not in _AS_LINES or by.dtype.itemsize > 1:
        return None
    largest = reach + np.abs(offset.astype(np.float64))
    if greatest(largest) * 2.0 ** min(max(greatest(by.shift), 0), 31) >= 2**31:
        return None  # the definition overflows
    if by.rounding is round_in_float64:
        slope, nudge, grid = by.scale, 0 * by.scale, 0 * by.scale
    else:
        slope, grid = np.ldexp(by.multiplier, by.shift - 31), np.ldexp(1.0, np.minimum(by.shift, 0) - 31)
        nudge = np.where((by.shift < 0) & (by.rounding is not round_once), grid * 2**30, 0)
    levels, zero = by.high - by.low, by.zero_point - by.low  # results count from the lowest output
    start = zero + 0.5 + nudge
    step = 2 * nudge if by.rounding is round_twice and zero > 0 else None

    # All values lie on a grid. Where float64 is too coarse for it, its error must not cross a whole number.
    if slope.size == 1:
        largest = largest.max(keepdims=True)
    magnitude = largest * slope + (abs(zero) + levels + 1)
    coarse = ((magnitude >= grid * 2**53) & (slope > 0)).nonzero()[0]
    if coarse.size > _MOST_CHANNELS_CHECKED:
        return None
    for base in (start,) if step is None else (start, start - step):
        live = coarse
        if coarse.size > 1:  # training leaves dead channels, which stay well between two levels
            middle = offset * slope + base
            live = coarse[(np.abs(middle - np.rint(middle)) <= reach * slope + magnitude * 2**-48)[coarse]]
        if live.size and _grazes(slope[live], base[live], largest[live], magnitude[live], levels):
            return None
    vectors = slope, offset * slope + start, *(() if step is None else (step,))
    channels = max(slope.size, offset.size)
    return _line(by, *(vector.repeat(channels // vector.size) for vector in vectors))


def _grazes(slope: Array, base: Array, largest: Array, magnitude: Array, levels: int) -> bool:
    """Whether `accumulator * slope + base` can come within rounding error of one of the output levels."""
    crossing = np.arange(1.0, levels + 1)[:, None] - base
    crossing /= slope
    nearest = np.rint(crossing)
    crossing -= nearest.clip(-largest, largest, out=nearest)
    return bool((np.abs(crossing, out=crossing) <= magnitude * 2**-50 / slope).any())


def _line(by: Requantization, slope: Array, intercept: Array, step: Array | None = None) -> Epilogue:
    """`step` is taken off where the accumulator is negative."""
    rows = _long_rows(slope, intercept) if step is None else _long_rows(slope, intercept, step)
    outputs = np.arange(by.low, by.high + 1).astype(by.dtype)
    bottom, top = np.array(0.0), np.array(float(by.high - by.low))
    lowest = outputs[:1].view(np.uint8).reshape(())
    # Anywhere near the accumulator's zero will do, since the step changes no result there.
    middle = np.array(by.zero_point - by.low + 0.625)

    def finish(sums: Array) -> Array:
        slope, intercept, *step = rows(sums.size)
        y = sums.astype(np.float64).reshape(-1, slope.size)
        y *= slope
        y += intercept
        if step:
            below = (y < middle).astype(np.float64)
            below *= step[0]
            y -= below
        if y.size <= _FEW:
            return outputs.take(y.astype(np.intp).reshape(sums.shape), mode="clip")
        result = y.clip(bottom, top, out=y).astype(np.uint8)
        result += lowest
        return result.view(by.dtype).reshape(sums.shape)

    return finish

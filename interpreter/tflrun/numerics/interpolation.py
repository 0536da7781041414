"""LiteRT's functions of int16 values: 513 samples, joined by straight lines."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tflrun.numerics.fixed_point import Array, round_half_away, saturate
from tflrun.numerics.float_functions import MultiplyAdd, multiply_add


def sample(
    function: Callable[[Array], Array],
    scale: Any,
    zero_point: int,
    output_scale: Any,
    add_product: MultiplyAdd = multiply_add,
) -> Array:
    """LUTPopulateInt16. It computes in the precision of the scales, which are NumPy scalars."""
    first, last = scale * (-32768 - zero_point), scale * (32767 - zero_point)
    step = (last - first) / 512
    to_steps = 65536 / (output_scale * 32767 - output_scale * -32768)
    points = add_product(np.arange(513, dtype=scale.dtype), step, first)
    reals = function(points)
    values = reals * to_steps
    samples = round_half_away(values)
    # Each sample moves by half of the error at the middle of its line.
    middles = round_half_away(function(points[:-1] + step / 2) * to_steps)
    joined = round_half_away(add_product(reals[1:], to_steps, samples[:-1]) / 2)
    samples[:-1] -= round_half_away((joined - middles) / 2)
    samples[-1] = round_half_away(function(np.array([last]))[0] * to_steps)
    overflowed = np.isnan(samples)
    samples[overflowed] = values[overflowed]
    return saturate(np.nan_to_num(samples), 16).astype(np.int64)


def interpolate(samples: Array, x: Array) -> Array:
    """LUTLookup, on int64 values."""
    index = 256 + (x >> 7)
    left = look_up(samples, index)
    return left + (((look_up(samples, index + 1) - left) * (x & 127) + 64) >> 7)


def look_up(table: Array, index: Any) -> Array:
    """`table[index]`, in a way that the compiler can follow."""
    return index.look_up(table) if hasattr(index, "look_up") else table.take(index)

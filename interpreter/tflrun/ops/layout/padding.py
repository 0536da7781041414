"""Padding by reflection, and between elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tflrun.forms.movement import Take
from tflrun.ops.movement._layout import box_index, per_axis, require_single
from tflrun.ops.movement.pad import margins, padded_layout
from tflrun.prepare import Array, Kernel, Op, Operand, Shape, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import ANY


@operator("MIRROR_PAD", types=ANY)
def mirror_pad(op: Op, x: Operand, paddings: Operand) -> Kernel:
    same_type(x, op.output)
    before, after = margins(paddings, x.rank)
    edge = int(op.options.mode == "REFLECT")  # which does not repeat the outermost element
    axes = list(zip(before, x.shape, after, strict=True))
    fits = all(max(low, high) <= max(size - edge, 0) for low, size, high in axes)
    require(fits, f"{op.options.mode} cannot add {list(before)} and {list(after)} around {list(x.shape)}")
    shape, inside = padded_layout(x.shape, before, after)

    def run(x: Array, _: Array) -> Array:
        result = np.empty(shape, x.dtype)
        result[inside] = x
        for axis, (low, size, high) in enumerate(axes):
            lines, end = result.swapaxes(0, axis), low + size
            lines[:low] = lines[low + edge : 2 * low + edge][::-1]
            lines[end:] = lines[end - edge - high : end - edge][::-1]
        return result

    def positions() -> dict[int, Array]:
        return {
            axis: np.pad(np.arange(size), (low, high), "reflect" if edge else "symmetric")
            for axis, (low, size, high) in enumerate(axes)
            if low or high
        }

    return op.result(run, shape, form=Take(positions), work=x.rank * math.prod(shape))


@operator("DILATE", types=ANY)
def dilate(op: Op, x: Operand, dilations: Operand, value: Operand) -> Kernel:
    same_type(x, value, op.output)
    require_single(value)
    none = (0,) * x.rank
    spread = Spread.of(x.shape, per_axis(dilations, x.rank), none, none)
    return op.result(lambda x, _, value: spread.apply(x, value), spread.shape)


class Spread(NamedTuple):
    """Elements moved apart by a step along each axis, with margins around them. A negative margin crops."""

    shape: Shape
    kept: list[range]
    placed: list[range]

    @staticmethod
    def of(shape: Shape, steps: Sequence[int], before: Sequence[int], after: Sequence[int]) -> Spread:
        require(min(steps, default=1) >= 1, f"the dilations {list(steps)} must be positive")
        sizes, kept, placed = [], [], []
        for size, step, low, high in zip(shape, steps, before, after, strict=True):
            extent = low + max((size - 1) * step + 1, 0) + high
            require(extent >= 0, f"the margins {list(before)} and {list(after)} crop more than there is")
            first, stop = (min(max(-((low - bound) // step), 0), size) for bound in (0, extent))
            sizes.append(extent)
            kept.append(range(first, stop))
            placed.append(range(low + first * step, low + stop * step, step))
        return Spread(tuple(sizes), kept, placed)

    def apply(self, x: Array, value: Array) -> Array:
        result = np.full(self.shape, value.reshape(()), x.dtype)
        result[box_index(self.placed)] = x[box_index(self.kept)]
        return result

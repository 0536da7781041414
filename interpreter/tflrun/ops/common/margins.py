"""Where elements land when a tensor is padded or dilated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tflrun.ops.common.views import box_index
from tflrun.prepare import Array, Operand, Shape
from tflrun.prepare.checks import require


def margins(paddings: Operand, count: int) -> tuple[Shape, Shape]:
    """The amounts before and after each of `count` axes, from a table with a row for each."""
    paddings.require_shape(count, 2)
    amounts = paddings.value.astype(int).ravel().tolist() if paddings.type == "BOOL" else paddings.integers()
    require(min(amounts, default=0) >= 0, f"the amounts {amounts} in tensor {paddings} must not be negative")
    return tuple(amounts[::2]), tuple(amounts[1::2])


def padded_layout(shape: Shape, before: Shape, after: Shape) -> tuple[Shape, tuple[Any, ...]]:
    """The shape after padding, and the index of the original inside it."""
    axes = list(zip(before, shape, after, strict=True))
    return tuple(map(sum, axes)), (*(slice(low, low + size) for low, size, _ in axes), ...)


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

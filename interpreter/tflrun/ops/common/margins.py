"""Where elements land when a tensor is padded or dilated."""

from collections.abc import Sequence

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


class Spread:
    """Elements moved apart by a step along each axis, with margins around them. A negative margin crops."""

    def __init__(self, shape: Shape, before: Shape, after: Shape, steps: Sequence[int] = ()) -> None:
        steps = steps or (1,) * len(shape)
        require(min(steps, default=1) >= 1, f"the dilations {list(steps)} must be positive")
        sizes, kept, placed = [], [], []
        for size, step, low, high in zip(shape, steps, before, after, strict=True):
            extent = low + max((size - 1) * step + 1, 0) + high
            require(extent >= 0, f"the margins {list(before)} and {list(after)} crop more than there is")
            first, stop = (min(max(-((low - bound) // step), 0), size) for bound in (0, extent))
            sizes.append(extent)
            kept.append(range(first, stop))
            placed.append(range(low + first * step, low + stop * step, step))
        self.shape, self.kept, self.placed = tuple(sizes), box_index(kept), box_index(placed)

    def apply(self, x: Array, value: Array) -> Array:
        result = np.full(self.shape, value.reshape(()), x.dtype)
        result[self.placed] = x[self.kept]
        return result

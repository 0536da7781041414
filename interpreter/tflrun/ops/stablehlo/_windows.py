"""Windows that slide along every axis of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tflrun.prepare import Array, Shape
from tflrun.prepare.checks import require


class Sliding(NamedTuple):
    positions: Shape  # how many times the window fits along each axis
    sizes: Shape
    strides: Shape
    dilations: Shape

    @staticmethod
    def of(shape: Shape, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Sliding:
        for what, values in ("window sizes", sizes), ("strides", strides), ("dilations", dilations):
            require(min(values, default=1) > 0, f"the {what} {list(values)} must be positive")
        positions = (
            max((extent - (size - 1) * dilation - 1) // stride + 1, 0)
            for extent, size, stride, dilation in zip(shape, sizes, strides, dilations, strict=True)
        )
        return Sliding(tuple(positions), tuple(sizes), tuple(strides), tuple(dilations))

    def __call__(self, x: Array) -> Array:
        """A view with the axes of the positions, then those of the window. The window must fit somewhere."""
        shape = (*self.positions, *self.sizes)
        steps = zip(shape, self.strides + self.dilations, x.strides * 2, strict=True)
        strides = [step * stride if size > 1 else 0 for size, step, stride in steps]
        return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)

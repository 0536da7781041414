"""What a streaming operator remembers from its last call."""

import math

import numpy as np

from tflrun.prepare import Array, Op, Shape


class StreamMemory:
    """An array in the model's state. Inputs of another shape are another stream, with their own."""

    def __init__(self, op: Op, shape: Shape, dtype: np.dtype, fill: int = 0) -> None:
        self.state = op.runtime.state
        self.key = (op.name, op.place, shape)
        self.shape, self.dtype, self.fill = shape, dtype, fill
        self.bytes = math.prod(shape) * dtype.itemsize

    def read(self) -> Array:
        held = self.state.objects.get(self.key)
        return np.full(self.shape, self.fill, self.dtype) if held is None else held

    def write(self, value: Array) -> None:
        self.state.objects[self.key] = value.astype(self.dtype)

    def join(self, x: Array, axis: int = -1) -> Array:
        """What is remembered, followed by `x`. The end of that is remembered in its place."""
        joined = np.concatenate([self.read(), x], axis)
        self.write(np.split(joined, [x.shape[axis]], axis)[1])
        return joined

"""Checks of StableHLO's dimension lists, its windows, and its scalar bodies applied to whole arrays."""

from collections.abc import Callable, Sequence

import numpy as np

from tflparse import UnsupportedError
from tflrun.prepare import Array, Op, Operand, Shape
from tflrun.prepare.checks import require

Body = Callable[..., Sequence[Array]]
CALL_WORK = 3000  # the overhead of one call of a body, in the units of `Kernel.work`


def option_list(op: Op, name: str, count: int, default: int | None = None) -> Shape:
    """An option with `count` entries. One that has a default may be left out."""
    values = tuple(getattr(op.options, name) or ())
    if not values and default is not None:
        return (default,) * count
    require(len(values) == count, f"{name} must have {count} entries, not {len(values)}")
    return values


def option_axes(op: Op, name: str, rank: int) -> Shape:
    return distinct_axes(getattr(op.options, name) or (), rank, name)


def distinct_axes(axes: Sequence[int], rank: int, what: str) -> Shape:
    valid = len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)
    require(valid, f"{what} must be different axes below {rank}, not {list(axes[:64])}")
    return tuple(axes)


def other_axes(axes: Sequence[int], rank: int) -> Shape:
    return tuple(axis for axis in range(rank) if axis not in axes)


def sizes_at(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in axes)


def require_unquantized(*operands: Operand) -> None:
    for operand in operands:
        if operand.quantization is not None:
            raise UnsupportedError(f"tensor {operand} is quantised; dequantise it before this operator")


def check_variadic(op: Op, operands: Sequence[Operand], groups: int = 1) -> None:
    """Operands come in `groups` runs, each with one operand of each output's type. A run has one shape."""
    count = len(op.outputs)
    require(0 < count * groups == len(operands), f"{len(operands)} operands do not suit {count} outputs")
    for position, operand in enumerate(operands):
        operand.require_type(op.outputs[position % count].type)
        operand.require_shape(*operands[position - position % count].shape)


def scalar_body(op: Op, index: int, takes: Sequence[str], gives: Sequence[str]) -> Body:
    """A subgraph of scalars of these types, as a function of arrays that all have one shape."""
    subgraph = op.subgraph(index, [(2,)] * len(takes), hot=False)
    for role, operands, types in ("take", subgraph.inputs, takes), ("give", subgraph.outputs, gives):
        found = [operand.type for operand in operands]
        require(found == list(types), f"subgraph {index} must {role} {list(types)}, not {found}")
    problem = f"subgraph {index} must work element by element"
    require(all(not x.is_dynamic and x.shape in ((), (1,), (2,)) for x in subgraph.outputs), problem)

    def apply(*arrays: Array) -> list[Array]:
        shape, size = arrays[0].shape, arrays[0].size
        results = op.runtime.call(subgraph, [array.reshape(size) for array in arrays])
        require(all(result.shape in ((), (1,), (size,)) for result in results), problem)
        return [np.broadcast_to(result, (size,)).reshape(shape) for result in results]

    return apply


def combiner(op: Op, index: int) -> Body:
    """The body that takes the accumulated values and then new ones, one of each for every output."""
    types = [output.type for output in op.outputs]
    return scalar_body(op, index, types * 2, types)


class Sliding:
    """A window that slides along every axis of a tensor."""

    def __init__(self, shape: Shape, sizes: Shape, strides: Shape, dilations: Shape) -> None:
        for what, values in ("window sizes", sizes), ("strides", strides), ("dilations", dilations):
            require(min(values, default=1) > 0, f"the {what} {list(values)} must be positive")
        self.sizes, self.strides, self.dilations = sizes, strides, dilations
        self.positions = tuple(  # how many times the window fits along each axis
            max((extent - (size - 1) * dilation - 1) // stride + 1, 0)
            for extent, size, stride, dilation in zip(shape, sizes, strides, dilations, strict=True)
        )

    def __call__(self, x: Array) -> Array:
        """A view with the axes of the positions, then those of the window. The window must fit somewhere."""
        shape = (*self.positions, *self.sizes)
        steps = zip(shape, self.strides + self.dilations, x.strides * 2, strict=True)
        strides = [step * stride if size > 1 else 0 for size, step, stride in steps]
        return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)

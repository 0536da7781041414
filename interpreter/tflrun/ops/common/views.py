"""What the operators that only move elements share: checks, and views in both NumPy's terms and a form's."""

from collections.abc import Sequence
from types import EllipsisType

from tflparse import ValidationError
from tflparse.dtypes import integer_range
from tflrun.forms.movement import Alias, View, Views, broadcast_strides, plain_strides
from tflrun.prepare import Kernel, Op, Operand, Shape
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import QUANTIZED

Box = Sequence[range]  # the positions taken along each axis


def replace_axis(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def per_axis(operand: Operand, count: int) -> list[int]:
    """The value of an operand that has one integer for each of `count` axes."""
    if operand.size != count:
        raise ValidationError(f"tensor {operand} must hold {count} values, not {list(operand.shape)}")
    return operand.integers()


def sizes_in(operand: Operand) -> Shape:
    """The value of an operand that gives a whole shape."""
    operand.require_rank(1)
    sizes = operand.integers()
    require(min(sizes, default=0) >= 0, f"the shape {sizes} in tensor {operand} has a negative size")
    return tuple(sizes)


def declared_shape(output: Operand) -> Shape:
    """For an output whose shape no operand or option gives."""
    require(min(output.shape, default=0) >= 0, f"tensor {output} must declare its shape")
    return output.shape


def zero_of(operand: Operand) -> int | bytes:
    """The stored value that means nothing: the zero point, if there is one."""
    if operand.type == "STRING":
        return b""
    if operand.type not in QUANTIZED or operand.quantization is None or operand.quantization.scale.size != 1:
        return 0
    zero_point = operand.zero_point
    low, high = integer_range(operand.type)
    require(
        low <= zero_point <= high, f"the zero point {zero_point} of tensor {operand} is not {operand.type}"
    )
    return zero_point


def reshaped(op: Op, x: Operand, shape: Sequence[int]) -> Kernel:
    same_type(x, op.output)
    return op.result(lambda x, _=None: x.reshape(shape), shape, form=Alias())


def transposed(op: Op, x: Operand, axes: Sequence[int]) -> Kernel:
    same_type(x, op.output)
    require(sorted(axes) == list(range(x.rank)), f"{list(axes)} is not a permutation of {x.rank} axes")
    view = permuted_view(x.shape, axes)
    return op.result(lambda x, _=None: x.transpose(axes), view.shape, form=Views(0, (view,)))


def permuted_view(shape: Shape, axes: Sequence[int]) -> View:
    strides = plain_strides(shape)
    return View(0, tuple(shape[axis] for axis in axes), tuple(strides[axis] for axis in axes))


def box_view(shape: Shape, box: Box) -> View:
    steps = list(zip(box, plain_strides(shape), strict=True))
    return View(
        sum(taken.start * stride for taken, stride in steps) if all(box) else 0,
        tuple(map(len, box)),
        tuple(taken.step * stride if len(taken) > 1 else 0 for taken, stride in steps),
    )


def box_index(box: Box) -> tuple[slice | EllipsisType, ...]:
    # A range stops at -1 to include position 0, where a slice would take that as the last position.
    slices = (slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in box)
    return (*slices, ...)


def sliced(op: Op, x: Operand, box: Box, shape: Sequence[int]) -> Kernel:
    """The elements of `x` in `box`, in a shape that may add or drop axes of size 1."""
    same_type(x, op.output)
    index = box_index(box)
    return op.result(lambda x, *_: x[index].reshape(shape), shape, form=Views(0, (box_view(x.shape, box),)))


def broadcast_view(shape: Shape, target: Shape) -> View:
    """`shape`, of the same rank as `target`, repeated along its axes of size 1."""
    return View(0, target, broadcast_strides(shape, target))


def require_axes(operand: Operand, count: int = 1) -> None:
    if operand.rank < count:
        raise ValidationError(f"tensor {operand} must have rank {count} or more, not {operand.rank}")


def require_single(*operands: Operand | None) -> None:
    for operand in operands:
        if operand is not None and operand.size != 1:
            raise ValidationError(f"tensor {operand} must hold one value, not shape {list(operand.shape)}")

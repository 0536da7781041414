"""Checks that many operators share. Messages stay plain: the engine adds the operator and its operands."""

from tflparse import ValidationError
from tflrun.prepare.operand import Operand, Shape


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValidationError(problem)


def same_type(first: Operand, *others: Operand | None) -> None:
    for other in others:
        if other is not None and other.type != first.type:
            raise ValidationError(f"tensor {other} is {other.type}, but must be {first.type} like {first}")


def normalize_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def fits(shape: Shape, wanted: Shape) -> bool:
    """Any size will do where -1 is wanted."""
    return len(shape) == len(wanted) and all(b in (a, -1) for a, b in zip(shape, wanted, strict=True))


def broadcast_shape(*shapes: Shape) -> Shape:
    # Not np.broadcast_shapes, which is slow and refuses large sizes with an error of its own.
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size != 1:
                if result[axis] not in (1, size):
                    listed = " and ".join(str(list(shape)) for shape in shapes)
                    raise ValidationError(f"shapes {listed} do not broadcast")
                result[axis] = size
    return tuple(result)

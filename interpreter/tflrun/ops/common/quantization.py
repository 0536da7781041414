"""What operators of every family ask about a tensor's scales and zero points."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tflparse import UnsupportedError, ValidationError
from tflrun.numerics import greatest, least
from tflrun.numerics.hybrid import nearest_bfloat16
from tflrun.prepare import Array, Op, Operand, Shape
from tflrun.prepare.checks import normalize_axis, require
from tflrun.prepare.target import overridable
from tflrun.prepare.types import NUMBERS, PACKED, QUANTIZED


def is_quantized(x: Operand) -> bool:
    """Narrow integers without a scale are plain numbers, and so are wider ones with one."""
    return x.type in QUANTIZED and x.quantization is not None


def quantized_differently(a: Operand, b: Operand) -> bool:
    """Whether each has a single scale, and those or the zero points differ."""
    first, second = a.quantization, b.quantization
    if first is None or second is None or first.scale.size != 1 or second.scale.size != 1:
        return False
    return bool(first.scale[0] != second.scale[0] or first.zero_point[0] != second.zero_point[0])


@overridable
def checks_scales(op: Op, x: Operand) -> bool:
    """Whether the runtime refuses the scales that its kernel would ignore."""
    return True


def same_quantization(op: Op, first: Operand, *others: Operand) -> None:
    for other in others:
        if quantized_differently(first, other) and checks_scales(op, first):
            raise ValidationError(f"tensors {first} and {other} must have the same scale and zero point")


def channel_parameters(x: Operand, shape: Shape) -> tuple[Any, Any]:
    """The scale and zero point, one or one per channel, ready to broadcast against an array of `shape`."""
    if x.quantization is None or x.quantization.scale.size == 1:
        return x.scale, x.zero_point
    scale, zero_point, axis = x.quantization
    axis = 0 if len(shape) == 1 else normalize_axis(axis, len(shape))  # vectors often keep their layer's axis
    require(shape[axis] == scale.size, f"tensor {x} has {scale.size} scales for {shape[axis]} channels")
    require(np.isfinite(scale).all(), f"tensor {x} has a scale that is not finite")
    spread = (-1,) + (1,) * (len(shape) - 1 - axis)
    return scale.reshape(spread), zero_point.reshape(spread)


def is_blockwise(x: Operand) -> bool:
    stored = x.tensor.quantization
    return stored is not None and stored.details_type == "BlockwiseQuantization"


def block_size(x: Operand, row: int) -> int:
    """How many neighbouring elements of a blockwise tensor share a scale, in its rows of this length."""
    assert x.tensor.quantization is not None
    size = x.tensor.quantization.details.get("block_size", 0)
    require(size > 0 and row % size == 0, f"the rows of {x} do not divide into blocks of {size}")
    return size


def block_tables(op: Op, x: Operand, count: int) -> tuple[Operand, Operand | None]:
    """The tensors that hold the scales and the zero points of this many blocks."""
    assert x.tensor.quantization is not None
    details = x.tensor.quantization.details
    scales, zero_index = op.tensor(details.get("scales", 0)), details.get("zero_points", 0)
    zero_points = op.tensor(zero_index) if zero_index >= 0 else None
    for table in filter(None, (scales, zero_points)):
        require(
            table.is_constant and table.size == count and table.type in (*NUMBERS, *PACKED),
            f"tensor {table} must be a constant with a number for each of the {count} blocks of {x}",
        )
    return scales, zero_points


def tabled_dequantizer(
    op: Op, x: Operand, layout: Shape, rounds_scales: bool = False
) -> Callable[..., Array]:
    """For an `x` whose scales and zero points are tensors of their own, which are read in the shape `layout`.

    The function takes stored values that broadcast against that shape, or against the given `rows` of it.
    If it `rounds_scales`, that is to bfloat16.
    """
    scales, zero_points = block_tables(op, x, math.prod(layout))

    def real(stored: Array, rows: Any = ...) -> Array:
        values = stored.astype(np.float32)
        if zero_points:
            values -= zero_points.value.reshape(layout)[rows].astype(np.float32)
        factors = scales.value.reshape(layout)[rows]
        values *= nearest_bfloat16(factors) if rounds_scales else factors.astype(np.float32)
        return values

    return real


def channel_quantization(weights: Operand, axis: int) -> tuple[Array, Array]:
    """The weights' scales and zero points: one of each, or one for each output channel along `axis`."""
    stored = weights.tensor.quantization
    if weights.quantization is None and stored is not None and stored.details_type:
        raise UnsupportedError(f"tensor {weights} has {stored.details_type}, which this layer cannot use")
    if weights.quantization is None or weights.quantization.scale.size == 1:
        return np.array([weights.scale]), np.array([weights.zero_point])
    scale, zero_point, stored_axis = weights.quantization
    channels = weights.shape[axis] if weights.rank else 1
    # Some files name the wrong axis of a filter, and LiteRT lets that pass if its size fits.
    mislabelled = weights.rank == 4 and weights.shape[stored_axis % 4] == channels
    if scale.size != channels or not (stored_axis % weights.rank == axis or mislabelled):
        raise ValidationError(
            f"tensor {weights} has {scale.size} scales along axis {stored_axis}, "
            f"but its {channels} output channels lie along axis {axis}"
        )
    if not 0 <= least(scale) <= greatest(scale) < np.inf:
        raise ValidationError(f"tensor {weights} has a negative or non-finite scale")
    if not -(1 << 16) <= least(zero_point) <= greatest(zero_point) <= 1 << 16:
        raise ValidationError(f"tensor {weights} has a zero point far outside {weights.type}")
    return scale, zero_point

"""Operators that move elements. Where no operand or option gives the output's shape, its declaration does."""

import math

import numpy as np

from tflrun.ops.common.indices import check_window, clamped_window
from tflrun.ops.common.margins import Spread
from tflrun.ops.common.views import declared_shape, require_single, reshaped, sliced, transposed
from tflrun.ops.shape.joins import concatenated
from tflrun.ops.stablehlo._shared import option_axes, option_list, other_axes
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import normalize_axis, require, same_type
from tflrun.prepare.types import ANY, COMPLEX, NUMBERS


@operator("STABLEHLO_RESHAPE", types=ANY)
def reshape(op: Op, x: Operand) -> Kernel:
    shape = declared_shape(op.output)
    require(math.prod(shape) == x.size, f"{list(x.shape)} does not fit the declared shape {list(shape)}")
    return reshaped(op, x, shape)


@operator("STABLEHLO_TRANSPOSE", types=ANY)
def transpose(op: Op, x: Operand) -> Kernel:
    return transposed(op, x, option_list(op, "permutation", x.rank))


@operator("STABLEHLO_CONCATENATE", types=ANY)
def concatenate(op: Op, first: Operand, *others: Operand) -> Kernel:
    return concatenated(op, (first, *others), op.options.dimension)


@operator("STABLEHLO_BROADCAST_IN_DIM", types=ANY)
def broadcast_in_dim(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    shape = declared_shape(op.output)
    axes = option_axes(op, "broadcast_dimensions", len(shape))
    fits = len(axes) == x.rank and all(size in (1, shape[at]) for size, at in zip(x.shape, axes, strict=True))
    require(fits, f"{list(x.shape)} does not broadcast to axes {list(axes)} of {list(shape)}")
    order, added = sorted(range(x.rank), key=axes.__getitem__), other_axes(axes, len(shape))
    return op.result(lambda x: np.broadcast_to(np.expand_dims(x.transpose(order), added), shape), shape)


@operator("STABLEHLO_IOTA")
def iota(op: Op) -> Kernel:
    op.output.require_type(*NUMBERS, *COMPLEX)
    shape = declared_shape(op.output)
    axis = normalize_axis(op.options.iota_dimension, len(shape))

    def run() -> Array:
        counts = np.arange(shape[axis]).astype(op.output.dtype)
        return np.broadcast_to(np.expand_dims(counts, other_axes([axis], len(shape))), shape)

    return op.result(run, shape, scratch_bytes=16 * shape[axis])


@operator("STABLEHLO_SLICE", types=ANY)
def slice_(op: Op, x: Operand) -> Kernel:
    starts, stops = option_list(op, "start_indices", x.rank), option_list(op, "limit_indices", x.rank)
    steps = option_list(op, "strides", x.rank, default=1)
    require(min(steps, default=1) > 0, f"the strides {list(steps)} must be positive")
    box = list(map(range, starts, stops, steps))
    inside = all(0 <= taken.start <= taken.stop <= size for taken, size in zip(box, x.shape, strict=True))
    require(inside, f"the slice from {list(starts)} to {list(stops)} reaches outside {list(x.shape)}")
    return sliced(op, x, box, [len(taken) for taken in box])


@operator("STABLEHLO_DYNAMIC_SLICE", types=ANY)
def dynamic_slice(op: Op, x: Operand, *starts: Operand) -> Kernel:
    same_type(x, op.output)
    sizes = option_list(op, "slice_sizes", x.rank)
    check_window(x, sizes, starts)
    return op.result(lambda x, *starts: x[clamped_window(x.shape, sizes, starts)], sizes)


@operator("STABLEHLO_PAD", types=ANY)
def pad(op: Op, x: Operand, value: Operand) -> Kernel:
    same_type(x, value, op.output)
    require_single(value)
    before, after, gaps = (
        option_list(op, name, x.rank, default=0)
        for name in ("edge_padding_low", "edge_padding_high", "interior_padding")
    )
    require(min(gaps, default=0) >= 0, f"interior_padding {list(gaps)} must not be negative")
    spread = Spread(x.shape, before, after, [gap + 1 for gap in gaps])
    return op.result(spread.apply, spread.shape)

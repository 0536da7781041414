"""General matrix products and convolutions. Sums are kept in the output's type."""

import math

import numpy as np

from tflrun.ops.common.margins import Spread
from tflrun.ops.common.views import require_axes
from tflrun.ops.stablehlo._shared import (
    Sliding,
    distinct_axes,
    option_list,
    other_axes,
    require_unquantized,
    sizes_at,
)
from tflrun.prepare import Array, Kernel, Op, Operand, Shape, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import COMPLEX, NUMBERS

_TYPES = (*NUMBERS, *COMPLEX, "BOOL")


def _sum_type(op: Op, left: Operand, right: Operand) -> np.dtype:
    same_type(left, right)
    require_unquantized(left, right, op.output)
    op.output.require_type(*_TYPES)
    widens = np.can_cast(left.dtype, op.output.dtype, "same_kind")
    require(widens, f"products of {left.type} cannot be summed as {op.output.type}")
    return op.output.dtype


def _cost(dtype: np.dtype, macs: int) -> dict[str, int]:
    # NumPy has fast matrix products only for floats.
    return {"macs": macs, "work": 0 if dtype.kind == "f" else macs // 2}


@operator("STABLEHLO_DOT_GENERAL", types=_TYPES, widens=True)
def dot_general(op: Op, left: Operand, right: Operand) -> Kernel:
    dtype = _sum_type(op, left, right)

    def roles(operand: Operand, side: str) -> list[Shape]:
        """Its batch, free and contracted axes."""
        batch = getattr(op.options, f"{side}_batching_dimensions") or ()
        summed = getattr(op.options, f"{side}_contracting_dimensions") or ()
        used = distinct_axes((*batch, *summed), operand.rank, f"the {side} dimensions")
        return [tuple(batch), other_axes(used, operand.rank), tuple(summed)]

    left_axes, right_axes = roles(left, "lhs"), roles(right, "rhs")
    batch, rows, depth = (sizes_at(left.shape, axes) for axes in left_axes)
    right_batch, columns, right_depth = (sizes_at(right.shape, axes) for axes in right_axes)
    require(batch == right_batch, f"the batch sizes {list(batch)} and {list(right_batch)} differ")
    require(depth == right_depth, f"the contracted sizes {list(depth)} and {list(right_depth)} differ")
    shape = (*batch, *rows, *columns)

    def matrices(x: Array, groups: list[Shape]) -> Array:
        sizes = [math.prod(sizes_at(x.shape, axes)) for axes in groups]
        return x.transpose(sum(groups, ())).reshape(sizes).astype(dtype, copy=False)

    def run(left: Array, right: Array) -> Array:
        if not left.size or not right.size:
            return np.zeros(shape, dtype)
        return (matrices(left, left_axes) @ matrices(right, right_axes).mT).reshape(shape)

    return op.result(run, shape, **_cost(dtype, math.prod(shape) * math.prod(depth)))


@operator("STABLEHLO_CONVOLUTION", types=_TYPES, widens=True)
def convolution(op: Op, x: Operand, kernel: Operand) -> Kernel:
    dtype = _sum_type(op, x, kernel)
    kernel.require_rank(x.rank)
    require_axes(x, 2)
    spatial = x.rank - 2

    def layout(owner: str, first: str, last: str) -> Shape:
        middle = option_list(op, f"{owner}_spatial_dimensions", spatial)
        outer, inner = (getattr(op.options, f"{owner}_{name}_dimension") for name in (first, last))
        return distinct_axes((outer, *middle, inner), x.rank, f"the {owner} dimensions")

    x_axes, output_axes = layout("input", "batch", "feature"), layout("output", "batch", "feature")
    kernel_axes = layout("kernel", "output_feature", "input_feature")
    batch, *space, features = sizes_at(x.shape, x_axes)
    filters, *window, depth = sizes_at(kernel.shape, kernel_axes)
    # The schema's default, 0, stands for no grouping.
    feature_groups, batch_groups = op.options.feature_group_count or 1, op.options.batch_group_count or 1
    groups = feature_groups * batch_groups
    require(min(feature_groups, batch_groups) == 1, "groups may be of features or of the batch, but not both")
    require(
        features == depth * feature_groups, f"{features} features are not {feature_groups} groups of {depth}"
    )
    whole = batch % batch_groups == filters % groups == 0
    require(whole, f"a batch of {batch} and {filters} filters do not split into {groups} groups")

    padding = option_list(op, "padding", 2 * spatial, default=0)
    steps, strides, dilations = (
        (1, *option_list(op, name, spatial, default=1), 1)
        for name in ("lhs_dilation", "window_strides", "rhs_dilation")
    )
    spread = Spread((batch, *space, features), (0, *padding[::2], 0), (0, *padding[1::2], 0), steps)
    sliding = Sliding(spread.shape, (1, *window, 1), strides, dilations)
    reversals = option_list(op, "window_reversal", spatial, default=False)
    flipped = tuple(axis for axis, reverse in enumerate(reversals, 1) if reverse)
    ordered = (batch // batch_groups, *sliding.positions[1:-1], filters)
    to_output = [output_axes.index(axis) for axis in range(x.rank)]
    shape = sizes_at(ordered, to_output)
    rows, taps = math.prod(ordered[:-1]), math.prod(window)

    def run(x: Array, kernel: Array) -> Array:
        if 0 in shape or not depth:
            return np.zeros(shape, dtype)
        windows = sliding(spread.apply(x.transpose(x_axes).astype(dtype, copy=False), np.zeros((), dtype)))
        patches = windows.reshape(batch_groups, rows, feature_groups, depth * taps).swapaxes(1, 2)
        weights = np.moveaxis(np.flip(kernel.transpose(kernel_axes), flipped), -1, 1).astype(dtype)
        sums = patches.reshape(groups, rows, -1) @ weights.reshape(groups, filters // groups, -1).mT
        return sums.swapaxes(0, 1).reshape(ordered).transpose(to_output)

    held = math.prod(spread.shape) + rows * groups * depth * taps
    cost = _cost(dtype, rows * filters * depth * taps)
    return op.result(
        run, shape, macs=cost["macs"], work=cost["work"] + held, scratch_bytes=held * dtype.itemsize
    )

"""Reductions over axes or windows, and sorting, each by a function that the model supplies."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tflparse import ValidationError
from tflrun.ops.common.margins import Spread
from tflrun.ops.common.views import per_axis, require_single
from tflrun.ops.stablehlo._shared import (
    CALL_WORK,
    Body,
    Sliding,
    check_variadic,
    combiner,
    option_axes,
    option_list,
    other_axes,
    scalar_body,
    sizes_at,
)
from tflrun.prepare import Array, Kernel, Op, Operand, Shape, operator
from tflrun.prepare.checks import normalize_axis, same_type
from tflrun.prepare.types import ANY, COMPLEX, NUMBERS

_REDUCIBLE = (*NUMBERS, *COMPLEX, "BOOL")
_FUNCTIONS: dict[str, np.ufunc] = {
    "ADD": np.add,
    "MUL": np.multiply,
    "MINIMUM": np.minimum,
    "MAXIMUM": np.maximum,
    "ALL": np.logical_and,
    "ANY": np.logical_or,
}


@operator("REDUCE_WINDOW", types=(*NUMBERS, "BOOL"), widens=True)
def reduce_window(
    op: Op, x: Operand, initial: Operand, sizes: Operand, strides: Operand, dilations: Operand
) -> Kernel:
    same_type(x, initial, op.output)
    require_single(initial)
    function = _FUNCTIONS.get(op.options.reduce_function)
    if function is None:
        raise ValidationError(f"reduce_function must be one of {', '.join(_FUNCTIONS)}")
    sliding = Sliding(x.shape, *(tuple(per_axis(operand, x.rank)) for operand in (sizes, strides, dilations)))

    def combine(a: Array, b: Array) -> list[Array]:
        return [np.asarray(function(a, b), x.dtype)]

    return _reduction(op, combine, lambda x, _: sliding(x), sliding.positions, sliding.sizes)


@operator("STABLEHLO_REDUCE_WINDOW", types=_REDUCIBLE, outputs=None)
def reduce_window_by_body(op: Op, x: Operand, *others: Operand) -> Kernel:
    combine = _checked_body(op, (x, *others))
    padding = option_list(op, "padding", 2 * x.rank, default=0)
    steps, strides, dilations = (
        option_list(op, name, x.rank, default=1)
        for name in ("base_dilations", "window_strides", "window_dilations")
    )
    spread = Spread(x.shape, padding[::2], padding[1::2], steps)
    sliding = Sliding(spread.shape, option_list(op, "window_dimensions", x.rank), strides, dilations)

    def view(x: Array, initial: Array) -> Array:
        return sliding(spread.apply(x, initial))

    return _reduction(op, combine, view, sliding.positions, sliding.sizes, held=math.prod(spread.shape))


@operator("STABLEHLO_REDUCE", types=_REDUCIBLE, outputs=None)
def reduce(op: Op, x: Operand, *others: Operand) -> Kernel:
    combine = _checked_body(op, (x, *others))
    axes = sorted(option_axes(op, "dimensions", x.rank))
    kept = other_axes(axes, x.rank)
    shape, window = sizes_at(x.shape, kept), sizes_at(x.shape, axes)
    return _reduction(op, combine, lambda x, _: x.transpose(*kept, *axes), shape, window)


def _checked_body(op: Op, operands: Sequence[Operand]) -> Body:
    check_variadic(op, operands, groups=2)
    require_single(operands[-1])
    for output in op.outputs:
        output.require_type(*_REDUCIBLE)
    return combiner(op, op.options.body_subgraph_index)


def _reduction(
    op: Op, combine: Body, view: Callable[[Array, Array], Array], shape: Shape, window: Shape, held: int = 0
) -> Kernel:
    """The operands are the inputs, then their initial values. `view` gives an input as `shape + window`."""
    count, size, taps = len(op.outputs), math.prod(shape), math.prod(window)
    # In order, as LiteRT adds floats, unless that would be many calls on few elements.
    in_order = taps <= 64 or size >= 256

    def run(*arrays: Array) -> Sequence[Array]:
        initials = arrays[count : 2 * count]
        totals: Sequence[Array] = [np.broadcast_to(initial.reshape(()), shape) for initial in initials]
        if not size or not taps:
            return totals
        windows = list(map(view, arrays, initials))
        if not in_order:
            rows = _pairwise(combine, [values.reshape(size, taps) for values in windows])
            return combine(*totals, *(row.reshape(shape) for row in rows))
        for tap in np.ndindex(window):
            totals = combine(*totals, *(values[(..., *tap)] for values in windows))
        return totals

    work = count * (size * taps + held) + CALL_WORK * (taps if in_order and size else 0)
    itemsizes = sum(output.dtype.itemsize for output in op.outputs)
    scratch_bytes = itemsizes * (held + (0 if in_order else 3 * size * taps))
    return op.results(run, [shape] * count, work=work, scratch_bytes=scratch_bytes)


def _pairwise(combine: Body, rows: Sequence[Array]) -> Sequence[Array]:
    """Combine neighbours until each row has one element."""
    while (length := rows[0].shape[1]) > 1:
        paired = length - length % 2
        halves = combine(*(row[:, :paired:2] for row in rows), *(row[:, 1::2] for row in rows))
        rows = [np.hstack([half, row[:, paired:]]) for half, row in zip(halves, rows, strict=True)]
    return rows


@operator("STABLEHLO_SORT", types=ANY, outputs=None)
def sort(op: Op, x: Operand, *others: Operand) -> Kernel:
    operands = (x, *others)
    check_variadic(op, operands)
    axis = normalize_axis(op.options.dimension, x.rank)
    takes = [operand.type for operand in operands for _ in range(2)]
    precedes = scalar_body(op, op.options.comparator_subgraph_index, takes, ["BOOL"])
    length = x.shape[axis]

    def run(*arrays: Array) -> Sequence[Array]:
        if not x.size:
            return arrays
        lines = [array.swapaxes(axis, -1) for array in arrays]
        flat = [line.ravel() for line in lines]
        order = np.arange(x.size).reshape(-1, length)
        for low, high in _sorting_network(length):
            # Asking whether the later element must come first keeps ties in their original order.
            earlier, later = np.sort([order[:, low], order[:, high]], axis=0)
            (swap,) = precedes(*(values[at] for values in flat for at in (later, earlier)))
            order[:, low], order[:, high] = np.where(swap, later, earlier), np.where(swap, earlier, later)
        return [values[order].reshape(lines[0].shape).swapaxes(axis, -1) for values in flat]

    stages = length.bit_length() ** 2 // 2 + 1
    work = stages * (CALL_WORK + 3 * x.size * len(operands))
    return op.results(run, [x.shape] * len(operands), work=work, scratch_bytes=48 * x.size)


def _sorting_network(length: int) -> Iterator[tuple[Array, Array]]:
    """The stages of a bitonic sort, as the positions that each compares. It suits any length."""
    positions = np.arange(length)
    for level in range((length - 1).bit_length()):
        for mask in ((2 << level) - 1, *(1 << bit for bit in reversed(range(level)))):
            partners = positions ^ mask
            compared = (positions < partners) & (partners < length)
            yield positions[compared], partners[compared]

"""Operators that take parts of a tensor."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from tflrun.forms.movement import Views
from tflrun.ops.common.quantization import same_quantization
from tflrun.ops.common.views import box_index, box_view, per_axis, replace_axis, sliced
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import normalize_axis, require, same_type
from tflrun.prepare.types import ANY


@operator("SLICE", types=ANY)
def slice_(op: Op, x: Operand, begin: Operand, size: Operand) -> Kernel:
    starts, sizes = per_axis(begin, x.rank), per_axis(size, x.rank)
    box = []
    for start, count, extent in zip(starts, sizes, x.shape, strict=True):
        stop = extent if count == -1 else start + count
        require(
            0 <= start <= stop <= extent, f"begin {starts} and size {sizes} reach outside {list(x.shape)}"
        )
        box.append(range(start, stop))
    return sliced(op, x, box, [len(taken) for taken in box])


@operator("STRIDED_SLICE", types=ANY)
def strided_slice(op: Op, x: Operand, begin: Operand, end: Operand, strides: Operand) -> Kernel:
    begin.require_rank(1)
    require(begin.size < 32, f"tensor {begin} has {begin.size} entries, and the masks only 31 bits")
    starts, stops, steps = (per_axis(operand, begin.size) for operand in (begin, end, strides))
    options = op.options
    entries = range(begin.size)
    ellipses = [entry for entry in entries if options.ellipsis_mask >> entry & 1]
    require(len(ellipses) <= 1, "ellipsis_mask may have only one bit set")
    indexed = sum(not (options.ellipsis_mask | options.new_axis_mask) >> entry & 1 for entry in entries)

    box: list[range] = []
    shape: list[int] = []
    for entry, start, stop, step in zip(entries, starts, stops, steps, strict=True):
        if entry in ellipses:
            skipped = x.shape[len(box) : len(box) + max(x.rank - indexed, 0)]
            box += map(range, skipped)
            shape += skipped
        elif options.new_axis_mask >> entry & 1:
            shape.append(1)
        elif len(box) < x.rank:  # LiteRT ignores entries past the last axis
            require(step, f"the strides {steps} must not be 0")
            positions = range(x.shape[len(box)])
            first = positions[None if options.begin_mask >> entry & 1 else start :: step].start
            if options.shrink_axis_mask >> entry & 1:
                require(first in positions, f"index {start} is outside axis {len(box)} of {list(x.shape)}")
                box.append(range(first, first + 1))
                continue
            stop += first if options.offset else 0
            last = positions[: None if options.end_mask >> entry & 1 else stop : step].stop
            box.append(range(first, last, step))
            shape.append(len(box[-1]))
    rest = x.shape[len(box) :]
    return sliced(op, x, [*box, *map(range, rest)], [*shape, *rest])


@operator("SPLIT", types=ANY, typed=1, outputs=None)
def split(op: Op, axis: Operand, x: Operand) -> Kernel:
    count = _output_count(op, op.options.num_splits)
    at = normalize_axis(axis.integer(), x.rank)
    require(x.shape[at] % count == 0, f"axis {at} of {list(x.shape)} does not split into {count} equal parts")
    return _parts(op, x, at, [x.shape[at] // count] * count, position=1)


@operator("SPLIT_V", types=ANY, outputs=None)
def split_v(op: Op, x: Operand, size_splits: Operand, axis: Operand) -> Kernel:
    sizes = per_axis(size_splits, _output_count(op, op.options.num_splits))
    at = normalize_axis(axis.integer(), x.rank)
    problem = f"the sizes {sizes} do not add up to axis {at} of {list(x.shape)}"
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = x.shape[at] - sum(sizes) - 1
    require(min(sizes) >= 0 and sum(sizes) == x.shape[at], problem)
    return _parts(op, x, at, sizes)


@operator("UNPACK", types=ANY, outputs=None)
def unpack(op: Op, x: Operand) -> Kernel:
    at = normalize_axis(op.options.axis, x.rank)
    count = _output_count(op, op.options.num or len(op.outputs))
    require(x.shape[at] == count, f"axis {at} of {list(x.shape)} does not unpack into {count} outputs")
    same_quantization(op, x, *op.outputs)
    return _parts(op, x, at, [1] * count, keep_axis=False)


def _output_count(op: Op, stated: int) -> int:
    require(
        0 < stated == len(op.outputs), f"the options ask for {stated} parts, for {len(op.outputs)} outputs"
    )
    return stated


def _parts(
    op: Op, x: Operand, axis: int, sizes: Sequence[int], position: int = 0, keep_axis: bool = True
) -> Kernel:
    same_type(x, *op.outputs)
    whole = [range(size) for size in x.shape]
    bounds = pairwise(accumulate(sizes, initial=0))
    boxes = [[*whole[:axis], range(*bound), *whole[axis + 1 :]] for bound in bounds]
    shapes = [replace_axis(x.shape, axis, *[size][:keep_axis]) for size in sizes]
    parts = list(zip(map(box_index, boxes), shapes, strict=True))

    def run(*arrays: Array) -> list[Array]:
        return [arrays[position][index].reshape(shape) for index, shape in parts]

    return op.results(run, shapes, form=Views(position, tuple(box_view(x.shape, box) for box in boxes)))

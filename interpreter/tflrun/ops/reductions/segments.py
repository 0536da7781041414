"""Reductions over the rows that share an id."""

import numpy as np

from tflrun.ops.common.indices import checked_indices
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import INDICES, NUMBERS

# fmax and fmin pass over NaN, as LiteRT does.
_REDUCTIONS: dict[str, np.ufunc] = {
    "UNSORTED_SEGMENT_SUM": np.add,
    "UNSORTED_SEGMENT_PROD": np.multiply,
    "UNSORTED_SEGMENT_MAX": np.fmax,
    "UNSORTED_SEGMENT_MIN": np.fmin,
}


@operator("SEGMENT_SUM", types=NUMBERS, widens=True)
def segment_sum(op: Op, x: Operand, ids: Operand) -> Kernel:
    ids.require_rank(1)
    _check(op, x, ids)
    values = ids.value
    ordered = values[:1].min(initial=0) >= 0 and (values[1:] >= values[:-1]).all()
    require(ordered, f"the segment ids in tensor {ids} must be in ascending order, and not negative")
    return _segments(op, x, ids, int(values[-1]) + 1 if ids.size else 0, np.add)


@operator(*_REDUCTIONS, types=NUMBERS, widens=True)
def unsorted_segments(op: Op, x: Operand, ids: Operand, num_segments: Operand) -> Kernel:
    _check(op, x, ids)
    count = num_segments.integer()
    require(count >= 0, f"num_segments {count} must not be negative")
    return _segments(op, x, ids, count, _REDUCTIONS[op.name])


def _check(op: Op, x: Operand, ids: Operand) -> None:
    same_type(x, op.output)
    ids.require_type(*INDICES)
    ids.require_shape(*x.shape[: ids.rank])


def _segments(op: Op, x: Operand, ids: Operand, count: int, reduction: np.ufunc) -> Kernel:
    shape = (count, *x.shape[ids.rank :])
    limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    start = limits.min if reduction is np.fmax else limits.max if reduction is np.fmin else reduction.identity

    def run(x: Array, ids: Array, *_: Array) -> Array:
        result = np.full(shape, start, x.dtype)
        kept = ids >= 0  # a negative id drops its row
        reduction.at(result, checked_indices(ids[kept], count, "segment id"), x[kept])
        return result

    return op.result(run, shape, work=4 * x.size)

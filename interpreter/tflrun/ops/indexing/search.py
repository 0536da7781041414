"""Operators that find where values are."""

from itertools import pairwise

import numpy as np

from tflrun.forms.pointwise import TopK
from tflrun.ops.common.indices import sort_work
from tflrun.ops.common.views import require_axes
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import COMPLEX, INDICES, NUMBERS

_SORTED_WHOLE = 1024  # elements


@operator("WHERE", types=(*NUMBERS, *COMPLEX, "BOOL"), widens=True)
def where(op: Op, condition: Operand) -> Kernel:
    op.output.require_type(*INDICES)

    def run(condition: Array) -> Array:
        indices = int(np.count_nonzero(condition)) * condition.ndim
        op.runtime.spend(work=indices, bytes=16 * indices)
        return np.argwhere(condition).astype(op.output.dtype, copy=False)

    return op.result(run, None)


@operator("UNIQUE", types=(*NUMBERS, "BOOL", "STRING"), outputs=2, widens=True)
def unique(op: Op, x: Operand) -> Kernel:
    values, indices = op.outputs
    x.require_rank(1)
    same_type(x, values)
    indices.require_type(*INDICES)

    def run(x: Array) -> tuple[Array, Array]:
        _, firsts, groups = np.unique(x, return_index=True, return_inverse=True, equal_nan=False)
        order = firsts.argsort()  # values come in the order of their first appearance
        return x[firsts[order]], order.argsort().astype(indices.dtype)[groups]

    return op.results(run, [None, x.shape], work=3 * sort_work(x.size, x.size), scratch_bytes=48 * x.size)


@operator("TOPK_V2", types=NUMBERS, outputs=2, widens=True)
def top_k(op: Op, x: Operand, k: Operand) -> Kernel:
    values, indices = op.outputs
    same_type(x, values)
    indices.require_type("INT16", *INDICES)
    require_axes(x)
    length, count = x.shape[-1], max(k.integer(), 0)
    require(count <= length, f"k is {count}, but the last axis has only {length} elements")
    require(length <= np.iinfo(indices.dtype).max, f"{indices.type} cannot index {length:,} elements")
    # Both turn the order round without overflow, and leave NaN last, as in LiteRT.
    reverse = np.negative if x.dtype.kind == "f" else np.invert

    def run(x: Array, _: Array) -> tuple[Array, Array]:
        order = _least(reverse(x), count)
        return np.take_along_axis(x, order, -1), order.astype(indices.dtype)

    shape = (*x.shape[:-1], count)
    return op.results(
        run, [shape, shape], form=TopK(), work=sort_work(x.size, length), scratch_bytes=16 * x.size
    )


def _least(x: Array, count: int) -> Array:
    """The first `count` positions of a stable sort along the last axis. Few of many need no full sort."""
    length = x.shape[-1]
    if x.size < _SORTED_WHOLE or not 0 < 4 * count <= length:
        return x.argsort(kind="stable")[..., :count]
    rows = x.reshape(-1, length)
    bounds = np.partition(rows, count - 1)[:, count - 1 : count]
    candidates = np.flatnonzero(~(rows > bounds))  # with the ties of the last one, and NaN
    row = candidates // length
    ranked = (candidates - row * length)[np.lexsort((rows.take(candidates), row))]
    firsts = row.searchsorted(np.arange(len(rows)))
    return ranked[firsts[:, None] + np.arange(count)].reshape(*x.shape[:-1], count)


@operator("BUCKETIZE", types=NUMBERS, widens=True)
def bucketize(op: Op, x: Operand) -> Kernel:
    op.output.require_type("INT32")
    stated = op.options.boundaries or ()
    require(all(low <= high for low, high in pairwise(stated)), "the boundaries must be in ascending order")
    # C compares even an int64 with a float as floats.
    boundaries = np.array(stated, np.float32).astype(np.float64 if x.type == "FLOAT64" else np.float32)
    return op.result(
        lambda x: boundaries.searchsorted(x.astype(boundaries.dtype, copy=False), "right").astype(np.int32),
        x.shape,
        work=sort_work(x.size, len(stated)),
    )

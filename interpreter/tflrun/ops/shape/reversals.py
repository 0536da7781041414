"""Reversing the order of elements."""

import numpy as np

from tflrun.ops.common.indices import checked_indices
from tflrun.ops.common.views import sliced
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import normalize_axis, require, same_type
from tflrun.prepare.types import ANY, INTEGERS


@operator("REVERSE_V2", types=ANY)
def reverse(op: Op, x: Operand, axis: Operand) -> Kernel:
    axes = [normalize_axis(value, x.rank) for value in axis.integers()]
    require(len(set(axes)) == len(axes), f"tensor {axis} names an axis twice")
    box = [range(size)[:: -1 if at in axes else 1] for at, size in enumerate(x.shape)]
    return sliced(op, x, box, x.shape)


@operator("REVERSE_SEQUENCE", types=ANY)
def reverse_sequence(op: Op, x: Operand, lengths: Operand) -> Kernel:
    same_type(x, op.output)
    time, batch = normalize_axis(op.options.seq_dim, x.rank), normalize_axis(op.options.batch_dim, x.rank)
    require(time != batch, f"seq_dim and batch_dim are both axis {time}")
    lengths.require_type(*INTEGERS)
    lengths.require_shape(x.shape[batch])
    steps = x.shape[time]

    def run(x: Array, lengths: Array) -> Array:
        ends = checked_indices(lengths, steps + 1, "sequence length")[:, None]
        if not x.size:
            return x
        positions = np.arange(steps)
        sources = np.where(positions < ends, ends - 1 - positions, positions)
        sequences = np.moveaxis(x, (batch, time), (0, 1))
        return np.moveaxis(sequences[np.arange(len(ends))[:, None], sources], (0, 1), (batch, time))

    return op.result(run, x.shape, scratch_bytes=24 * x.size)

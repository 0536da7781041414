"""Circle's rotary position encoding."""

from __future__ import annotations

import numpy as np

from tflrun.ops.pointwise._quantized import through_floats
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import broadcast_shape, require, same_type
from tflrun.prepare.types import FLOATS, QUANTIZED


@operator("ROPE", types=(*FLOATS, *QUANTIZED), widens=True)
def rope(op: Op, x: Operand, sin: Operand, cos: Operand) -> Kernel:
    same_type(x, sin, cos, op.output)
    x.require_rank(4)
    depth = x.shape[-1]
    require(depth % 2 == 0, f"the last size, {depth}, must be even")
    for table in (sin, cos):
        fits = table.shape[-1:] == (depth,) and broadcast_shape(x.shape, table.shape) == x.shape
        require(fits, f"the table {table} of shape {list(table.shape)} does not suit {list(x.shape)}")
    # Each element turns together with a partner: in the other half of the row, or next to it.
    in_halves = op.options.mode == "GPT_NEOX"
    first, second = np.s_[: depth // 2, depth // 2 :] if in_halves else np.s_[::2, 1::2]

    def run(x: Array, sin: Array, cos: Array) -> Array:
        result = x * cos
        result[..., first] -= x[..., second] * sin[..., first]
        result[..., second] += x[..., first] * sin[..., second]
        return result

    return through_floats(op, run, x.shape, x, sin, cos)

"""The position of the greatest or least element along an axis."""

import numpy as np

from tflrun.forms.pointwise import ArgExtreme
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import normalize_axis, require
from tflrun.prepare.types import BYTES, INDICES, NUMBERS


@operator("ARG_MAX", "ARG_MIN", types=(*NUMBERS, "BOOL"), widens=True)
def arg_extreme(op: Op, x: Operand, axis: Operand) -> Kernel:
    op.output.require_type(*INDICES)
    along, dtype, is_max = normalize_axis(axis.integer(), x.rank), op.output.dtype, op.name == "ARG_MAX"
    shape = x.shape[:along] + x.shape[along + 1 :]
    require(x.shape[along] or 0 in shape, f"axis {along} is empty, so it has no extreme")
    if x.size == 0:
        return op.result(lambda *_: np.zeros(shape, dtype), shape)
    position, extreme = (np.argmax, np.fmax) if is_max else (np.argmin, np.fmin)

    def run(x: Array, _: Array) -> Array:
        if x.dtype.kind == "f" and np.isnan(x).any():  # NumPy would pick a NaN; LiteRT passes over it
            return np.argmax(x == extreme.reduce(x, along, keepdims=True), along).astype(dtype)
        return position(x, along).astype(dtype)

    form = ArgExtreme("max" if is_max else "min", along) if x.type in ("FLOAT32", *BYTES, "INT16") else None
    return op.result(run, shape, form=form)

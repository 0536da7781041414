"""Changes of type. None of them looks at a tensor's scale."""

import numpy as np

from tflparse.dtypes import integer_range
from tflrun.forms.pointwise import Cast
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require
from tflrun.prepare.types import COMPLEX, FLOAT8, HALVES, INTEGERS, NUMBERS, PACKED

_CASTABLE = (*NUMBERS, *COMPLEX, *PACKED, *FLOAT8, "BOOL")
_WHOLE_BYTES = (*NUMBERS, *COMPLEX, *FLOAT8, "BOOL")


@operator("CAST", types=_CASTABLE)
def cast(op: Op, x: Operand) -> Kernel:
    op.output.require_type(*_CASTABLE)
    source, target, dtype = x.type, op.output.type, op.output.dtype

    def run(x: Array) -> Array:
        if source in COMPLEX and target not in COMPLEX:
            x = x.real
        if source in (*HALVES, *FLOAT8) or target in (*HALVES, *FLOAT8):
            x = x.astype(np.float32)  # LiteRT's way, so a wider number is rounded twice
        if target in PACKED or (target in INTEGERS and x.dtype.kind == "f"):
            return _saturated(x if x.dtype.kind == "f" else x.astype(np.float64), target, dtype)
        return x.astype(dtype, copy=False)

    return op.result(run, x.shape, form=Cast())


def _saturated(x: Array, type: str, dtype: np.dtype) -> Array:
    """Floats truncated towards zero. As in LiteRT, NaN counts as too large."""
    low, high = integer_range(type)
    fits = x < float(high + 1)  # `high` itself may not be a float
    return np.where(fits, np.maximum(x, float(low)).astype(dtype), dtype.type(high))


@operator("BITCAST", types=_WHOLE_BYTES)
def bitcast(op: Op, x: Operand) -> Kernel:
    op.output.require_type(*_WHOLE_BYTES)
    dtype, shape = op.output.dtype, x.shape
    if x.dtype.itemsize > dtype.itemsize:
        shape += (x.dtype.itemsize // dtype.itemsize,)
    elif x.dtype.itemsize < dtype.itemsize:
        parts = dtype.itemsize // x.dtype.itemsize
        require(shape[-1:] == (parts,), f"the last size must be {parts} to make {op.output.type} of {x.type}")
        shape = shape[:-1]
    if op.output.type == "BOOL":  # kernels count on a truth value being 0 or 1
        return op.result(lambda x: (x.ravel().view(np.uint8) != 0).reshape(shape), shape)
    return op.result(lambda x: x.ravel().view(dtype).reshape(shape), shape)

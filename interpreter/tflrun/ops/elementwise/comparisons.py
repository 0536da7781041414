"""Comparisons of two operands that broadcast."""

import numpy as np

from tflrun.forms.pointwise import Compare
from tflrun.numerics.fixed_point import rescale
from tflrun.ops.common.quantization import is_quantized
from tflrun.ops.common.quantized_kernels import paired
from tflrun.prepare import Kernel, Op, Operand, operator
from tflrun.prepare.checks import broadcast_shape, same_type
from tflrun.prepare.types import COMPLEX, NUMBERS

_EQUALITIES = {"EQUAL": np.equal, "NOT_EQUAL": np.not_equal}
_ORDERINGS = {
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
}


@operator(*_EQUALITIES, types=(*NUMBERS, *COMPLEX, "BOOL", "STRING"), widens=True)
@operator(*_ORDERINGS, types=(*NUMBERS, "BOOL"), widens=True)
def comparison(op: Op, a: Operand, b: Operand) -> Kernel:
    same_type(a, b)
    op.output.require_type("BOOL")
    compare, shape = (_EQUALITIES | _ORDERINGS)[op.name], broadcast_shape(a.shape, b.shape)
    ignores_scales = a.type == "INT16" and op.name in _ORDERINGS  # as LiteRT does
    if ignores_scales or not (is_quantized(a) and is_quantized(b)):
        return op.result(compare, shape, form=Compare(op.name))
    # LiteRT compares the real values in steps of 1/256, so closer ones than that may be equal.
    a_scale, b_scale = a.scale, b.scale
    if max(a_scale, b_scale) >= 1:  # where its result is undefined
        return paired(op, a, b, shape, lambda a, b: compare(a * float(a_scale), b * float(b_scale)))
    return paired(op, a, b, shape, lambda a, b: compare(rescale(a << 8, a_scale), rescale(b << 8, b_scale)))

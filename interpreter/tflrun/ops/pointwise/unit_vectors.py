"""L2_NORMALIZATION, over the last axis."""

from __future__ import annotations

import numpy as np

from tflrun.forms.pointwise import L2Normalize
from tflrun.numerics.affine import to_integers
from tflrun.numerics.fixed_point import INT32_MAX, multiply
from tflrun.numerics.transcendental import inverse_sqrt_multiplier
from tflrun.ops.pointwise._quantized import (
    require_quantization,
    through_floats,
    wide_cost,
)
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import BYTES, FLOATS, QUANTIZED

_EPSILON = 1e-6


@operator("L2_NORMALIZATION", types=(*FLOATS, *QUANTIZED), widens=True)
def l2_normalization(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    require(x.rank >= 1, "a scalar has no axis to normalise")
    activation = op.options.fused_activation_function
    require(activation == "NONE", f"it takes no fused activation, but has {activation}")
    if x.type == "FLOAT32":
        return op.result(_unit_vectors, x.shape, form=L2Normalize(_EPSILON))
    if x.type not in BYTES:
        return through_floats(op, _unit_vectors, x.shape, x)
    type, x_zero, zero_point = x.type, x.zero_point, 128 if x.type == "UINT8" else 0
    require_quantization(op.output, 1 / 128, zero_point)

    def run(x: Array) -> Array:
        steps = np.subtract(x, x_zero, dtype=np.int64)
        multiplier, shift = inverse_sqrt_multiplier(np.minimum(np.vecdot(steps, steps)[..., None], INT32_MAX))
        # The factor 128 goes into the value for uint8 and into the shift for int8: they round apart.
        scaled = (
            multiply(steps << 7, multiplier, shift)
            if type == "UINT8"
            else multiply(steps, multiplier, shift + 7)
        )
        return to_integers(scaled + zero_point, type)

    return op.result(run, x.shape, **wide_cost(x.size))


def _unit_vectors(x: Array) -> Array:
    return x / np.maximum(np.sqrt(np.vecdot(x, x)[..., None]), _EPSILON)

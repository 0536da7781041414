"""The probe that TensorFlow's quantisation debugger puts after each layer."""

import numpy as np

from tflparse import ExecutionError
from tflrun.ops.common.custom_options import flag_option, real_option
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import QUANTIZED

_LEAST_ENFORCED_TOLERANCE = 0.1


@operator("CUSTOM:NumericVerify", types=(*QUANTIZED, "FLOAT16"))
def numeric_verify(op: Op, x: Operand, reference: Operand) -> Kernel:
    """The dequantised input less the reference. The tolerance is in quantisation steps."""
    reference.require_type("FLOAT32")
    same_type(reference, op.output)
    require(x.size == reference.size, f"shapes {list(x.shape)} and {list(reference.shape)} differ in size")
    quantized = x.type in QUANTIZED
    scale, zero_point = (x.scale, x.zero_point) if quantized else (np.float32(1), 0)
    tolerance = np.float32(real_option(op, "tolerance", 0))
    enforced = quantized and flag_option(op, "log_if_failed") and tolerance >= _LEAST_ENFORCED_TOLERANCE

    def run(x: Array, reference: Array) -> Array:
        error = (x.astype(np.float32) - zero_point) * scale - reference.reshape(x.shape)
        if enforced and (abs(error) > tolerance * scale).any():
            worst = np.nanargmax(abs(error))
            raise ExecutionError(
                f"element {worst} is {abs(error.flat[worst]) / scale:.3g} steps from its reference value "
                f"{reference.flat[worst]:.6g}; the tolerance is {tolerance:.3g}"
            )
        return error

    return op.result(run, x.shape)

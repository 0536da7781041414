"""Which kernel each target's runtime picks for an integer layer, and so how the layer rounds."""

from __future__ import annotations

from tflparse import UnsupportedError
from tflparse.dtypes import PACKED_BITS
from tflrun.numerics import targets
from tflrun.ops.common.delegation import are_declared_images, are_stored, is_delegated
from tflrun.prepare import Op, Operand


def layer_rounding(op: Op, x: Operand, weights: Operand, bias: Operand | None) -> str:
    """A key of ROUNDINGS."""
    target, is_dense = op.runtime.target, op.name == "FULLY_CONNECTED"
    # These have one kernel for all targets.
    if is_dense and weights.type == "INT16":
        return "narrow"
    if is_dense and (op.options.weights_format != "DEFAULT" or weights.tensor.sparsity):
        return "twice"

    if target == "xnnpack" and not _xnnpack_takes(op, x, weights, bias):
        target = "optimized"
    if target == "optimized" and op.name == "CONV_2D" and x.shape[3] != weights.shape[3]:
        target = "reference"  # groups have no optimised kernel
    if target == "micro" and (op.name, x.type, bias and bias.type) == ("TRANSPOSE_CONV", "INT16", "INT32"):
        raise UnsupportedError(
            "TFLite Micro misreads the int32 bias of an int16 input; choose another target"
        )
    wide = x.type == "INT16" and _has_64_bit_sums(op, bias)
    rounding = targets.arithmetic(target, op.name, "WIDE" if wide else x.type)
    if rounding != targets.SAME:
        return rounding
    if is_dense:
        return "float64"
    return "narrow" if wide else "twice"


def _has_64_bit_sums(op: Op, bias: Operand | None) -> bool:
    if bias is not None:
        return bias.type != "INT32"
    declared = getattr(op.options, "quantized_bias_type", None)
    if op.name == "FULLY_CONNECTED" and op.runtime.target != "micro":
        return declared == "INT64"
    return declared != "INT32"


def _xnnpack_takes(op: Op, x: Operand, weights: Operand, bias: Operand | None) -> bool:
    """Whether LiteRT hands the layer to XNNPACK."""
    stored = weights.quantization
    assert stored is not None
    if x.type != op.output.type or (stored.axis if weights.type == "UINT8" else stored.zero_point.any()):
        return False
    if not is_delegated(op, x):
        return False
    if op.name == "BATCH_MATMUL":
        return x.type == weights.type and min(len(x.tensor.shape), len(weights.tensor.shape)) >= 2
    if not are_stored(op, *(op.tensor(index) for index in op.operator.inputs if index not in (-1, x.index))):
        return False
    if op.name != "FULLY_CONNECTED" and not are_declared_images(x, op.output):
        return False
    if op.name == "FULLY_CONNECTED" and x.type == "INT8" and weights.type in ("INT4", "INT2"):
        return weights.shape[1] * PACKED_BITS[weights.type] % 8 == 0
    if x.type != weights.type:
        return False
    if op.name == "TRANSPOSE_CONV":
        has_gaps = weights.shape[1] < op.options.stride_h or weights.shape[2] < op.options.stride_w
        return not (has_gaps and op.options.padding == "SAME")
    return bias is not None or op.name == "FULLY_CONNECTED"

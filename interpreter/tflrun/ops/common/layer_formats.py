"""How the types and scales of a layer's tensors, and the target, decide its arithmetic."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tflrun.forms.linear import IntegerMath
from tflrun.numerics.activation import quantized_bounds, xnnpack_bounds
from tflrun.numerics.requantize import Requantization
from tflrun.ops.common.kernel_choice import layer_rounding
from tflrun.ops.common.quantization import block_size, channel_quantization, is_blockwise, tabled_dequantizer
from tflrun.prepare import Array, Op, Operand
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import BYTES, PACKED, QUANTIZED


def dequantizer(op: Op, weights: Operand, axis: int) -> Callable[[Array], Array]:
    """From stored values, with `axis` moved to the front, to the real numbers that they stand for."""
    if weights.dtype.kind == "f":
        return lambda values: values
    if is_blockwise(weights):
        require(weights.rank == 2 and axis == 0, f"blockwise weights like {weights} must be [units, depth]")
        size = block_size(weights, weights.shape[1])
        real = tabled_dequantizer(op, weights, (weights.size // size, 1))
        return lambda values: real(values.reshape(-1, size)).reshape(values.shape)
    scale, zero_point = channel_quantization(weights, axis)
    return lambda values: ((values.T.astype(np.float32) - zero_point.astype(np.float32)) * scale).T


def integer_math(
    op: Op, x: Operand, weights: Operand, bias: Operand | None, axis: int, activation: str
) -> IntegerMath:
    output = op.output
    weights.require_type(*BYTES, *PACKED, *(["INT16"] if x.type == "INT16" else []))
    if bias is not None:
        bias.require_type("INT32", *(["INT64", "INT16"] if x.type == "INT16" else []))
    if op.name == "FULLY_CONNECTED":
        output.require_type(*QUANTIZED)
    else:
        same_type(x, output)

    weight_scale, weight_zero_point = channel_quantization(weights, axis)
    if _ignores_weight_zero_point(op, weights, weight_scale.size > 1):
        weight_zero_point = np.zeros(1, np.int64)
    rounding = layer_rounding(op, x, weights, bias)
    if rounding == "float32":
        scale = x.scale * weight_scale / output.scale
        require(scale.max() < np.inf, f"the scales of {x}, {weights} and {output} overflow")
    else:
        scale = np.float64(x.scale) * weight_scale / np.float64(output.scale)
    bounds = quantized_bounds(activation, output.type, output.scale, output.zero_point)
    if rounding == "float32":
        bounds = xnnpack_bounds(activation, output.type, output.scale, output.zero_point)
    requantization = Requantization.of(rounding, scale, output.zero_point, *bounds, output.dtype)
    return IntegerMath(x.zero_point, weight_zero_point, requantization)


def _ignores_weight_zero_point(op: Op, weights: Operand, per_channel: bool) -> bool:
    """These LiteRT kernels take int8 weights to be symmetric, whatever the file says."""
    ignoring = ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", *(["FULLY_CONNECTED"] if per_channel else []))
    return weights.type == "INT8" and op.name in ignoring

"""How the types and scales of a layer's tensors decide its arithmetic."""

from collections.abc import Callable

import numpy as np

from tflrun.forms.linear import IntegerMath
from tflrun.numerics.activation import quantized_bounds
from tflrun.numerics.requantize import Requantization, Rounding, round_in_float64, round_narrow, round_twice
from tflrun.ops.common.quantization import block_size, channel_quantization, is_blockwise, tabled_dequantizer
from tflrun.prepare import Array, Op, Operand
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.target import multiplication, overridable
from tflrun.prepare.types import BYTES, PACKED, QUANTIZED


def dequantizer(op: Op, weights: Operand, axis: int, rounds_scales: bool = False) -> Callable[[Array], Array]:
    """From stored values, with `axis` moved to the front, to the real numbers that they stand for."""
    if weights.dtype.kind == "f":
        return lambda values: values
    if is_blockwise(weights):
        require(weights.rank == 2 and axis == 0, f"blockwise weights like {weights} must be [units, depth]")
        size = block_size(weights, weights.shape[1])
        real = tabled_dequantizer(op, weights, (weights.size // size, 1), rounds_scales)
        return lambda values: real(values.reshape(-1, size)).reshape(values.shape)
    scale, zero_point = channel_quantization(weights, axis)
    return lambda values: ((values.T.astype(np.float32) - zero_point.astype(np.float32)) * scale).T


@overridable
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
    # These LiteRT kernels take int8 weights to be symmetric, whatever the file says.
    is_dense_by_channel = op.name == "FULLY_CONNECTED" and weight_scale.size > 1
    if weights.type == "INT8" and (op.name in ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV") or is_dense_by_channel):
        weight_zero_point = np.zeros(1, np.int64)
    step = layer_requantization.reference if _fixed_rounding(op, weights) else layer_requantization
    return IntegerMath(x.zero_point, weight_zero_point, step(op, x, weights, bias, weight_scale, activation))


@overridable
def layer_requantization(
    op: Op, x: Operand, weights: Operand, bias: Operand | None, weight_scale: Array, activation: str
) -> Requantization:
    output, rounding = op.output, _fixed_rounding(op, weights) or layer_rounding(op, x, weights, bias)
    scale = np.float64(x.scale) * weight_scale / np.float64(output.scale)
    bounds = quantized_bounds(activation, output.type, output.scale, output.zero_point)
    return Requantization.of(rounding, scale, output.zero_point, *bounds, output.dtype)


def _fixed_rounding(op: Op, weights: Operand) -> Rounding | None:
    """Of the layers that have one kernel for all targets."""
    if op.name != "FULLY_CONNECTED":
        return None
    if weights.type == "INT16":
        return round_narrow
    return round_twice if op.options.weights_format != "DEFAULT" or weights.tensor.sparsity else None


@overridable
def layer_rounding(op: Op, x: Operand, weights: Operand, bias: Operand | None) -> Rounding:
    if op.name == "FULLY_CONNECTED":
        return round_in_float64
    return round_narrow if has_64_bit_sums(op, x, bias, by_default=True) else multiplication(op).rounding


def has_64_bit_sums(op: Op, x: Operand, bias: Operand | None, by_default: bool) -> bool:
    """Those of int16 follow the bias, or else the type that the options declare for it."""
    declared = bias.type if bias else getattr(op.options, "quantized_bias_type", None)
    return x.type == "INT16" and (declared != "INT32" if bias or by_default else declared == "INT64")

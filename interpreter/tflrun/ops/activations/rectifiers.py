"""The rectifiers: activations made of straight lines, and HARD_SWISH."""

import math

import numpy as np

from tflrun.forms.pointwise import FloatMap
from tflrun.numerics import float_functions
from tflrun.numerics.activation import BOUNDS, quantized_bounds
from tflrun.numerics.affine import to_integers
from tflrun.numerics.fixed_point import (
    high_multiply,
    quantize_multiplier,
    rounding_shift,
    saturate,
    shift_with_halves_up,
)
from tflrun.ops.common.elementwise import in_blocks, mapped
from tflrun.ops.common.quantization import channel_parameters, is_quantized
from tflrun.ops.common.quantized_kernels import Function, paired, sampled, scale_ratio, tabulated, wide_cost
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import broadcast_shape, require, same_type
from tflrun.prepare.target import multiplication, overridable
from tflrun.prepare.types import BYTES, FLOATS, INDICES, QUANTIZED


@operator("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", types=(*FLOATS, *QUANTIZED, *INDICES), widens=True)
def relu(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    if is_quantized(x):
        return quantized_relu(op, x, scale_ratio(x, op.output))
    if x.dtype.kind == "f":
        low, high = BOUNDS[op.name]
        return mapped(op, lambda x: x.clip(low, high), x.shape, FloatMap("IDENTITY", low, high))
    bounds = quantized_bounds(op.name, x.type, np.float32(1), 0)
    return op.result(lambda x: x.clip(*bounds), x.shape)


@overridable
def quantized_relu(op: Op, x: Operand, ratio: float) -> Kernel:
    zero_point, rescale = op.output.zero_point, multiplication(op).rescale
    bounds = quantized_bounds(op.name, x.type, op.output.scale, zero_point)
    return tabulated(op, x, lambda steps: np.clip(rescale(steps, ratio) + zero_point, *bounds), is_short=True)


def _leak(x: Array, alpha: Array | np.floating) -> Array:
    """Faster than `np.where`, whose branches the CPU cannot predict. The slope must be finite."""
    result = x.clip(-np.inf, 0) * alpha
    result += x.clip(0, np.inf)
    return result


@operator("LEAKY_RELU", types=(*FLOATS, *QUANTIZED), widens=True)
def leaky_relu(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    alpha = np.float32(op.options.alpha)
    if x.dtype.kind == "f":
        form = FloatMap(op.name, alpha=float(alpha))
        if 0 < alpha <= 1:
            return mapped(op, lambda x: np.maximum(x, x * alpha), x.shape, form)
        if np.isfinite(alpha):
            return mapped(op, lambda x: _leak(x, alpha), x.shape, form)
        return mapped(op, lambda x: np.where(x > 0, x, x * alpha), x.shape, form)
    require(np.isfinite(alpha), f"alpha is {alpha}")
    return quantized_leaky_relu(op, x, alpha)


@overridable
def quantized_leaky_relu(op: Op, x: Operand, alpha: np.float32) -> Kernel:
    ratio, slope = scale_ratio(x, op.output), scale_ratio(x, op.output, abs(alpha))
    sign, zero_point, rescale = -1 if alpha < 0 else 1, op.output.zero_point, multiplication(op).rescale

    def leak(steps: Array) -> Array:
        return np.where(steps >= 0, rescale(steps, ratio), sign * rescale(steps, slope)) + zero_point

    return tabulated(op, x, leak, is_short=True)


@operator("PRELU", types=(*FLOATS, *QUANTIZED), widens=True)
def prelu(op: Op, x: Operand, alpha: Operand) -> Kernel:
    output, shape = op.output, broadcast_shape(x.shape, alpha.shape)
    same_type(x, output)
    if x.dtype.kind == "f":
        same_type(x, alpha)
        is_finite = op.precompute(lambda alpha: np.isfinite(alpha).all(), alpha)
        return mapped(op, lambda x, a: _leak(x, a) if is_finite(a) else np.where(x >= 0, x, x * a), shape)
    alpha.require_type(*(("INT8", "INT16") if x.type == "INT16" else (x.type,)))
    alpha_scale, alpha_zero = channel_parameters(alpha, alpha.shape)
    ratio, slope = scale_ratio(x, output), scale_ratio(x, output, alpha_scale)
    x_zero, zero_point, rescale = x.zero_point, output.zero_point, multiplication(op).rescale

    def leak(steps: Array, alpha_steps: Array) -> Array:
        scaled = np.where(steps >= 0, rescale(steps, ratio), rescale(steps * alpha_steps, slope))
        return to_integers(scaled + zero_point, output.type)

    # Left to NumPy in PRELU: a scale for each channel.
    if np.ndim(alpha_scale) == 0:
        return paired(op, x, alpha, shape, leak)

    def run(x: Array, alpha: Array) -> Array:
        return leak(np.subtract(x, x_zero, dtype=np.int64), alpha - alpha_zero)

    return op.result(run, shape, **wide_cost(math.prod(shape)))


@operator("HARD_SWISH", types=(*FLOATS, *QUANTIZED), widens=True)
def hard_swish(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    if x.dtype.kind == "f":
        return mapped(op, in_blocks(float_functions.hard_swish, x.shape), x.shape)
    return fixed_point_hard_swish(op, x, np.float32)


@overridable
def fixed_point_hard_swish(op: Op, x: Operand, precision: type[np.floating]) -> Kernel:
    swish = hard_swish_steps(op, x, precision, halves_up=False)
    return tabulated(op, x, swish) if swish else sampled(op, x, float_functions.hard_swish)


def hard_swish_steps(op: Op, x: Operand, precision: type[np.floating], halves_up: bool) -> Function | None:
    """In 16-bit arithmetic, with multipliers from scales divided in `precision`.

    With `halves_up`, the shifts round that way, and the last product rounds down and not to zero.
    """
    fine_scale, zero_point = precision(x.scale) / 128, op.output.zero_point
    multiplier, shift = _multiplier_int16(fine_scale / op.output.scale)
    if x.type not in BYTES or shift > 0:  # LiteRT has no kernel for these
        return None
    shift_right = shift_with_halves_up if halves_up else rounding_shift
    gate_multiplier, gate_shift = _multiplier_int16(fine_scale / np.float32(3 / 32768))

    def swish(steps: Array) -> Array:
        fine = steps << 7
        # The gate runs from -1 at -3 to 1 at 3, in Q0.15. One bit of a left shift follows the product.
        if gate_shift > 0:
            gate = high_multiply(saturate(fine << min(gate_shift - 1, 16), 16), gate_multiplier, 16)
            gate = saturate(gate << 1, 16)
        else:
            gate = shift_right(high_multiply(fine, gate_multiplier, 16), -gate_shift)
        product = ((gate + 32768) >> 1) * high_multiply(fine, multiplier, 16)
        product = product >> 15 if halves_up else np.sign(product) * (abs(product) >> 15)
        return shift_right(product, -shift) + zero_point

    return swish


def _multiplier_int16(real: np.floating) -> tuple[int, int]:
    multiplier, shift = map(int, quantize_multiplier(real))
    return min(max((multiplier + (1 << 15)) >> 16, 0), 32767), shift

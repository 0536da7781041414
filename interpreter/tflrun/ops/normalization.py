"""Normalisations. INSTANCE_NORM and RMS_NORM are Circle's."""

import math

import numpy as np

from tflrun.forms.pointwise import L2Normalize, RmsNormalize
from tflrun.numerics.activation import activation_function
from tflrun.numerics.affine import to_integers
from tflrun.numerics.fixed_point import INT32_MAX
from tflrun.numerics.transcendental import inverse_sqrt_multiplier
from tflrun.ops.common.quantization import checks_scales
from tflrun.ops.common.quantized_kernels import require_quantization, through_floats, wide_cost
from tflrun.ops.common.views import require_axes
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.target import multiplication
from tflrun.prepare.types import BYTES, FLOATS, QUANTIZED

_EPSILON = 1e-6


@operator("LOCAL_RESPONSE_NORMALIZATION", types=(*FLOATS, *QUANTIZED), widens=True)
def local_response_normalization(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    options = op.options
    require_axes(x)
    require(options.radius >= 0, f"the radius {options.radius} is negative")
    depth = x.shape[-1]
    radius = min(options.radius, depth - 1) if x.size else 0

    def run(x: Array) -> Array:
        squares = x * x
        sums = squares.copy()
        for distance in range(1, radius + 1):
            sums[..., distance:] += squares[..., :-distance]
            sums[..., :-distance] += squares[..., distance:]
        return x * (options.bias + options.alpha * sums) ** -options.beta

    return through_floats(op, run, x.shape, x)._replace(work=radius * (x.size // 2 + 500))


def _check_factors(x: Operand, channels: int, *factors: Operand) -> None:
    types = (x.type,) if x.dtype.kind == "f" else (*QUANTIZED, "INT32", "INT64", "FLOAT32")
    for factor in factors:
        factor.require_type(*types)
        require(
            factor.size in (1, channels), f"tensor {factor} has {factor.size} values for {channels} channels"
        )


@operator("INSTANCE_NORM", types=(*FLOATS, *QUANTIZED), widens=True)
def instance_norm(op: Op, x: Operand, gamma: Operand, beta: Operand) -> Kernel:
    same_type(x, op.output)
    x.require_rank(3, 4)
    # Rank 4 has its channels last, but rank 3 has them in the middle.
    axes, channel_axis, spread = ((1, 2), 3, (-1,)) if x.rank == 4 else ((2,), 1, (-1, 1))
    _check_factors(x, x.shape[channel_axis], gamma, beta)
    epsilon = op.options.epsilon or 1e-5  # onert reads 0 as "not given"
    activation = activation_function(op.options.fused_activation_function)

    def run(x: Array, gamma: Array, beta: Array) -> Array:
        result = x - _mean(x, axes)
        result *= gamma.reshape(spread) / np.sqrt(_mean(result * result, axes) + epsilon)
        result += beta.reshape(spread)
        return activation(result)

    return through_floats(op, run, x.shape, x, gamma, beta)


@operator("RMS_NORM", types=(*FLOATS, *QUANTIZED), widens=True)
def rms_norm(op: Op, x: Operand, gamma: Operand) -> Kernel:
    same_type(x, op.output)
    require_axes(x)
    depth, epsilon = x.shape[-1], op.options.epsilon or 1e-6  # onert reads 0 as "not given"
    _check_factors(x, depth, gamma)

    def run(x: Array, gamma: Array) -> Array:
        return x / np.sqrt(np.vecdot(x, x)[..., None] / depth + epsilon) * gamma.ravel()

    # Left to NumPy in RMS_NORM: one factor for all channels.
    if x.type == "FLOAT32" and gamma.size == depth:
        return op.result(run, x.shape, form=RmsNormalize(epsilon))
    return through_floats(op, run, x.shape, x, gamma)


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    """Summed in float64, as an image has many pixels. `np.mean` would warn when there are none."""
    count = math.prod(x.shape[axis] for axis in axes)
    return (x.sum(axes, np.float64, keepdims=True) / count).astype(x.dtype)


@operator("L2_NORMALIZATION", types=(*FLOATS, *QUANTIZED), widens=True)
def l2_normalization(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    require_axes(x)
    activation = op.options.fused_activation_function
    require(activation == "NONE", f"it takes no fused activation, but has {activation}")
    if x.type == "FLOAT32":
        return op.result(_unit_vectors, x.shape, form=L2Normalize(_EPSILON))
    if x.type not in BYTES:
        return through_floats(op, _unit_vectors, x.shape, x)
    type, x_zero, zero_point = x.type, x.zero_point, 128 if x.type == "UINT8" else 0
    if checks_scales(op, x):
        require_quantization(op.output, 1 / 128, zero_point)
    multiply = multiplication(op).multiply

    def run(x: Array) -> Array:
        steps = np.subtract(x, x_zero, dtype=np.int64)
        multiplier, shift = inverse_sqrt_multiplier(np.minimum(np.vecdot(steps, steps)[..., None], INT32_MAX))
        # The factor 128 goes into the value for uint8 and into the shift for int8: they round apart.
        steps, shift = (steps << 7, shift) if type == "UINT8" else (steps, shift + 7)
        return to_integers(multiply(steps, multiplier, shift) + zero_point, type)

    return op.result(run, x.shape, **wide_cost(x.size))


def _unit_vectors(x: Array) -> Array:
    return x / np.maximum(np.sqrt(np.vecdot(x, x)[..., None]), _EPSILON)

"""LOCAL_RESPONSE_NORMALIZATION, and Circle's INSTANCE_NORM and RMS_NORM."""

from __future__ import annotations

import math

import numpy as np

from tflrun.numerics.activation import activation_function
from tflrun.ops.pointwise._quantized import through_floats
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import FLOATS, QUANTIZED


@operator("LOCAL_RESPONSE_NORMALIZATION", types=(*FLOATS, *QUANTIZED), widens=True)
def local_response_normalization(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    options = op.options
    require(x.rank >= 1, "a scalar has no axis to normalise")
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
    for factor in factors:
        factor.require_type(
            *((x.type,) if x.dtype.kind == "f" else (*QUANTIZED, "INT32", "INT64", "FLOAT32"))
        )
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
    require(x.rank >= 1, "a scalar has no axis to normalise")
    depth, epsilon = x.shape[-1], op.options.epsilon or 1e-6  # onert reads 0 as "not given"
    _check_factors(x, depth, gamma)

    def run(x: Array, gamma: Array) -> Array:
        return x / np.sqrt(np.vecdot(x, x)[..., None] / depth + epsilon) * gamma.ravel()

    return through_floats(op, run, x.shape, x, gamma)


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    """Summed in float64, as an image has many pixels. `np.mean` would warn when there are none."""
    count = math.prod(x.shape[axis] for axis in axes)
    return (x.sum(axes, np.float64, keepdims=True) / count).astype(x.dtype)

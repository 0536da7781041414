"""Where TFLite Micro differs from LiteRT's reference kernels."""

from __future__ import annotations

import numpy as np

from tflrun.numerics import float_functions, transcendental
from tflrun.numerics.activation import quantized_bounds
from tflrun.numerics.fixed_point import multiply, quantize_multiplier, rounding_shift
from tflrun.numerics.float_functions import correctly_rounded
from tflrun.ops.activations import rectifiers, softmax
from tflrun.ops.common.quantized_kernels import sampled, tabulated
from tflrun.ops.elementwise import arithmetic, unary
from tflrun.prepare import Array, Kernel, Op, Operand, Shape


def add(op: Op, a: Operand, b: Operand, shape: Shape) -> Kernel:
    """int16 ADD and SUB have no short cut for scales that are powers of two."""
    return arithmetic.rescaled_sum(op, a, b, shape)


def add_int32(op: Op, a: Operand, b: Operand, shape: Shape) -> Kernel:
    """It ignores the fused activation."""
    return op.result(np.add, shape)


def rsqrt(op: Op, x: Operand) -> Kernel:
    """int16 goes the way of int8, without a table of samples."""
    return unary.fixed_point_rsqrt(op, x)


def elu(op: Op, x: Operand) -> Kernel:
    return sampled(op, x, lambda x: float_functions.elu(x, lambda x: correctly_rounded(np.exp)(x) - 1))


def hard_swish(op: Op, x: Operand) -> Kernel:
    return rectifiers.fixed_point_hard_swish(op, x, np.float64)


def relu6(op: Op, x: Operand) -> Kernel:
    """It clamps in the input's scale, and ignores the output's."""
    zero_point = x.zero_point
    bounds = quantized_bounds("RELU6", x.type, x.scale, zero_point)
    return tabulated(op, x, lambda steps: np.clip(steps + zero_point, *bounds))


def sigmoid(op: Op, x: Operand) -> Kernel:
    """int8 LOGISTIC and TANH by gemmlowp's functions on Q4.27, whatever the output's scale says."""
    multiplier, shift = map(int, quantize_multiplier(float(x.scale) * 2**27))
    radius = 15 * 2.0 ** (27 - shift) // 1

    def function(steps: Array) -> Array:
        real = multiply(steps, multiplier, shift)
        if op.name == "LOGISTIC":
            inside = rounding_shift(transcendental.logistic(real, 4), 23) - 128
        else:
            inside = rounding_shift(transcendental.tanh(real, 4), 24)
        return np.where(steps <= -radius, -128, np.where(steps >= radius, 127, inside))

    return tabulated(op, x, function)


def softmax_int16(op: Op, x: Operand) -> Kernel:
    return softmax.interpolated(op, x, np.float32)

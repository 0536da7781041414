"""XNNPACK's 8-bit arithmetic. Each kernel declines the ratios of scales that the delegate declines."""

from __future__ import annotations

import math

import numpy as np

from tflrun.numerics import affine, float_functions
from tflrun.numerics.activation import xnnpack_bounds
from tflrun.numerics.affine import to_integers
from tflrun.numerics.float_functions import correctly_rounded
from tflrun.ops.common.axes import Reduction, summation
from tflrun.ops.common.delegation import HIGHEST_RANK, are_stored, is_delegated
from tflrun.ops.common.quantized_kernels import Function, paired, tabulated, wide_cost
from tflrun.prepare import Kernel, Op, Operand, Shape
from tflrun.prepare.types import BYTES

_CURVES: dict[str, Function] = {
    "LOGISTIC": float_functions.logistic,
    "TANH": np.tanh,
    "ELU": float_functions.elu,
}


def _clamp(op: Op) -> Function:
    """Steps to the output, through the fused activation."""
    output, zero_point = op.output, op.output.zero_point
    bounds = xnnpack_bounds(op.options.fused_activation_function, output.type, output.scale, zero_point)
    return lambda steps: to_integers(np.clip(steps + zero_point, *bounds), output.type)


def add(op: Op, a: Operand, b: Operand, shape: Shape) -> Kernel | None:
    """ADD and SUB with multipliers of up to 21 bits, and one rounding with halves up."""
    ratios = [float(x.scale / op.output.scale) for x in (a, b)]
    if not (is_delegated(op, a, b) and min(ratios) >= 2**-10 and max(ratios) < 256):
        return None
    shift = 21 - math.frexp(max(ratios))[1]
    left, right = (round(ratio * 2**shift) for ratio in ratios)
    right, clamp = right if op.name == "ADD" else -right, _clamp(op)
    return paired(op, a, b, shape, lambda a, b: clamp((a * left + b * right + (1 << shift - 1)) >> shift))


def mul(op: Op, a: Operand, b: Operand, shape: Shape) -> Kernel | None:
    ratio = a.scale * b.scale / op.output.scale
    if not (is_delegated(op, a, b) and 2**-16 <= ratio < 256):
        return None
    clamp = _clamp(op)
    return paired(op, a, b, shape, lambda a, b: clamp(np.rint((a * b).astype(np.float32) * ratio)))


def _two_slopes(op: Op, x: Operand, above: np.float32, below: np.float32) -> Kernel | None:
    """Multipliers with only 8 bits after the point, and halves up."""
    in_range = 1 / 256 <= above <= 128 and abs(below) >= 1 / 256 and -32767 / 256 <= below <= 128
    if not (in_range and is_delegated(op, x)):
        return None
    slopes, zero_point = [round(256 * float(slope)) for slope in (above, below)], op.output.zero_point
    return tabulated(op, x, lambda steps: ((steps * np.where(steps > 0, *slopes) + 128) >> 8) + zero_point)


def leaky_relu(op: Op, x: Operand) -> Kernel | None:
    ratio = x.scale / op.output.scale
    return _two_slopes(op, x, ratio, ratio * np.float32(op.options.alpha))


def requantize(op: Op, x: Operand) -> Kernel | None:
    ratio = x.scale / op.output.scale
    return _two_slopes(op, x, ratio, ratio) if x.type == op.output.type else None


def quantize(op: Op, x: Operand) -> Kernel | None:
    output = op.output
    if not (output.type in BYTES and is_delegated(op, x)):
        return None
    inverse, zero_point = 1 / output.scale, output.zero_point
    return op.result(lambda x: to_integers(np.rint(x * inverse) + zero_point, output.type), x.shape)


def dequantize(op: Op, x: Operand) -> Kernel | None:
    """As the reference does it, unlike the optimised kernel."""
    if not (op.output.type == "FLOAT32" and is_delegated(op, x)):
        return None
    scale, zero_point = x.scale, x.zero_point
    return op.result(lambda x: affine.dequantize(x, scale, zero_point), x.shape)


def curve(op: Op, x: Operand) -> Kernel | None:
    """LOGISTIC, TANH and ELU. The zero point is added before the rounding, which takes halves to even."""
    if not is_delegated(op, x):
        return None
    function = correctly_rounded(_CURVES[op.name])
    scale, inverse, zero_point = x.scale, 1 / op.output.scale, op.output.zero_point
    return tabulated(
        op, x, lambda steps: np.rint(function(steps.astype(np.float32) * scale) * inverse + zero_point)
    )


def sum_or_mean(op: Op, x: Operand, over: Reduction) -> Kernel | None:
    axes = op.tensor(op.operator.inputs[1])
    if not (over.axes and are_stored(op, axes) and axes.size <= HIGHEST_RANK and is_delegated(op, x)):
        return None
    if not x.tensor.shape and axes.integers() == [0]:  # declared a scalar, so that looks like no reduction
        return None
    total, terms, type = summation(x, over), np.float32(over.terms), x.type
    ratio = x.scale / op.output.scale * (1 / terms if op.name == "MEAN" else 1)
    bias = op.output.zero_point - np.float32(over.terms * x.zero_point) * ratio
    return op.result(
        lambda x, _: to_integers(np.rint(total(x).astype(np.float32) * ratio + bias), type),
        over.shape,
        **wide_cost(x.size // over.terms),
    )

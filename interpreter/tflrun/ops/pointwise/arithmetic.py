"""Arithmetic on two operands that broadcast."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tflrun.forms.pointwise import QuantizedProduct, QuantizedSum
from tflrun.numerics import transcendental
from tflrun.numerics.fixed_point import (
    bit_length,
    high_multiply,
    power_of_two,
    quantize_multiplier,
    rounding_shift,
)
from tflrun.numerics.requantize import Requantization
from tflrun.ops.pointwise._plain import activated, binary_shape, mapped, refusing_zero
from tflrun.ops.pointwise._quantized import is_quantized, paired, requantization
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import broadcast_shape
from tflrun.prepare.types import BYTES, COMPLEX, NUMBERS


@operator("ADD", "SUB", types=(*NUMBERS, *COMPLEX), widens=True)
def add_or_subtract(op: Op, a: Operand, b: Operand) -> Kernel:
    shape, sign = binary_shape(op, a, b), 1 if op.name == "ADD" else -1
    if not is_quantized(a):
        return activated(op, np.add if sign > 0 else np.subtract, shape)
    if a.type == "INT16" and (shifts := _power_of_two_shifts(op, a, b)):
        finish = requantization(op.output, 1.0, op.options.fused_activation_function)
        return paired(
            op,
            a,
            b,
            shape,
            lambda a, b: finish(rounding_shift(a, shifts[0]) + sign * rounding_shift(b, shifts[1])),
        )
    left_shift = 20 if a.type in BYTES else 15
    unit, multipliers, shifts = _common_scale(a, b, left_shift)
    finish = requantization(op.output, unit / float(op.output.scale), op.options.fused_activation_function)
    form = QuantizedSum(sign, left_shift, (a.zero_point, b.zero_point), multipliers, shifts, finish)
    total = _aligned_sum(form)
    return paired(op, a, b, shape, lambda a, b: finish(total(a, b)), form if a.type in BYTES else None)


def _power_of_two_shifts(op: Op, a: Operand, b: Operand) -> tuple[int, int] | None:
    """Where int16 operands need only a right shift of one of them, LiteRT does that, and rounds sooner."""
    # The option's default is true, but LiteRT reads it as false when the whole table is missing.
    if not (op.operator.options_type and op.options.pot_scale_int16):
        return None
    left, right, output = (power_of_two(x.scale) for x in (a, b, op.output))
    if left is None or right is None or output != max(left, right):
        return None
    return min(output - left, 31), min(output - right, 31)


def _common_scale(a: Operand, b: Operand, left_shift: int) -> tuple[float, tuple[int, int], tuple[int, int]]:
    """A fine scale for both operands, and the multipliers and shifts that bring each to it."""
    twice_largest = 2 * float(max(a.scale, b.scale))
    multipliers, shifts = quantize_multiplier([float(x.scale) / twice_largest for x in (a, b)])
    return twice_largest / 2**left_shift, tuple(multipliers.tolist()), tuple(shifts.tolist())


def _aligned_sum(form: QuantizedSum) -> Callable[[Array, Array], Array]:
    def aligned(x: Array, side: int) -> Array:
        return rounding_shift(high_multiply(x << form.left_shift, form.multipliers[side]), -form.shifts[side])

    return lambda a, b: aligned(a, 0) + form.sign * aligned(b, 1)


@operator("SQUARED_DIFFERENCE", types=NUMBERS, widens=True)
def squared_difference(op: Op, a: Operand, b: Operand) -> Kernel:
    shape = binary_shape(op, a, b)
    if not is_quantized(a):
        return mapped(op, _squared_difference, shape)
    left_shift = 7 if a.type in BYTES else 0  # the square must fit in 32 bits
    unit, multipliers, shifts = _common_scale(a, b, left_shift)
    finish = requantization(op.output, unit * unit / float(op.output.scale))
    difference = _aligned_sum(QuantizedSum(-1, left_shift, (0, 0), multipliers, shifts, finish))
    return paired(op, a, b, shape, lambda a, b: finish(difference(a, b) ** 2))


def _squared_difference(a: Array, b: Array) -> Array:
    difference = a - b
    difference *= difference
    return difference


@operator("MUL", types=(*NUMBERS, *COMPLEX), widens=True)
def mul(op: Op, a: Operand, b: Operand) -> Kernel:
    activation = op.options.fused_activation_function
    if a.type == b.type == "INT16" and op.output.type in BYTES:
        # The output of an unfused LSTM cell: two Q0.15 numbers give a Q0.7, whatever the scales say.
        narrow = requantization(op.output, 1.0, activation)
        shape = broadcast_shape(a.shape, b.shape)
        return paired(op, a, b, shape, lambda a, b: narrow(rounding_shift(high_multiply(a, b, 16), 8)))
    shape = binary_shape(op, a, b)
    if not is_quantized(a):
        return activated(op, np.multiply, shape)
    finish = requantization(op.output, a.scale * b.scale / op.output.scale, activation)
    form = QuantizedProduct((a.zero_point, b.zero_point), finish)
    return paired(op, a, b, shape, lambda a, b: finish(a * b), form if a.type in BYTES else None)


@operator("DIV", types=(*NUMBERS, *COMPLEX), widens=True)
def div(op: Op, a: Operand, b: Operand) -> Kernel:
    shape = binary_shape(op, a, b)
    if a.dtype.kind in "fc":
        return activated(op, np.divide, shape)
    if not is_quantized(a):
        return refusing_zero(activated(op, _truncated_quotient, shape))
    scale = a.scale / (b.scale * op.output.scale)
    finish = requantization(op.output, scale, op.options.fused_activation_function)
    return refusing_zero(
        paired(op, a, b, shape, lambda a, b: _quantized_quotient(a, b, finish)), b.zero_point
    )


def _truncated_quotient(a: Array, b: Array) -> Array:
    return (a - np.fmod(a, b)) // b


def _quantized_quotient(a: Array, b: Array, by: Requantization) -> Array:
    a = a * np.sign(b)
    inverse, inverse_shift = transcendental.reciprocal(np.maximum(abs(b), 1), 31)
    headroom = 31 - bit_length(np.where(a < 0, ~a, a))
    quotient = high_multiply(a << headroom, inverse)
    shift = np.maximum(by.shift - inverse_shift - headroom, -62)
    scaled = rounding_shift(high_multiply(quotient, by.multiplier), np.maximum(-shift, 0))
    return np.clip((scaled << np.clip(shift, 0, 31)) + by.zero_point, by.low, by.high).astype(by.dtype)


@operator("MAXIMUM", "MINIMUM", types=NUMBERS, widens=True)
def extremum(op: Op, a: Operand, b: Operand) -> Kernel:
    shape = binary_shape(op, a, b)
    pick, pick_number = (np.maximum, np.fmax) if op.name == "MAXIMUM" else (np.minimum, np.fmin)
    if a.dtype.kind != "f":
        return op.result(pick, shape)
    # LiteRT's `a > b ? a : b` passes on a NaN in the second operand, but not one in the first.
    return mapped(op, lambda a, b: pick(pick_number(a, b), b), shape)

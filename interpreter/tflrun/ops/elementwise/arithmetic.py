"""Arithmetic on operands that broadcast."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tflparse import ExecutionError
from tflparse.options import stated_type
from tflrun.forms.pointwise import FloatMap, Formula, IntegerMap, QuantizedSum
from tflrun.numerics import transcendental
from tflrun.numerics.fixed_point import (
    bit_length,
    high_multiply,
    power_of_two,
    quantize_multiplier,
    rounding_shift,
    truncating_divide,
)
from tflrun.numerics.multiplication import DOUBLE_ROUNDING
from tflrun.numerics.requantize import Requantization, round_in_float64
from tflrun.ops.common.elementwise import activated, binary_shape, mapped, refusing_zero, with_remainder_cost
from tflrun.ops.common.quantization import is_quantized, quantized_differently
from tflrun.ops.common.quantized_kernels import (
    paired,
    requantization,
    scale_ratio,
    through_floats,
    total_requantization,
    wide_cost,
)
from tflrun.prepare import Array, Kernel, Op, Operand, Shape, operator
from tflrun.prepare.checks import broadcast_shape, same_type
from tflrun.prepare.target import multiplication, overridable
from tflrun.prepare.types import BYTES, COMPLEX, FLOATS, NUMBERS

_POWERS = {2: "POW_2", 3: "POW_3"}  # as in norms and in GELU
_SUMS = {"ADD": np.add, "SUB": np.subtract}


def _finish(op: Op, scale: Any) -> Requantization:
    return requantization(op, scale, op.options.fused_activation_function)


@operator("ADD", "SUB", types=(*NUMBERS, *COMPLEX), widens=True)
def add_or_subtract(op: Op, a: Operand, b: Operand) -> Kernel:
    shape = binary_shape(op, a, b)
    return quantized_sum(op, a, b, shape) if is_quantized(a) else plain_sum(op, a, b, shape)


@overridable
def plain_sum(op: Op, a: Operand, b: Operand, shape: Shape) -> Kernel:
    return activated(op, _SUMS[op.name], shape)


@overridable
def quantized_sum(op: Op, a: Operand, b: Operand, shape: Shape) -> Kernel:
    return shifted_sum(op, a, b, shape) or rescaled_sum(op, a, b, shape)


def sum_form(op: Op, a: Operand, b: Operand) -> QuantizedSum:
    scales = _CommonScale(a, b, 20 if a.type in BYTES else 15)
    finish = _finish(op, scales.unit / op.output.scale)
    if finish.shift[0] > 31:  # a dead range, where LiteRT has no result to follow
        finish = finish._replace(rounding=round_in_float64)
    sign, zero_points = 1 if op.name == "ADD" else -1, (a.zero_point, b.zero_point)
    return QuantizedSum(sign, scales.left_shift, zero_points, scales.multipliers, scales.shifts, finish)


def sum_function(op: Op, form: QuantizedSum) -> Callable[[Array, Array], Array]:
    """Of int64 values less their zero points."""
    combine, align = _SUMS[op.name], _aligner(op, form)
    return lambda a, b: form.requantization(combine(*align(a, b)))


def rescaled_sum(op: Op, a: Operand, b: Operand, shape: Shape) -> Kernel:
    form = sum_form(op, a, b)
    is_usual = multiplication(op) is DOUBLE_ROUNDING and form.requantization.shift[0] <= 0
    is_usual = is_usual and max(map(abs, form.zero_points)) < 256  # or else their left shift overflows
    return paired(op, a, b, shape, sum_function(op, form), form if is_usual else None)


def shifted_sum(op: Op, a: Operand, b: Operand, shape: Shape) -> Kernel | None:
    """Where int16 operands need only a right shift of one of them, LiteRT does that, and so rounds sooner."""
    # The option's default is true, but LiteRT reads it as false when the whole table is missing.
    if not (a.type == "INT16" and stated_type(op.operator) and op.options.pot_scale_int16):
        return None
    left, right, output = (power_of_two(x.scale) for x in (a, b, op.output))
    if left is None or right is None or output != max(left, right):
        return None
    a_shift, b_shift = (min(max(left, right) - exponent, 31) for exponent in (left, right))
    combine, finish = _SUMS[op.name], _finish(op, 1.0)
    return paired(
        op, a, b, shape, lambda a, b: finish(combine(rounding_shift(a, a_shift), rounding_shift(b, b_shift)))
    )


class _CommonScale:
    """A fine scale for two operands, and what brings each of them to it."""

    def __init__(self, a: Operand, b: Operand, left_shift: int) -> None:
        twice_largest = 2 * np.float64(max(a.scale, b.scale))
        multipliers, shifts = quantize_multiplier([x.scale / twice_largest for x in (a, b)])
        self.unit, self.left_shift = twice_largest / 2**left_shift, left_shift
        self.multipliers, self.shifts = tuple(multipliers.tolist()), tuple(shifts.tolist())


def _aligner(op: Op, by: _CommonScale | QuantizedSum) -> Callable[[Array, Array], Iterator[Array]]:
    multiply = multiplication(op).multiply
    return lambda a, b: map(multiply, (a << by.left_shift, b << by.left_shift), by.multipliers, by.shifts)


@operator("SQUARED_DIFFERENCE", types=NUMBERS, widens=True)
def squared_difference(op: Op, a: Operand, b: Operand) -> Kernel:
    shape = binary_shape(op, a, b)
    if not is_quantized(a):
        return mapped(op, _squared_difference, shape)
    scales = _CommonScale(a, b, 7 if a.type in BYTES else 0)  # the square must fit in 32 bits
    finish = requantization(op, scales.unit * scales.unit / op.output.scale)
    align = _aligner(op, scales)
    return paired(op, a, b, shape, lambda a, b: finish(_squared_difference(*align(a, b))))


def _squared_difference(a: Array, b: Array) -> Array:
    return np.square(a - b)


@operator("MUL", types=(*NUMBERS, *COMPLEX), widens=True)
def mul(op: Op, a: Operand, b: Operand) -> Kernel:
    if a.type == b.type == "INT16" and op.output.type in BYTES:
        # The output of an unfused LSTM cell: two Q0.15 numbers give a Q0.7, whatever the scales say.
        narrow = _finish(op, 1.0)
        shape = broadcast_shape(a.shape, b.shape)
        return paired(op, a, b, shape, lambda a, b: narrow(rounding_shift(high_multiply(a, b, 16), 8)))
    shape = binary_shape(op, a, b)
    return quantized_product(op, a, b, shape) if is_quantized(a) else activated(op, np.multiply, shape)


def product_requantization(op: Op, a: Operand, b: Operand) -> Requantization:
    return _finish(op, scale_ratio(a, op.output, b.scale))


@overridable
def quantized_product(op: Op, a: Operand, b: Operand, shape: Shape) -> Kernel:
    finish = product_requantization(op, a, b)
    return paired(op, a, b, shape, lambda a, b: finish(a * b))


@operator("DIV", types=(*NUMBERS, *COMPLEX), widens=True)
def div(op: Op, a: Operand, b: Operand) -> Kernel:
    shape = binary_shape(op, a, b)
    if a.dtype.kind in "fc":
        return activated(op, np.divide, shape)
    if not is_quantized(a):
        return refusing_zero(activated(op, truncating_divide, shape), b)
    finish = _finish(op, a.scale / (np.float64(b.scale) * op.output.scale))
    quotient = paired(op, a, b, shape, lambda a, b: _quantized_quotient(a, b, finish))
    return refusing_zero(quotient, b, b.zero_point)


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
        return op.result(pick, shape, form=IntegerMap(op.name))
    # LiteRT's `a > b ? a : b` passes on a NaN in the second operand, but not one in the first.
    return mapped(op, lambda a, b: pick(pick_number(a, b), b), shape)


@operator("ADD_N", types=(*NUMBERS, *COMPLEX), widens=True)
def add_n(op: Op, first: Operand, *others: Operand) -> Kernel:
    same_type(first, *others, op.output)
    for other in others:
        other.require_shape(*first.shape)
    if not is_quantized(first):
        return op.result(_total, first.shape)
    if first.type not in BYTES or any(quantized_differently(first, other) for other in others):
        return through_floats(op, _total, first.shape, first, *others)
    finish, start = total_requantization(op, first), np.int64(-first.zero_point * (1 + len(others)))
    return op.result(lambda *terms: finish(_total(start, *terms)), first.shape, **wide_cost(first.size))


def _total(*terms: Any) -> Array:
    return functools.reduce(np.add, terms)


@operator("POW", types=NUMBERS, widens=True)
def power(op: Op, base: Operand, exponent: Operand) -> Kernel:
    shape = binary_shape(op, base, exponent)
    if is_quantized(base):
        return through_floats(op, np.power, shape, base, exponent)
    # Left to NumPy in POW: any exponent but a constant 2 or 3.
    if base.type == "FLOAT32" and exponent.is_constant and exponent.size == 1:
        return mapped(op, np.power, shape, FloatMap(_POWERS.get(exponent.value.item(), op.name)))
    return mapped(op, np.power if base.dtype.kind == "f" else _integer_power, shape)


def _integer_power(base: Array, exponent: Array) -> Array:
    if (exponent < 0).any():
        raise ExecutionError(f"an integer cannot be raised to the negative power {exponent.min()}")
    return np.power(base, exponent)


@operator("FLOOR_DIV", "FLOOR_MOD", types=NUMBERS, widens=True)
def floor_division(op: Op, a: Operand, b: Operand) -> Kernel:
    shape, is_quotient = binary_shape(op, a, b), op.name == "FLOOR_DIV"
    if a.dtype.kind != "f":  # on the stored integers, whatever their scale
        function = np.floor_divide if is_quotient else np.remainder
        # Left to NumPy in FLOOR_DIV FLOOR_MOD: int32 and int64, unless the divisor is one positive constant.
        is_plain = b.is_constant and b.size == 1 and b.value.item() > 0
        form = IntegerMap(op.name) if is_plain else Formula(function)
        return refusing_zero(op.result(function, shape, form=form), b)
    if is_quotient:
        return mapped(op, _floored_quotient, shape)
    return with_remainder_cost(mapped(op, np.remainder, shape), a)


def _floored_quotient(a: Array, b: Array) -> Array:
    """Not `a // b`, which is NaN for an infinite `a` and may be one off for a large one."""
    return np.floor(np.divide(a, b, dtype=np.float64)).astype(a.dtype)


@operator("ATAN2", types=FLOATS, widens=True)
def atan2(op: Op, y: Operand, x: Operand) -> Kernel:
    return mapped(op, np.arctan2, binary_shape(op, y, x))

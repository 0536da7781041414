"""The rarer arithmetic on several operands."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tflparse import ExecutionError
from tflrun.forms.pointwise import FloatMap, IntegerMap
from tflrun.ops._quantization import is_quantized, quantized_differently
from tflrun.ops.pointwise._plain import binary_shape, mapped, refusing_zero, with_remainder_cost
from tflrun.ops.pointwise._quantized import through_floats, total_requantization, wide_cost
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import same_type
from tflrun.prepare.types import BYTES, COMPLEX, FLOATS, NUMBERS

_POWERS = {2: "POW_2", 3: "POW_3"}  # as in norms and in GELU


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
        form = IntegerMap(op.name) if b.is_constant and b.size == 1 and b.value.item() > 0 else None
        return refusing_zero(op.result(np.floor_divide if is_quotient else np.remainder, shape, form=form))
    if is_quotient:
        return mapped(op, _floored_quotient, shape)
    return with_remainder_cost(mapped(op, np.remainder, shape), a)


def _floored_quotient(a: Array, b: Array) -> Array:
    """Not `a // b`, which is NaN for an infinite `a` and may be one off for a large one."""
    return np.floor(np.divide(a, b, dtype=np.float64)).astype(a.dtype)


@operator("ATAN2", types=FLOATS, widens=True)
def atan2(op: Op, y: Operand, x: Operand) -> Kernel:
    return mapped(op, np.arctan2, binary_shape(op, y, x))

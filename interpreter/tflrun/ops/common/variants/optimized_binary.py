"""ADD and MUL in LiteRT's optimised kernels for x86-64.

They split a broadcast into runs of elements. The whole vectors of each run get slightly other arithmetic than
the reference's, and the rest get the reference's.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from tflrun.numerics.fixed_point import high_multiply, multiply, saturate
from tflrun.numerics.requantize import Requantization
from tflrun.ops.common.quantized_kernels import wide_cost
from tflrun.ops.elementwise import arithmetic
from tflrun.prepare import Array, Kernel, Op, Operand, Shape
from tflrun.prepare.checks import broadcast_shape
from tflrun.prepare.types import BYTES


class _Run(NamedTuple):
    length: int
    repeats_one_value: bool  # of one operand, all along the run


def _find_run(a: Shape, b: Shape) -> _Run | None:
    """ProcessBroadcastShapes. None if the shapes do not fit its five nested loops."""
    pairs = list(zip_longest(reversed(a), reversed(b), fillvalue=1))
    if next((first != 1 for first, second in pairs if first != second), False):
        pairs = [(second, first) for first, second in pairs]
    loops = []
    for repeated in (None, 0, None, 1, None):  # which operand has size 1 in each loop, innermost first
        loops.append(1)
        while pairs and (pairs[0][0] == pairs[0][1] if repeated is None else pairs[0][repeated] == 1):
            loops[-1] *= max(pairs.pop(0))
    return None if pairs else _Run(loops[0], False) if loops[0] > 1 else _Run(loops[1], True)


def _with_vectors(
    plain: Kernel, a: Operand, b: Operand, length: int, width: int, vector: Callable[[Array, Array], Array]
) -> Kernel:
    """`plain`, but with `vector` in the whole vectors. That takes int64 values less their zero points."""
    a_zero, b_zero, split = a.zero_point, b.zero_point, length // width * width

    def run(a: Array, b: Array) -> Array:
        result = np.array(plain.run(a, b), order="C")
        other = vector(np.subtract(a, a_zero, dtype=np.int64), np.subtract(b, b_zero, dtype=np.int64))
        result.reshape(-1, length)[:, :split] = other.reshape(-1, length)[:, :split]
        return result

    return plain._replace(run=run, form=None, **wide_cost(math.prod(broadcast_shape(a.shape, b.shape))))


def _through_int16(steps: Array, by: Requantization) -> Array:
    """The zero point is added in 16 bits, which wrap."""
    return (steps + by.zero_point).astype(np.int16).clip(by.low, by.high)


def add(op: Op, a: Operand, b: Operand, shape: Shape) -> Kernel | None:
    run = _find_run(a.shape, b.shape)
    if run is None or (a.type == "INT16" and (a.size != b.size or run.length < a.size)):
        return None
    if kernel := arithmetic.shifted_sum(op, a, b, shape):
        return kernel
    form = arithmetic.sum_form(op, a, b)
    by, truncates = form.requantization, a.type == "UINT8" or run.repeats_one_value

    def align(x: Array, multiplier: int, shift: int) -> Array:
        if truncates:
            return high_multiply(x << form.left_shift, multiplier) >> -shift
        return high_multiply(x << form.left_shift >> -shift, multiplier)

    def vector(*operands: Array) -> Array:
        total = np.add(*map(align, operands, form.multipliers, form.shifts))
        return _through_int16(multiply(total, by.multiplier, by.shift), by) if a.type in BYTES else by(total)

    return _with_vectors(
        arithmetic.rescaled_sum(op, a, b, shape), a, b, run.length, 8 if truncates else 16, vector
    )


def mul(op: Op, a: Operand, b: Operand, shape: Shape) -> Kernel | None:
    """It differs only where a result is so far out of range that it wraps."""
    run = _find_run(a.shape, b.shape)
    if run is None:
        return None
    plain, wraps = arithmetic.rescaled_product(op, a, b, shape), a.type == "UINT8" and run.repeats_one_value
    by = arithmetic.product_form(op, a, b).requantization

    def vector(a: Array, b: Array) -> Array:
        steps = multiply(a * b, by.multiplier, by.shift)
        return _through_int16(steps if wraps else saturate(steps, 16), by)

    return _with_vectors(plain, a, b, run.length, 8 if a.type == "UINT8" else 16, vector)

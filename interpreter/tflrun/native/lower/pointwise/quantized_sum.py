"""8-bit ADD and SUB, by an estimate that knows when it is exact.

The reference rounds five times, but only the last rounding is coarse. So its result is that of one weighted
sum, rounded once, unless that sum lies very near a half. Only such vectors take the reference's own steps.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tflparse.dtypes import integer_range
from tflrun.forms.pointwise import QuantizedSum
from tflrun.native.codegen.emit import Function, Pointer, Value, widened
from tflrun.native.codegen.loops import LoopNest, covering, load_strided, sweep
from tflrun.native.codegen.reducer import Reducer
from tflrun.native.codegen.requantize import high_multiply, rounding_shift
from tflrun.native.lower import Program, lowers
from tflrun.native.lower.pointwise.broadcasting import broadcast_nest
from tflrun.prepare.node import Node


class Estimate(NamedTuple):
    """`(a * a_weight + b * b_weight + offset) >> bits`, right if the bits shifted out reach `doubt`."""

    a_weight: int
    b_weight: int
    offset: int
    bits: int
    doubt: int


class Scaling(NamedTuple):
    """`fixed_point.multiply`, with a zero point to take off before it or to add after it."""

    zero_point: int
    left_shift: int
    multiplier: int
    right_shift: int

    @property
    def factor(self) -> float:
        return math.ldexp(self.multiplier, self.left_shift - self.right_shift - 31)


class SumSpec(NamedTuple):
    """The numbers are data, so that all sums of one shape share a function."""

    nest: LoopNest
    type: str
    sign: int


@lowers(QuantizedSum)
def lower_sum(program: Program, node: Node, form: QuantizedSum) -> None:
    output, by = node.outputs[0], form.requantization
    a, b = (
        Scaling(zero_point, form.left_shift, multiplier, -shift)
        for zero_point, multiplier, shift in zip(form.zero_points, form.multipliers, form.shifts, strict=True)
    )
    last = Scaling(by.zero_point, 0, by.multiplier.item(), -by.shift.item())
    tensors = *node.operands, output
    nest, buffers = broadcast_nest(program, tensors, 4 * program.cpu.lanes)
    bounds = np.array([by.low, by.high], output.dtype)
    numbers = np.array([*_estimate(a, b, last, form.sign), *a, *b, *last], np.int32)
    spec, cycles = SumSpec(nest, output.type, form.sign), 4 * output.size // program.cpu.lanes
    program.call(quantized_sum, spec, bounds, numbers, *buffers, parts=nest.parts, cycles=cycles)


def _estimate(a: Scaling, b: Scaling, last: Scaling, sign: int) -> Estimate:
    if last.right_shift < 8:
        return Estimate(0, 0, 0, 0, 1)  # the first roundings are coarse too: doubt everything
    a_weight, b_weight = a.factor * last.factor, sign * b.factor * last.factor
    offset = last.zero_point + 0.5 - a.zero_point * a_weight - b.zero_point * b_weight
    bits = 31 - int(255 * (a_weight + abs(b_weight)) + abs(offset) + 1).bit_length()
    # Our rounded weights are off by half a unit for each step of an operand. The reference is off by one
    # step of its common scale for each operand, and by half a step of its last product.
    error = 256 + math.ceil(math.ldexp(2.5, bits - last.right_shift))
    one = 1 << bits
    return Estimate(
        round(a_weight * one), round(b_weight * one), round(offset * one) + error, bits, 2 * error + 1
    )


def quantized_sum(f: Function, spec: SumSpec) -> None:
    nest, bounds, estimate = spec.nest, f.argument("i8"), f.argument("i32")
    (low, high), scalings = _fields(bounds, 2), estimate + len(Estimate._fields)
    a_weight, b_weight, offset, bits, doubt = _fields(estimate, len(Estimate._fields))
    fraction_mask = (bits.like(1) << bits) - 1

    def operands(sources: list[Pointer], start: Value | int, lanes: int) -> Iterator[Value]:
        for source, step in zip(sources, nest.steps, strict=False):
            yield widened(load_strided(source + start * step, lanes, step), spec.type)

    def store(target: Pointer, result: Value) -> None:
        """Saturating to constant bounds packs the lanes; the activation then takes fewer steps."""
        raised = Reducer.of("max", spec.type).combine(result.clip(*integer_range(spec.type)).to("i8"), low)
        target.store(Reducer.of("min", spec.type).combine(raised, high))

    for *sources, target in sweep(f, nest, [f.argument("i8") for _ in range(3)]):
        a, b = operands(sources, 0, nest.lanes)
        total = a * a_weight + b * b_weight + offset
        store(target, total >> bits)
        with f.when(_any_negative((total & fraction_mask) - doubt)):
            lanes = min(nest.lanes, f.cpu.lanes)
            for start in covering(f, nest.lanes, lanes):
                a, b = operands(sources, start, lanes)
                store(target + start, _exact_sum(a, b, spec.sign, scalings))


def _exact_sum(a: Value, b: Value, sign: int, scalings: Pointer) -> Value:
    def multiply(x: Value, left_shift: Value, multiplier: Value, right_shift: Value) -> Value:
        return rounding_shift(high_multiply(x << left_shift, multiplier), right_shift)

    count = len(Scaling._fields)
    (a_zero, *by_a), (b_zero, *by_b), (zero, *by_last) = (
        _fields(scalings + count * position, count) for position in range(3)
    )
    a, b = multiply(a - a_zero, *by_a), multiply(b - b_zero, *by_b)
    return multiply(a + b if sign > 0 else a - b, *by_last).clip(-(1 << 30), 1 << 30) + zero


def _fields(record: Pointer, count: int) -> list[Value]:
    return [(record + position).load() for position in range(count)]


def _any_negative(x: Value) -> Value:
    while x.lanes > x.f.cpu.lanes:
        x = x.first(x.lanes // 2) | x.shuffle(range(x.lanes // 2, x.lanes))
    return x.compare("slt", 0).any()

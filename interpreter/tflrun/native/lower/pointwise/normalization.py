"""Operators that scale each row by its total: softmax and L2 normalisation."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tflparse.dtypes import integer_range
from tflrun.forms.pointwise import L2Normalize, QuantizedSoftmax, Softmax
from tflrun.native.codegen.emit import ELEMENTS, Function, Generator, Pointer, Value, bits
from tflrun.native.codegen.float_math import exp_of_negative
from tflrun.native.codegen.loops import disjoint_vectors, indices
from tflrun.native.codegen.reducer import Reducer
from tflrun.native.codegen.requantize import high_multiply
from tflrun.native.lower import Program, lowers
from tflrun.numerics.fixed_point import INT32_MAX
from tflrun.prepare import Array
from tflrun.prepare.node import Node

_SUM_BITS = 12  # the integer bits of gemmlowp's sum of exponentials


class RowSpec(NamedTuple):
    width: int
    type: str
    output_type: str
    parameter: float  # beta or epsilon


def _call(
    program: Program, node: Node, generator: Generator, cycles: float, parameter: float, *tables: Array
) -> None:
    x, output = node.operands[0], node.outputs[0]
    rows, spec = x.size // x.shape[-1], RowSpec(x.shape[-1], x.type, output.type, parameter)
    program.call(generator, spec, *tables, x, output, parts=rows, cycles=int(cycles * x.size) + 20 * rows)


def _rows(f: Function, spec: RowSpec) -> Iterator[tuple[Pointer, Pointer]]:
    source, target = f.argument(ELEMENTS[spec.type]), f.argument(ELEMENTS[spec.output_type])
    with f.parts() as row:
        yield source + row * spec.width, target + row * spec.width


@lowers(L2Normalize)
def lower_l2_normalize(program: Program, node: Node, form: L2Normalize) -> None:
    _call(program, node, l2_normalize, 0.7, form.epsilon)


def l2_normalize(f: Function, spec: RowSpec) -> None:
    def squares(start: Value, lanes: int) -> Value:
        x = (source + start).load(lanes)
        return x * x

    for source, target in _rows(f, spec):
        total = Reducer.of("sum", spec.type).along(f, spec.width, squares)
        length = total.intrinsic("sqrt").max(spec.parameter)
        for start, lanes in disjoint_vectors(f, spec.width, f.cpu.lanes):
            (target + start).store((source + start).load(lanes) / length)


@lowers(Softmax, accepts=lambda _, form: 0 <= form.beta < math.inf)
def lower_softmax(program: Program, node: Node, form: Softmax) -> None:
    _call(program, node, softmax, 1.5, form.beta)


def softmax(f: Function, spec: RowSpec) -> None:
    def exponentials(start: Value, lanes: int) -> Value:
        below = (source + start).load(lanes) - greatest
        result = exp_of_negative(below if spec.parameter == 1 else below * spec.parameter)
        (target + start).store(result)
        return result

    for source, target in _rows(f, spec):
        greatest = Reducer.of("max", spec.type).of_row(source, spec.width)
        inverse = 1 / Reducer.of("sum", spec.type).along(f, spec.width, exponentials)
        for start, lanes in disjoint_vectors(f, spec.width, 4 * f.cpu.lanes):
            (target + start).store((target + start).load(lanes) * inverse)


@lowers(QuantizedSoftmax)
def lower_quantized_softmax(program: Program, node: Node, form: QuantizedSoftmax) -> None:
    _call(program, node, quantized_softmax, 5, 0, form.exponentials().astype(np.int64))


def quantized_softmax(f: Function, spec: RowSpec) -> None:
    def exponential(index: Value) -> Value:
        return (table + (greatest - (source + index).load()).to("i64", signed=False)).load()

    table, (lowest, highest) = f.argument("i64"), integer_range(spec.output_type)
    for source, target in _rows(f, spec):
        greatest, total = Reducer.of("max", spec.type).of_row(source, spec.width), [f.index(0)]
        with f.loop(0, spec.width, carry=total) as index:
            total[0] += exponential(index) + (1 << _SUM_BITS - 1) >> _SUM_BITS
        inverse, headroom = _reciprocal(total[0].min(INT32_MAX).to("i32"))
        inverse, shift = inverse.to("i64"), (_SUM_BITS + 31 - bits(target.element) - headroom).to("i64")
        half = f.index(1) << shift - 1
        for index in indices(f, spec.width):
            share = exponential(index) * inverse + (1 << 30) >> 31
            (target + index).store(((share + half >> shift) + lowest).min(highest).to(target.element))


def _reciprocal(x: Value) -> tuple[Value, Value]:
    """`transcendental.reciprocal` of a positive int32: the Q0 value, and the leading zeros of `x`."""
    headroom = x.f.call("llvm.ctlz.i32", "i32", 1, x, x.f.constant("i1", 0))
    half = (x << headroom).shift_in_zeros(1)
    guess = high_multiply(half, round(-32 / 17 * 2**29)) + round(48 / 17 * 2**29)
    for _ in range(3):
        guess += high_multiply(guess, (1 << 29) - high_multiply(half, guess)) << 2
    return guess.intrinsic("sadd.sat", guess), headroom

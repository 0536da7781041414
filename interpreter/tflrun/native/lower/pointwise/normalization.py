"""float32 operators that scale each row by its total: softmax and normalisations."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tflrun.forms.pointwise import L2Normalize, LogSoftmax, RmsNormalize, Softmax
from tflrun.native.codegen.emit import Function, Generator, Pointer, Value
from tflrun.native.codegen.float_math import exp_of_negative, log
from tflrun.native.codegen.loops import disjoint_vectors
from tflrun.native.codegen.reducer import Reducer
from tflrun.native.lower import Program, lowers
from tflrun.native.lower.program import Argument
from tflrun.prepare.node import Node

_SUM, _MAX = Reducer.of("sum", "FLOAT32"), Reducer.of("max", "FLOAT32")


class RowSpec(NamedTuple):
    width: int
    parameter: float  # beta or epsilon


def _call(
    program: Program,
    node: Node,
    generator: Generator,
    cycles: float,
    parameter: float,
    *tables: Argument,
) -> None:
    x, output = node.operands[0], node.outputs[0]
    rows, spec = x.size // x.shape[-1], RowSpec(x.shape[-1], parameter)
    total = int(cycles * x.size) + 20 * rows
    program.call(generator, spec, *tables, x, output, parts=rows, cycles=total)


def _rows(f: Function, spec: RowSpec) -> Iterator[tuple[Pointer, Pointer]]:
    source, target = f.argument("float"), f.argument("float")
    with f.parts() as row:
        yield source + row * spec.width, target + row * spec.width


@lowers(L2Normalize)
def lower_l2_normalize(program: Program, node: Node, form: L2Normalize) -> None:
    _call(program, node, l2_normalize, 0.7, form.epsilon)


def _sum_of_squares(row: Pointer, width: int) -> Value:
    def squares(start: Value, lanes: int) -> Value:
        x = (row + start).load(lanes)
        return x * x

    return _SUM.along(row.f, width, squares)


def l2_normalize(f: Function, spec: RowSpec) -> None:
    for source, target in _rows(f, spec):
        length = _sum_of_squares(source, spec.width).intrinsic("sqrt").max(spec.parameter)
        for start, lanes in disjoint_vectors(f, spec.width, f.cpu.lanes):
            (target + start).store((source + start).load(lanes) / length)


@lowers(RmsNormalize)
def lower_rms_normalize(program: Program, node: Node, form: RmsNormalize) -> None:
    _call(program, node, rms_normalize, 0.8, form.epsilon, node.operands[1])


def rms_normalize(f: Function, spec: RowSpec) -> None:
    gamma = f.argument("float")
    for source, target in _rows(f, spec):
        size = (_sum_of_squares(source, spec.width) / spec.width + spec.parameter).intrinsic("sqrt")
        for start, lanes in disjoint_vectors(f, spec.width, f.cpu.lanes):
            (target + start).store((source + start).load(lanes) / size * (gamma + start).load(lanes))


@lowers(LogSoftmax)
def lower_log_softmax(program: Program, node: Node, form: LogSoftmax) -> None:
    _call(program, node, log_softmax, 1.5, 0)


def log_softmax(f: Function, spec: RowSpec) -> None:
    def below(start: Value, lanes: int) -> Value:
        return (source + start).load(lanes) - greatest

    for source, target in _rows(f, spec):
        greatest = _MAX.of_row(source, spec.width)
        total = _SUM.along(f, spec.width, lambda *at: exp_of_negative(below(*at)))
        logarithm = log(total)
        for start, lanes in disjoint_vectors(f, spec.width, 4 * f.cpu.lanes):
            (target + start).store(below(start, lanes) - logarithm)


# Left to NumPy in SOFTMAX: a beta that is negative or infinite.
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
        greatest = _MAX.of_row(source, spec.width)
        inverse = 1 / _SUM.along(f, spec.width, exponentials)
        for start, lanes in disjoint_vectors(f, spec.width, 4 * f.cpu.lanes):
            (target + start).store((target + start).load(lanes) * inverse)

"""Softmax of integers, and its logarithm: each term is read from a table, once, then summed and scaled."""

from typing import NamedTuple

import numpy as np

from tflrun.forms.pointwise import QuantizedSoftmax
from tflrun.native.codegen.emit import ELEMENTS, Function, Pointer, Value, element_of, widened
from tflrun.native.codegen.loops import covering, fitting_lanes
from tflrun.native.codegen.reducer import Reducer, exact_sum
from tflrun.native.codegen.steps import Evaluation, evaluate
from tflrun.native.codegen.terms import Step, follow
from tflrun.native.lower import Program, lowers
from tflrun.prepare.node import Node

_TERM, _TOTAL, _DISTANCE, _GREATEST = range(4)  # the operands of the result
_LONGEST = 1 << 23  # row, whose float32 sum is then less than twice the exact one


class SoftmaxSpec(NamedTuple):
    width: int
    type: str
    output_type: str
    element: str  # of the table
    total: Reducer
    addend: tuple[Step, ...]
    result: tuple[Step, ...]


def _spec(node: Node, form: QuantizedSoftmax) -> SoftmaxSpec:
    x, terms = node.operands[0], form.terms()
    width, addends = x.shape[-1], form.addend.function(terms)
    term = terms.dtype, (0, terms.max().item())
    least, most = addends[0].item(), width * addends.max().item()  # each row has an element at distance 0
    if terms.dtype.kind == "f":
        reducer, total = Reducer.of("sum", "FLOAT32"), (terms.dtype, (least, 2 * most))
    else:
        most = (1 << most.bit_length()) - 1  # so that rows of like widths share their steps
        reducer, total = exact_sum("INT32", least, most), (np.dtype(np.int64), (least, most))
    result = follow(form.result, term, total, (np.dtype(f"u{x.dtype.itemsize}"), None), (x.dtype, None))
    element, addend = element_of(terms.dtype), follow(form.addend, term)
    return SoftmaxSpec(width, x.type, node.outputs[0].type, element, reducer, addend, result)


def _accepts(node: Node, form: QuantizedSoftmax) -> bool:
    spec = _spec(node, form)
    # Left to NumPy in SOFTMAX LOG_SOFTMAX: quantised rows of over 2^23 values.
    return bool(spec.addend and spec.result and spec.width <= _LONGEST and form.terms().min() >= 0)


@lowers(QuantizedSoftmax, accepts=_accepts)
def lower_quantized_softmax(program: Program, node: Node, form: QuantizedSoftmax) -> None:
    x, spec = node.operands[0], _spec(node, form)
    rows, rising = x.size // spec.width, form.terms()[::-1]
    work = {"parts": rows, "cycles": 2 * x.size + 20 * rows, "scratch": 4 * spec.width}
    program.call(quantized_softmax, spec, rising, x, node.outputs[0], **work)


def quantized_softmax(f: Function, spec: SoftmaxSpec) -> None:
    table, terms = f.argument(spec.element), f.scratch.view(spec.element)
    sources, targets = f.argument(ELEMENTS[spec.type]), f.argument(ELEMENTS[spec.output_type])
    furthest, lanes = 65535 if spec.type == "INT16" else 255, fitting_lanes(spec.width, 2 * f.cpu.lanes)
    with f.parts() as row:
        source, target = sources + row * spec.width, targets + row * spec.width
        greatest = widened(Reducer.of("max", spec.type).of_row(source, spec.width), spec.type)
        total = _gather(spec, table + (furthest - greatest.to("i64")), source, terms)
        of_row = Evaluation(f, spec.result).given({_TOTAL: total, _GREATEST: greatest})
        for start in covering(f, spec.width, lanes):
            distance = greatest.splat(lanes) - widened((source + start).load(lanes), spec.type)
            result = of_row.given({_TERM: (terms + start).load(lanes), _DISTANCE: distance}).result(lanes)
            (target + start).store(result.to(target.element))


def _gather(spec: SoftmaxSpec, by_element: Pointer, source: Pointer, terms: Pointer) -> Value:
    """Store a row's terms, and give its total."""
    f = source.f

    def addends(start: Value, lanes: int) -> Value:
        elements = ((source + start + lane).load().to("i64", spec.type != "UINT8") for lane in range(lanes))
        found = f.vector([(by_element + x).load() for x in elements])
        (terms + start).store(found)
        return evaluate(f, spec.addend, found).to(spec.total.element)

    if spec.element == "float":
        return spec.total.over(f, 0, spec.width, 1, lambda at: addends(at, 1))
    return spec.total.along(f, spec.width, addends)

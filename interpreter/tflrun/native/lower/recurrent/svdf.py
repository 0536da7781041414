"""SVDF. One call finds the newest features, and another moves them into the history and weighs that."""

from typing import NamedTuple

import numpy as np

from tflrun.forms.recurrent import IntegerSvdfMath, Svdf
from tflrun.native.codegen.emit import Function, Value, bits, element_of, widened
from tflrun.native.codegen.loops import disjoint_vectors, indices
from tflrun.native.codegen.reducer import Reducer
from tflrun.native.lower import Buffer, Program, lowers
from tflrun.native.lower.recurrent.arithmetic import activate, can_rescale, rescale, saturate
from tflrun.native.lower.recurrent.products import add_product, can_multiply, real_values
from tflrun.prepare.node import Node


class SvdfSpec(NamedTuple):
    filters: int
    pitch: int  # of the features' rows
    memory: int
    units: int
    element: str  # of the state
    math: IntegerSvdfMath | str


@lowers(Svdf, accepts=lambda _, form: can_rescale(form.math) and can_multiply(form.features))
def lower_svdf(program: Program, node: Node, form: Svdf) -> None:
    (filters, memory), (batch, units) = form.times.shape, node.outputs[0].shape
    features, newest = add_product(program, form.features, form.input, filters)
    bias = form.bias.value if form.bias else np.zeros(units, np.int32)
    if isinstance(form.math, IntegerSvdfMath):
        shares = form.math.state_zero_point * form.times.value.reshape(units, -1).sum(1, np.int64)
        bias = (bias - shares).astype(np.int32)
    if form.times.type == form.state.type:
        times = program.buffer(form.times)
    else:
        key = form.times.constant, form.times.scale
        times = program.shared(lambda: Buffer.of(real_values(form.times)), "dequantized", *key)
    spec = SvdfSpec(filters, features.pitch, memory, units, element_of(form.state.dtype), form.math)
    tensors = newest, times, bias, node.outputs[0], program.state(node, form.state)
    program.call(svdf, spec, *tensors, parts=batch, cycles=form.state.size // 2)


def svdf(f: Function, spec: SvdfSpec) -> None:
    filters, pitch, memory, units, element, math = spec
    lanes, span = f.cpu.lanes, filters * memory // units
    summed = Reducer.of("sum", "FLOAT32" if isinstance(math, str) else "INT32")
    features, times, bias = map(f.argument, (summed.element, element, summed.element))
    target, state = f.argument("float" if isinstance(math, str) else "i8"), f.argument(element)

    def products(start: Value, lanes: int) -> Value:
        past, weight = (widened((x + (unit * span + start)).load(lanes), "INT32") for x in (history, times))
        return past * weight

    with f.parts() as sequence:
        history, newest = state + sequence * (filters * memory), features + sequence * pitch
        if isinstance(math, IntegerSvdfMath):
            with f.loop(0, pitch, lanes) as start:
                feature = saturate(rescale((newest + start).load(lanes), math.to_state), bits(element))
                (newest + start).store(feature + math.state_zero_point)
        # Each filter's oldest feature moves to where the filter before it is about to get its newest.
        for start, count in disjoint_vectors(f, filters * memory - 1, 2 * lanes):
            (history + start).store((history + start + 1).load(count))
        for index in indices(f, filters):
            (history + (index * memory + memory - 1)).store((newest + index).load().to(element))
        for unit in indices(f, units):
            (newest + unit).store(summed.along(f, span, products))
        for start, count in disjoint_vectors(f, units, lanes):
            y = (newest + start).load(count) + (bias + start).load(count)
            y = (
                activate(y, math)
                if isinstance(math, str)
                else saturate(rescale(y, math.to_output), 8, math.zero_point)
            )
            (target + sequence * units + start).store(y.to(target.element))

"""The int8 LSTM and SVDF."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tflrun.forms.recurrent import CellMath, IntegerLstm, Multiplier, Svdf, SvdfMath
from tflrun.native.codegen.emit import Function, Pointer, Value
from tflrun.native.codegen.loops import ceil_div, disjoint_vectors, indices
from tflrun.native.codegen.reducer import Reducer
from tflrun.native.codegen.requantize import multiply
from tflrun.native.lower import Buffer, Program, lowers, raw_element
from tflrun.native.lower.recurrent.lstm import LstmSpec, add_lstm, blocks, each_step, has_own_states
from tflrun.native.lower.recurrent.matvec import GROUPS, PackedMatrix, packed, packed_gates
from tflrun.prepare import Array
from tflrun.prepare.node import Node


def _fit(*multipliers: Multiplier) -> bool:
    return all(shift <= 30 for _, shift in multipliers)


def _saturated(x: Value, bits: int = 16, zero_point: int = 0) -> Value:
    limit = 1 << bits - 1
    return x.clip(-limit - zero_point, limit - 1 - zero_point) + zero_point


def _takes_lstm(node: Node, form: IntegerLstm) -> bool:
    math = form.arithmetic()[0]
    return has_own_states(node, form.layer) and _fit(*math.inputs, *math.recurrent, math.added, math.hidden)


@lowers(IntegerLstm, accepts=_takes_lstm)
def lower_integer_lstm(program: Program, node: Node, form: IntegerLstm) -> None:
    layer, (math, squashes) = form.layer, form.arithmetic()
    weights = packed_gates(program, layer.weights, layer.biases, layer.input.zero_point)
    recurrent = packed_gates(program, layer.recurrent, (), layer.output_state.zero_point)
    tables = [program.shared(partial(_tabulated, squash), "int16 table", squash) for squash in squashes]
    add_lstm(program, node, layer, integer_lstm, program.cpu.lanes, math, weights, recurrent, *tables)


def _tabulated(function: Callable[[Array], Array]) -> Buffer:
    return Buffer.of(function(np.arange(1 << 16).astype(np.int16)).astype(np.int16))


def _look_up(table: Pointer, x: Value) -> Value:
    positions = x & 0xFFFF
    entries = [(table + positions.lane(lane).to("i64", signed=False)).load() for lane in range(x.lanes)]
    return x.f.vector(entries).to("i32")


def integer_lstm(f: Function, spec: tuple[LstmSpec, CellMath]) -> None:
    (layout, math), scratch = spec, f.scratch.view("i16")
    depth, cells = layout.depth, layout.cells
    weights = PackedMatrix(f, depth, scratch)
    recurrent = PackedMatrix(f, cells, scratch + (depth + depth % 2))
    logistic, tanh, cell_tanh = (f.argument("i16") for _ in range(3))

    def gate(index: int, fed: Value, recurred: Value) -> Value:
        total = _saturated(multiply(fed, *math.inputs[index]))
        total += _saturated(multiply(recurred, *math.recurrent[index]), math.recurrent_bits)
        return _look_up(tanh if index == 2 else logistic, _saturated(total))

    for x, output, h, c in each_step(f, layout, "i8", "i16"):
        weights.take(x)
        recurrent.take(h)
        for start, lanes in blocks(f, cells, layout.block):
            gates = map(gate, range(GROUPS), weights.sums(start), recurrent.sums(start))
            admit, forget, candidate, emit = (value.first(lanes) for value in gates)
            cell = multiply(forget * (c + start).load(lanes).to("i32"), *math.kept)
            cell = _saturated(cell + _saturated(multiply(admit * candidate, *math.added)))
            cell = cell.clip(-math.cell_clip, math.cell_clip) if math.cell_clip else cell
            (c + start).store(cell.to("i16"))
            hidden = multiply(emit * _look_up(cell_tanh, cell), *math.hidden)
            (output + start).store(_saturated(hidden, 8, math.zero_point).to("i8"))


class SvdfSpec(NamedTuple):
    depth: int
    filters: int
    memory: int
    units: int
    element: str  # of the state
    math: SvdfMath


@lowers(Svdf, accepts=lambda _, form: _fit(form.math.to_state, form.math.to_output))
def lower_svdf(program: Program, node: Node, form: Svdf) -> None:
    (filters, depth), (batch, units), lanes = form.features.shape, node.outputs[0].shape, program.cpu.lanes
    padded = filters + -filters % (GROUPS * lanes)

    def pack() -> Buffer:
        features = np.zeros((padded, depth), np.int8)
        features[:filters] = form.features.value
        groups = features.reshape(-1, GROUPS, lanes, depth).swapaxes(0, 1).reshape(GROUPS, -1, depth)
        return packed(groups, lanes, 0, form.input.zero_point)

    times = form.times.value.reshape(units, -1)
    bias = (form.bias.value if form.bias else 0) - form.math.state_zero_point * times.sum(1, np.int64)
    spec = SvdfSpec(depth, filters, form.times.shape[1], units, raw_element(form.state), form.math)
    features = program.shared(pack, "svdf", form.features.constant, form.input.zero_point)
    tensors = form.times, bias.astype(np.int32), form.input, node.outputs[0], program.state(node, form.state)
    cycles, scratch = node.kernel.macs // lanes, 4 * padded + 2 * (depth + 1)
    program.call(svdf, spec, features, *tensors, parts=batch, cycles=cycles, scratch=scratch)


def svdf(f: Function, spec: SvdfSpec) -> None:
    depth, filters, memory, units, element, math = spec
    newest, lanes, span = f.scratch.view("i32"), f.cpu.lanes, filters * memory // units
    rows = ceil_div(filters, GROUPS * lanes) * lanes
    features = PackedMatrix(f, depth, (newest + rows * GROUPS).view("i16"))
    times, bias, source, target, state = map(f.argument, (element, "i32", "i8", "i8", element))

    def products(start: Value, lanes: int) -> Value:
        past, weight = ((x + (unit * span + start)).load(lanes).to("i32") for x in (history, times))
        return past * weight

    with f.parts() as sequence:
        history = state + sequence * (filters * memory)
        features.take(source + sequence * depth)
        with f.loop(0, rows, lanes) as row:
            for group, total in enumerate(features.sums(row)):
                feature = _saturated(multiply(total, *math.to_state), int(element[1:]))
                (newest + row * GROUPS + group * lanes).store(feature + math.state_zero_point)
        # Each filter's oldest feature moves to where the filter before it is about to get its newest.
        for start, count in disjoint_vectors(f, filters * memory - 1, 2 * lanes):
            (history + start).store((history + start + 1).load(count))
        for index in indices(f, filters):
            (history + (index * memory + memory - 1)).store((newest + index).load().to(element))
        for unit in indices(f, units):
            (newest + unit).store(Reducer.of("sum", "INT32").along(f, span, products))
        for start, count in disjoint_vectors(f, units, lanes):
            scaled = multiply((newest + start).load(count) + (bias + start).load(count), *math.to_output)
            (target + sequence * units + start).store(_saturated(scaled, 8, math.zero_point).to("i8"))

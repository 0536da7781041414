"""LSTM's basic kernel: a join, a dense layer, and the arithmetic of a scan's cell."""

from tflrun.forms.linear import Dense
from tflrun.forms.recurrent import BASIC_ZERO_POINT, CELL, FORGET, INPUT, OUTPUT, BasicLstm, LstmMath
from tflrun.native.codegen.emit import Function
from tflrun.native.codegen.loops import covering, fitting_lanes
from tflrun.native.lower import Program, lowers, raw_element
from tflrun.native.lower.movement.copying import Strided, add_copy, copy_all
from tflrun.native.lower.recurrent.cells import GATE_CYCLES, LSTM_WRITERS, CellSpec, squash_tables
from tflrun.native.lower.registry import lowering_of
from tflrun.prepare.node import Node, fused

_GATES = INPUT, CELL, FORGET, OUTPUT  # in the order of their sums


def _dense_layer(node: Node, form: BasicLstm) -> Node:
    (_, _, weights, bias, _), (_, _, joined, sums) = node.operands, node.outputs
    dense = fused([node], Dense(joined, weights, bias, form.product), [sums])
    return dense.replace(inputs=[joined, weights, bias])


def _accepts(node: Node, form: BasicLstm) -> bool:
    dense = _dense_layer(node, form)
    return lowering_of(dense).accepts(dense, dense.form)


@lowers(BasicLstm, accepts=_accepts)
def lower_basic_lstm(program: Program, node: Node, form: BasicLstm) -> None:
    (x, h, _, _, c), (next_h, next_c, joined, sums) = node.operands, node.outputs
    x_now, h_now, c_now = (program.state(node, each) if each.is_variable else each for each in (x, h, c))
    (batch, units), dense = h.shape, _dense_layer(node, form)
    for part, source, offset in (x, x_now, 0), (h, h_now, x.shape[1]):
        target = Strided(joined, (joined.shape[1], 1), offset)
        add_copy(program, raw_element(part), part.shape, Strided(source), target)
    lowering_of(dense).lower(program, dense, dense.form)
    spec = CellSpec(form.math, units, len(_GATES), units, peephole_rows=0, has_norms=False)
    arguments = *squash_tables(program, form.squashes()), sums, c_now, next_h, next_c
    cycles = sums.size // program.cpu.lanes * GATE_CYCLES
    program.call(basic_cell, spec, *arguments, parts=batch, cycles=cycles)
    for state, stored, value in (h, h_now, next_h), (c, c_now, next_c):
        if state.is_variable:
            copy_all(program, state, value, stored)


def basic_cell(f: Function, spec: CellSpec) -> None:
    cell, units = LSTM_WRITERS[type(spec.math)](f, spec), spec.units
    narrow, wide = ("float", "float") if isinstance(spec.math, LstmMath) else ("i8", "i16")
    sums, c, next_h, next_c = map(f.argument, (wide, wide, narrow, wide))
    lanes = fitting_lanes(units, f.cpu.lanes)
    with f.parts() as row:
        for start in covering(f, units, lanes):
            at, totals = row * units + start, sums + (row * spec.gates * units + start)
            admit, candidate, forget, output = (
                cell.squash(gate, (totals + position * units).load(lanes).to(cell.element))
                for position, gate in enumerate(_GATES)
            )
            new = cell.update((c + at).load(lanes).to(cell.element), forget, admit, candidate)
            (next_c + at).store(new.to(wide))
            h = cell.emit(new, output, narrow)
            (next_h + at).store(h if h.is_real else (h + BASIC_ZERO_POINT).to(narrow))

"""The float LSTM. The four gates of a vector of cells are summed together, and never leave the registers."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from tflrun.forms.recurrent import Lstm
from tflrun.native.codegen.emit import Function, Generator, Pointer, Value
from tflrun.native.codegen.float_math import logistic, tanh
from tflrun.native.codegen.loops import ceil_div, copy_run
from tflrun.native.lower import Buffer, Program, lowers
from tflrun.prepare import Array
from tflrun.prepare.node import Node


class LstmSpec(NamedTuple):
    batch: int
    steps: int
    depth: int
    cells: int
    time_major: bool
    cell_clip: float
    block: int  # cells whose weights lie together


def has_own_states(node: Node, form: Lstm) -> bool:
    return form.output_state.index != form.cell_state.index and not form.input.is_variable


def add_lstm(
    program: Program,
    node: Node,
    form: Lstm,
    generator: Generator,
    block: int,
    math: Hashable,
    *tables: Buffer,
) -> None:
    """The generator's spec is an LstmSpec and `math`. It takes the tables, then what `each_step` does."""
    cells, depth = form.weights[0].shape
    batch, rows = form.cell_state.size // cells, form.input.size // depth
    spec = LstmSpec(batch, rows // batch, depth, cells, form.time_major, form.cell_clip, block), math
    h, c = (program.state(node, state) for state in (form.output_state, form.cell_state))
    tensors = form.input, node.outputs[0], h, c
    cycles, scratch = rows * 8 * cells * (depth + cells) // block, 3 * (depth + cells + 2)
    program.call(generator, spec, *tables, *tensors, parts=batch, cycles=cycles, scratch=scratch)


def each_step(f: Function, spec: LstmSpec, element: str, cell_element: str) -> Iterator[tuple[Pointer, ...]]:
    """Where the step's input and output are, then `h` and `c`. The output becomes the next `h`."""
    source, target, output_state, cell_state = map(f.argument, (element, element, element, cell_element))
    with f.parts() as sequence, f.loop(0, spec.steps) as step:
        h, c = output_state + sequence * spec.cells, cell_state + sequence * spec.cells
        row = step * spec.batch + sequence if spec.time_major else sequence * spec.steps + step
        yield source + row * spec.depth, (output := target + row * spec.cells), h, c
        copy_run(output, h, spec.cells)


@lowers(Lstm, accepts=has_own_states)
def lower_lstm(program: Program, node: Node, form: Lstm) -> None:
    block = 2 * program.cpu.lanes
    constants = [x.constant for x in form.biases + form.weights + form.recurrent]
    weights = program.shared(lambda: Buffer.of(_packed(form, block)), "lstm", *constants)
    add_lstm(program, node, form, lstm, block, None, weights)


def _packed(form: Lstm, block: int) -> Array:
    """[blocks, 1 + depth + cells, gates, block]: the bias, the weights, and the recurrent weights."""
    cells, depth = form.weights[0].shape
    whole = np.zeros((4, ceil_div(cells, block) * block, 1 + depth + cells), np.float32)
    for gate, operands in enumerate(zip(form.biases, form.weights, form.recurrent, strict=True)):
        whole[gate, :cells] = np.hstack([operand.value.reshape(cells, -1) for operand in operands])
    return whole.reshape(4, -1, block, whole.shape[2]).transpose(1, 3, 0, 2)


def lstm(f: Function, spec: tuple[LstmSpec, None]) -> None:
    layout, weights = spec[0], f.argument("float")
    depth, cells, block = layout.depth, layout.cells, layout.block

    def gates_at(row: Pointer) -> list[Value]:
        return [(row + gate * block).load(block) for gate in range(4)]

    def accumulate(sums: list[Value], rows: Pointer, x: Pointer, count: int) -> None:
        with f.loop(0, count, carry=sums) as index:
            factor, row = (x + index).load().splat(block), gates_at(rows + index * (4 * block))
            sums[:] = [weight.multiply_add(factor, total) for weight, total in zip(row, sums, strict=True)]

    for x, output, h, c in each_step(f, layout, "float", "float"):
        for start, lanes in blocks(f, cells, block):
            packed = weights + start * (4 * (1 + depth + cells))
            sums = gates_at(packed)
            accumulate(sums, packed + 4 * block, x, depth)
            accumulate(sums, packed + 4 * block * (1 + depth), h, cells)
            update_cells([total.first(lanes) for total in sums], c + start, output + start, layout.cell_clip)


def update_cells(sums: list[Value], c: Pointer, output: Pointer, cell_clip: float) -> None:
    admit, forget, candidate, emit = sums
    cell = logistic(forget) * c.load(admit.lanes) + logistic(admit) * tanh(candidate)
    cell = cell.clip(-cell_clip, cell_clip)
    c.store(cell)
    output.store(logistic(emit) * tanh(cell))


def blocks(f: Function, cells: int, block: int) -> Iterator[tuple[Value, int]]:
    whole = cells - cells % block
    if whole:
        with f.loop(0, whole, block) as start:
            yield start, block
    if cells % block:
        yield f.index(whole), cells % block

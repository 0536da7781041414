"""The float LSTM. The four gates of a vector of cells are summed together, and never leave the registers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tflrun.forms.recurrent import Lstm
from tflrun.native.codegen.emit import Function, Pointer, Value
from tflrun.native.codegen.float_math import logistic, tanh
from tflrun.native.codegen.loops import indices
from tflrun.native.lower.movement.copying import copy_run
from tflrun.native.lower.program import Buffer, Program
from tflrun.native.lower.registry import lowers
from tflrun.prepare import Array
from tflrun.prepare.node import Node


class LstmSpec(NamedTuple):
    batch: int
    steps: int
    depth: int
    cells: int
    step_stride: int  # in rows of the input and the output
    batch_stride: int
    cell_clip: float
    block: int  # cells whose weights lie together

    @staticmethod
    def of(form: Lstm, block: int) -> LstmSpec:
        cells, depth = form.weights[0].shape
        batch = form.cell_state.size // cells
        steps = form.input.size // (batch * depth)
        strides = (batch, 1) if form.time_major else (1, steps)
        return LstmSpec(batch, steps, depth, cells, *strides, form.cell_clip, block)

    @property
    def cycles(self) -> int:
        return self.batch * self.steps * 8 * self.cells * (self.depth + self.cells) // self.block


def has_own_states(node: Node, form: Lstm) -> bool:
    return form.output_state.id != form.cell_state.id and not form.input.is_variable


@lowers(Lstm, accepts=has_own_states)
def lower_lstm(program: Program, node: Node, form: Lstm) -> None:
    layout = LstmSpec.of(form, 2 * program.cpu.lanes)
    constants = [x.constant for x in (*form.biases, *form.weights, *form.recurrent)]
    program.call(
        lstm,
        layout,
        program.shared(lambda: Buffer.of(_packed(form, layout.block)), "lstm", *constants),
        program.tensor(form.input),
        program.tensor(node.outputs[0]),
        *(program.state(node, state) for state in (form.output_state, form.cell_state)),
        parts=layout.batch,
        cycles=layout.cycles,
    )


def _packed(form: Lstm, block: int) -> Array:
    """[blocks, 1 + depth + cells, gates, block]: the bias, the weights, and the recurrent weights."""
    cells, depth = form.weights[0].shape
    whole = np.zeros((4, -(-cells // block) * block, 1 + depth + cells), np.float32)
    for gate, operands in enumerate(zip(form.biases, form.weights, form.recurrent, strict=True)):
        whole[gate, :cells] = np.hstack([operand.value.reshape(cells, -1) for operand in operands])
    return whole.reshape(4, -1, block, whole.shape[2]).transpose(1, 3, 0, 2)


def lstm(f: Function, spec: LstmSpec) -> None:
    depth, cells, block = spec.depth, spec.cells, spec.block
    weights, source, target, output_state, cell_state = (f.argument("float") for _ in range(5))

    def gates_at(row: Pointer) -> list[Value]:
        return [(row + gate * block).load(block) for gate in range(4)]

    def accumulate(sums: list[Value], rows: Pointer, x: Pointer, count: int) -> None:
        with f.loop(0, count, carry=sums) as index:
            factor, row = (x + index).load().splat(block), gates_at(rows + index * (4 * block))
            sums[:] = [weight.multiply_add(factor, total) for weight, total in zip(row, sums, strict=True)]

    with f.parts() as sequence:
        h, c = output_state + sequence * cells, cell_state + sequence * cells
        for step in indices(f, spec.steps):
            row = step * spec.step_stride + sequence * spec.batch_stride
            output = target + row * cells
            for start, lanes in blocks(f, cells, block):
                packed = weights + start * (4 * (1 + depth + cells))
                sums = gates_at(packed)
                accumulate(sums, packed + 4 * block, source + row * depth, depth)
                accumulate(sums, packed + 4 * block * (1 + depth), h, cells)
                update_cells([x.first(lanes) for x in sums], c + start, output + start, spec.cell_clip)
            copy_run(output, h, cells)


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

"""LSTM, RNN and GRU. One call multiplies each input for all steps at once, and another takes the steps."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from tflrun.forms.recurrent import Cell, Product, Recurrence, Scan
from tflrun.native.codegen.emit import Function, Pointer, Value, bits, element_of
from tflrun.native.codegen.loops import copy_run, fill_run
from tflrun.native.lower import Buffer, Program, lowers
from tflrun.native.lower.recurrent.arithmetic import can_rescale
from tflrun.native.lower.recurrent.cells import GATE_CYCLES, WRITERS, CellSpec, squash_tables
from tflrun.native.lower.recurrent.products import (
    Matrix,
    ProductSpec,
    Rows,
    add_product,
    area_starts,
    can_multiply,
    pack,
)
from tflrun.prepare import Operand
from tflrun.prepare.node import Node


class StateSpec(NamedTuple):
    element: str
    width: int
    is_kept: bool


class Placement(NamedTuple):
    """Where each step of each sequence has its row, in elements."""

    start: int
    step: int
    sequence: int

    def of(self, step: Value, sequence: Value) -> Value:
        return step * self.step + sequence * self.sequence + self.start


class ScanSpec(NamedTuple):
    cell: CellSpec
    recurrent: ProductSpec
    projection: ProductSpec | None
    inputs: int
    states: tuple[StateSpec, ...]
    sequences: Rows
    steps: int
    backwards: bool
    fed: Placement
    output: Placement

    @property
    def products(self) -> list[ProductSpec]:
        return [self.recurrent, *filter(None, [self.projection])]

    @property
    def pitch(self) -> int:
        """Of the states in scratch memory. Before its projection, `h` is as long as `c` and may be int16."""
        widening = bits(self.products[-1].source) // bits(self.recurrent.source)
        return widening * max(product.pitch for product in self.products)

    @property
    def areas(self) -> list[int]:
        """The sums, the staged rows, and each state."""
        rows = self.sequences
        sums = rows.size * max(product.sum_bytes for product in self.products)
        staged = max(product.staged_bytes(rows) for product in self.products)
        return area_starts(
            [sums, staged, *(rows.size * self.pitch * bits(x.element) // 8 for x in self.states)]
        )


def _products(cell: Cell) -> list[Product]:
    return [*cell.inputs, cell.recurrent, *filter(None, [cell.projection])]


def _accepts(node: Node, form: Recurrence) -> bool:
    # Left to NumPy in *LSTM *RNN GRU SVDF: parameters computed at run time; gates whose weights differ in
    # kind; states in float16 or bfloat16; scales from 2^30; rows of over 65,536 inputs, or 32,768 in the
    # uint8 LSTM.
    if any(x.is_variable for scan in form.scans for x in scan.inputs):
        return False
    cells = [scan.cell() for scan in form.scans]
    return all(can_rescale(cell.math) and all(map(can_multiply, _products(cell))) for cell in cells)


@lowers(Recurrence, accepts=_accepts)
def lower_recurrence(program: Program, node: Node, form: Recurrence) -> None:
    start = 0
    for scan, output in zip(form.scans, (node.outputs[0], node.outputs[-1]), strict=False):
        _add_scan(program, node, form, scan, output, start)
        start += scan.states[0].size // form.batch if len(node.outputs) == 1 else 0


def _add_scan(
    program: Program, node: Node, form: Recurrence, scan: Scan, output: Operand, start: int
) -> None:
    cell, batch = scan.cell(), form.batch
    states = tuple(
        StateSpec(element_of(x.dtype), x.size // batch, scan.remembers and x.is_variable) for x in scan.states
    )
    fed = [add_product(program, *pair, cell.units) for pair in zip(cell.inputs, scan.inputs, strict=True)]
    recurrent, constants = pack(program, cell.recurrent, cell.units)
    projection = None
    if cell.projection:
        projection, more = pack(program, cell.projection, states[0].width)
        constants += more
    for vectors in (cell.peepholes, cell.norms):
        if vectors is not None:
            constants.append(program.shared(partial(Buffer.of, vectors), "recurrent vectors", vectors))
    constants += squash_tables(program, cell.squashes)

    def placement(start: int, width: int, has_steps: bool = True) -> Placement:
        step, sequence = (batch, 1) if form.time_major else (1, form.steps)
        return Placement(start, step * width, sequence * width) if has_steps else Placement(start, 0, width)

    peephole_rows = 0 if cell.peepholes is None else len(cell.peepholes)
    spec = ScanSpec(
        CellSpec(
            cell.math, cell.units, recurrent.gates, recurrent.pitch, peephole_rows, cell.norms is not None
        ),
        recurrent,
        projection,
        len(fed),
        states,
        Rows.of(batch, program.threads),
        form.steps,
        scan.backwards,
        placement(0, recurrent.columns),
        placement(start, output.shape[-1], output.size == form.steps * batch * output.shape[-1]),
    )
    lanes = program.cpu.lanes
    step_cycles = sum(x.cycles(lanes) for x in spec.products) + recurrent.columns // lanes * GATE_CYCLES
    program.call(
        take_steps,
        spec,
        *constants,
        *(sums for _, sums in fed),
        *(program.state(node, x) if x.is_variable else x for x in scan.states),
        output,
        parts=spec.sequences.parts,
        cycles=form.steps * batch * step_cycles,
        scratch=spec.areas[-1],
    )


def take_steps(f: Function, spec: ScanSpec) -> None:
    """A part is a group of sequences, which take each step together and so share a pass over the weights."""
    rows, lanes = spec.sequences, f.cpu.lanes
    sums, staged, *local = (f.scratch + start for start in spec.areas[:-1])
    sums, projected = sums.view(spec.recurrent.sum), sums.view(spec.products[-1].sum)
    recurrent = Matrix(f, spec.recurrent, rows, staged)
    projection = Matrix(f, spec.projection, rows, staged) if spec.projection else None
    cell = WRITERS[type(spec.cell.math)](f, spec.cell)
    fed = [f.argument(sums.element) for _ in range(spec.inputs)]
    stored = [f.argument(state.element) for state in spec.states]
    output = f.argument(stored[0].element)

    def sequences() -> Iterator[tuple[Value, Value, list[Pointer]]]:
        """Each one's place in the group and in the batch, and its states."""
        with f.loop(0, rows.in_part(part)) as row:
            states = [at.view(x.element) + row * spec.pitch for at, x in zip(local, stored, strict=True)]
            yield row, part * rows.size + row, states

    with f.parts() as part:
        for _, sequence, states in sequences():
            for state, source, target in zip(spec.states, stored, states, strict=True):
                fill_run(target + state.width, spec.pitch - state.width, 0)  # junk might be slow subnormals
                copy_run(source + sequence * state.width, target, state.width)
        with f.loop(0, spec.steps) as count:
            step = spec.steps - 1 - count if spec.backwards else count
            for row, _, states in sequences():
                recurrent.stage(row, states[0])
            recurrent.multiply(sums)
            for row, sequence, states in sequences():
                terms = [x + spec.fed.of(step, sequence) for x in fed]
                cell.step([*terms, sums + row * spec.recurrent.columns], states, sequence)
                if projection:
                    projection.stage(row, states[0].view(projection.spec.source))
            if projection:
                projection.multiply(projected)
            for row, sequence, states in sequences():
                if projection:
                    with f.loop(0, projection.spec.columns, lanes) as at:
                        total = (projected + row * projection.spec.columns + at).load(lanes)
                        (states[0] + at).store(cell.projected(total))
                copy_run(states[0], output + spec.output.of(step, sequence), spec.states[0].width)
        for _, sequence, states in sequences():
            for state, source, target in zip(spec.states, states, stored, strict=True):
                if state.is_kept:
                    copy_run(source, target + sequence * state.width, state.width)

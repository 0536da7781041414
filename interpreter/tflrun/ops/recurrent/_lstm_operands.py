"""An LSTM's many operands, by name and checked against each other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tflparse import ValidationError
from tflrun.forms.recurrent import CELL, FORGET, INPUT, OUTPUT
from tflrun.prepare import Operand
from tflrun.prepare.checks import require

GATE_NAMES = ("input", "forget", "cell", "output")
PARAMETER_COUNT = 17  # weights, recurrent weights, peepholes, biases and the projection


class LstmOperands(NamedTuple):
    """Each list has an entry for each gate, or none. A coupled LSTM (CIFG) has no input gate."""

    weights: list[Operand]
    recurrent: list[Operand]
    biases: list[Operand]
    norms: list[Operand]
    auxiliary: list[Operand]
    peepholes: dict[int, Operand]  # by gate; the cell gate has none
    projection: Operand | None
    projection_bias: Operand | None
    output_state: Operand
    cell_state: Operand

    @staticmethod
    def of(
        parameters: Sequence[Operand | None],
        states: Sequence[Operand | None],
        norms: Sequence[Operand | None] = (),
        auxiliary: Sequence[Operand | None] = (),
    ) -> LstmOperands:
        """From the schema's order."""
        gates = range(INPUT if parameters[0] else FORGET, 0)
        peepholes = [*parameters[8:10], None, parameters[10]]
        seeing = [gate for gate in gates if gate != CELL and any(peepholes[FORGET:])]
        output_state, cell_state = states
        if output_state is None or cell_state is None:
            raise ValidationError("a state tensor is missing")
        require(parameters[0] or not parameters[4], "the input gate has recurrent weights but no weights")
        require(parameters[15] or not parameters[16], "there is a projection bias but no projection")
        return LstmOperands(
            weights=_for_gates(parameters[:4], gates, "weights"),
            recurrent=_for_gates(parameters[4:8], gates, "recurrent weights"),
            biases=_for_gates(parameters[11:15], gates, "bias"),
            norms=_for_gates(norms, gates, "layer norm") if any(norms) else [],
            auxiliary=_for_gates(auxiliary, gates, "auxiliary weights") if any(auxiliary) else [],
            peepholes=dict(zip(seeing, _for_gates(peepholes, seeing, "peephole"), strict=True)),
            projection=parameters[15],
            projection_bias=parameters[16],
            output_state=output_state,
            cell_state=cell_state,
        )

    @property
    def coupled(self) -> bool:
        return len(self.weights) == 3

    @property
    def gates(self) -> range:
        return range(-len(self.weights), 0)

    @property
    def is_plain(self) -> bool:
        return not (self.coupled or self.factors or self.projection)

    @property
    def cells(self) -> int:
        return self.biases[OUTPUT].size

    @property
    def width(self) -> int:
        """Of the output."""
        return self.projection.shape[0] if self.projection else self.cells

    @property
    def matrices(self) -> list[Operand]:
        return [*self.weights, *self.recurrent, *self.auxiliary, *filter(None, [self.projection])]

    @property
    def offsets(self) -> list[Operand]:
        return [*self.biases, *filter(None, [self.projection_bias])]

    @property
    def factors(self) -> list[Operand]:
        return [*self.norms, *self.peepholes.values()]

    def check_shapes(self, x: Operand, second: Operand | None) -> None:
        cells = self.cells
        if self.projection:
            self.projection.require_rank(2)
            self.projection.require_shape(self.width, cells)
        if self.projection_bias:
            self.projection_bias.require_shape(self.width)
        for vector in (*self.biases, *self.factors):
            vector.require_shape(cells)
        for matrix in self.weights:
            matrix.require_shape(cells, x.shape[-1])
        for matrix in self.auxiliary:
            matrix.require_shape(cells, second.shape[-1] if second else 0)
        for matrix in self.recurrent:
            is_diagonal = matrix.rank == 1 and self.width == cells and x.type == "FLOAT32"
            matrix.require_shape(*((cells,) if is_diagonal else (cells, self.width)))
        require(all(matrix.size for matrix in self.matrices), "a weight matrix is empty")


def _for_gates(operands: Sequence[Operand | None], gates: Sequence[int], what: str) -> list[Operand]:
    present = []
    for gate in gates:
        if (operand := operands[gate]) is None:
            raise ValidationError(f"the {GATE_NAMES[gate]} gate has no {what}")
        present.append(operand)
    return present

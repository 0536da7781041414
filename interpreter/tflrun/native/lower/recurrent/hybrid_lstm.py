"""The LSTM with dynamic-range weights: integer products, and then the float cell."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tflrun.forms.recurrent import HybridLstm
from tflrun.native.codegen.emit import Function, Pointer, Value
from tflrun.native.codegen.loops import indices
from tflrun.native.lower.linear.hybrid import quantize_row
from tflrun.native.lower.movement.copying import copy_run
from tflrun.native.lower.program import Buffer, Program
from tflrun.native.lower.recurrent.lstm import LstmSpec, blocks, has_own_states, update_cells
from tflrun.native.lower.recurrent.matvec import GROUPS, PackedMatrix, packed_gates
from tflrun.native.lower.registry import lowers
from tflrun.prepare.node import Node

_DEEPEST = 1 << 16  # products that surely fit in an int32 sum


class HybridLstmSpec(NamedTuple):
    layout: LstmSpec
    asymmetric: bool


def _accepts(node: Node, form: HybridLstm) -> bool:
    return has_own_states(node, form.layer) and max(form.layer.weights[0].shape) <= _DEEPEST


@lowers(HybridLstm, accepts=_accepts)
def lower_hybrid_lstm(program: Program, node: Node, form: HybridLstm) -> None:
    layer, sides = form.layer, (form.layer.weights, form.layer.recurrent)
    layout = LstmSpec.of(layer, program.cpu.lanes)
    program.call(
        hybrid_lstm,
        HybridLstmSpec(layout, form.asymmetric),
        *(packed_gates(program, side) for side in sides),
        Buffer.of(np.array([x.scale for side in sides for x in side], np.float32)),
        program.shared(
            lambda: Buffer.of(np.stack([x.value for x in layer.biases])),
            "stacked",
            *(x.constant for x in layer.biases),
        ),
        program.tensor(layer.input),
        program.tensor(node.outputs[0]),
        *(program.state(node, state) for state in (layer.output_state, layer.cell_state)),
        parts=layout.batch,
        cycles=layout.cycles,
        scratch=3 * (layout.depth + layout.cells + 2),
    )


def hybrid_lstm(f: Function, spec: HybridLstmSpec) -> None:
    layout, staged = spec.layout, f.scratch.view("i16")
    depth, cells = layout.depth, layout.cells
    weights, recurrent = PackedMatrix(f, depth, staged), PackedMatrix(f, cells, staged + (depth + 1))
    quantized = (staged + (depth + cells + 2)).view("i8")
    scales, biases, source, target, output_state, cell_state = (f.argument("float") for _ in range(6))

    def take(matrix: PackedMatrix, vector: Pointer, weight_scales: Pointer) -> list[Value]:
        """Gives what each gate's sum is to be multiplied by."""
        scale, zero_point = quantize_row(vector, quantized, matrix.depth, spec.asymmetric)
        matrix.take(quantized, zero_point.to("i16"))
        return [scale * (weight_scales + gate).load() for gate in range(GROUPS)]

    with f.parts() as sequence:
        h, c = output_state + sequence * cells, cell_state + sequence * cells
        for step in indices(f, layout.steps):
            row = step * layout.step_stride + sequence * layout.batch_stride
            factors = take(weights, source + row * depth, scales), take(recurrent, h, scales + GROUPS)
            for start, lanes in blocks(f, cells, layout.block):
                sums = [(biases + (start + gate * cells)).load(lanes) for gate in range(GROUPS)]
                for matrix, side in zip((weights, recurrent), factors, strict=True):
                    terms = zip(sums, matrix.sums(start), side, strict=True)
                    sums = [total + x.first(lanes).to("float") * factor for total, x, factor in terms]
                update_cells(sums, c + start, h + start, layout.cell_clip)
            copy_run(h, target + row * cells, cells)

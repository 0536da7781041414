"""The LSTM with dynamic-range weights: integer products, and then the float cell."""

import numpy as np

from tflrun.forms.recurrent import HybridLstm
from tflrun.native.codegen.emit import Function, Pointer, Value
from tflrun.native.lower import Buffer, Program, lowers
from tflrun.native.lower.linear.hybrid import quantize_row
from tflrun.native.lower.recurrent.lstm import (
    LstmSpec,
    add_lstm,
    blocks,
    each_step,
    has_own_states,
    update_cells,
)
from tflrun.native.lower.recurrent.matvec import GROUPS, PackedMatrix, packed_gates
from tflrun.prepare.node import Node

_DEEPEST = 1 << 16  # products that surely fit in an int32 sum


def _accepts(node: Node, form: HybridLstm) -> bool:
    return has_own_states(node, form.layer) and max(form.layer.weights[0].shape) <= _DEEPEST


@lowers(HybridLstm, accepts=_accepts)
def lower_hybrid_lstm(program: Program, node: Node, form: HybridLstm) -> None:
    layer, sides = form.layer, (form.layer.weights, form.layer.recurrent)
    weights = [packed_gates(program, side) for side in sides]
    scales = Buffer.of(np.array([x.scale for side in sides for x in side], np.float32))
    biases = map(program.buffer, layer.biases)
    add_lstm(program, node, layer, hybrid_lstm, program.cpu.lanes, form.asymmetric, *weights, scales, *biases)


def hybrid_lstm(f: Function, spec: tuple[LstmSpec, bool]) -> None:
    (layout, asymmetric), staged = spec, f.scratch.view("i16")
    depth, cells = layout.depth, layout.cells
    weights, recurrent = PackedMatrix(f, depth, staged), PackedMatrix(f, cells, staged + (depth + 1))
    quantized = (staged + (depth + cells + 2)).view("i8")
    scales, *biases = (f.argument("float") for _ in range(1 + GROUPS))

    def take(matrix: PackedMatrix, vector: Pointer, weight_scales: Pointer) -> list[Value]:
        """Gives what each gate's sum is to be multiplied by."""
        scale, zero_point = quantize_row(vector, quantized, matrix.depth, asymmetric)
        matrix.take(quantized, zero_point.to("i16"))
        return [scale * (weight_scales + gate).load() for gate in range(GROUPS)]

    for x, output, h, c in each_step(f, layout, "float", "float"):
        factors = take(weights, x, scales), take(recurrent, h, scales + GROUPS)
        for start, lanes in blocks(f, cells, layout.block):
            sums = [(bias + start).load(lanes) for bias in biases]
            for matrix, side in zip((weights, recurrent), factors, strict=True):
                terms = zip(sums, matrix.sums(start), side, strict=True)
                sums = [total + term.first(lanes).to("float") * factor for total, term, factor in terms]
            update_cells(sums, c + start, output + start, layout.cell_clip)

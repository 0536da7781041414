"""Products of int8 weights with one vector at a time, as recurrent layers need them."""

from collections.abc import Sequence

import numpy as np

from tflrun.native.codegen.emit import Function, Number, Pointer, Value
from tflrun.native.codegen.instructions import dot_pairs
from tflrun.native.codegen.loops import ceil_div, covering, fitting_lanes
from tflrun.native.lower import Buffer, Program
from tflrun.prepare import Array, Operand

GROUPS = 4  # vectors of sums that are worked out together: an LSTM's gates


def packed(weights: Array, lanes: int, bias: Array | int = 0, zero_point: int = 0) -> Buffer:
    """From [groups, rows, depth]. Each block of rows has its sums' starts, then [pairs, groups, lanes, 2]."""
    _, rows, depth = weights.shape
    blocks, pairs = ceil_div(rows, lanes), ceil_div(depth, 2)
    padded = np.zeros((GROUPS, blocks * lanes, 2 * pairs), np.int8)
    padded[:, :rows, :depth] = weights
    starts = np.zeros(padded.shape[:2], np.int32)
    starts[:, :rows] = bias - zero_point * weights.sum(2, np.int64)
    by_block = (
        starts.reshape(GROUPS, blocks, lanes).swapaxes(0, 1).copy().view(np.int8),
        padded.reshape(GROUPS, blocks, lanes, pairs, 2).transpose(1, 3, 0, 2, 4),
    )
    return Buffer.of(np.hstack([x.reshape(blocks, -1) for x in by_block]))


def packed_gates(
    program: Program, weights: Sequence[Operand], biases: Sequence[Operand] = (), zero_point: int = 0
) -> Buffer:
    def pack() -> Buffer:
        bias = np.stack([x.value for x in biases]) if biases else 0
        return packed(np.stack([x.value.view(np.int8) for x in weights]), program.cpu.lanes, bias, zero_point)

    return program.shared(pack, "gates", zero_point, *(x.constant for x in (*weights, *biases)))


class PackedMatrix:
    """Takes the buffer of `packed` from the arguments. It holds the vector as int16 in `staged`."""

    def __init__(self, f: Function, depth: int, staged: Pointer) -> None:
        self.f, self.depth, self.staged = f, depth, staged
        self.blocks = f.argument("i8")

    def take(self, vector: Pointer, zero_point: Number = 0) -> None:
        lanes = fitting_lanes(self.depth, 2 * self.f.cpu.lanes)
        for start in covering(self.f, self.depth, lanes):
            (self.staged + start).store((vector + start).load(lanes).to("i16") - zero_point)

    def sums(self, row: Value) -> list[Value]:
        """For each group, of the block that starts at this row."""
        lanes, pairs = self.f.cpu.lanes, ceil_div(self.depth, 2)
        block = self.blocks + row * ((2 + pairs) * 2 * GROUPS)
        totals = [(block.view("i32") + group * lanes).load(lanes) for group in range(GROUPS)]
        with self.f.loop(0, pairs, carry=totals) as index:
            pair = (self.staged.view("i32") + index).load().splat(lanes).reinterpret("i16")
            weights = block + (2 + index) * (2 * GROUPS * lanes)
            factors = [(weights + 2 * lanes * group).load(2 * lanes).to("i16") for group in range(GROUPS)]
            totals[:] = dot_pairs(totals, pair, factors)
        return totals

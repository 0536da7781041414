"""Products of int8 weights with one vector at a time, as recurrent layers need them."""

from __future__ import annotations

import numpy as np

from tflrun.native.codegen.emit import Function, Number, Pointer, Value
from tflrun.native.codegen.instructions import dot_pairs
from tflrun.native.codegen.loops import covering, fitting_lanes
from tflrun.native.lower.program import Buffer, Program
from tflrun.prepare import Array

GROUPS = 4  # vectors of sums that are worked out together: an LSTM's gates


def packed(
    program: Program, weights: Array, bias: Array | int = 0, zero_point: int = 0
) -> tuple[Buffer, Buffer]:
    """Weights [groups, rows, depth] as [blocks, pairs, groups, lanes, 2], and where their sums start."""
    (_, rows, depth), lanes = weights.shape, program.cpu.lanes
    padded = np.zeros((GROUPS, rows + -rows % lanes, depth + depth % 2), np.int8)
    padded[:, :rows, :depth] = weights
    starts = np.zeros(padded.shape[:2], np.int64)
    starts[:, :rows] = bias - zero_point * weights.sum(2, np.int64)
    return (
        Buffer.of(padded.reshape(GROUPS, -1, lanes, padded.shape[2] // 2, 2).transpose(1, 3, 0, 2, 4)),
        Buffer.of(starts.astype(np.int32).reshape(GROUPS, -1, lanes).transpose(1, 0, 2)),
    )


class PackedMatrix:
    """Takes the two buffers of `packed` from the arguments. It holds the vector as int16 in `staged`."""

    def __init__(self, f: Function, depth: int, staged: Pointer) -> None:
        self.f, self.depth, self.staged = f, depth, staged
        self.weights, self.starts = f.argument("i8"), f.argument("i32")

    def take(self, vector: Pointer, zero_point: Number = 0) -> None:
        lanes = fitting_lanes(self.depth, 2 * self.f.cpu.lanes)
        for start in covering(self.f, self.depth, lanes):
            (self.staged + start).store((vector + start).load(lanes).to("i16") - zero_point)

    def sums(self, row: Value) -> list[Value]:
        """For each group, of the block that starts at this row."""
        lanes, pairs = self.f.cpu.lanes, -(-self.depth // 2)
        totals = [(self.starts + row * GROUPS + group * lanes).load(lanes) for group in range(GROUPS)]
        with self.f.loop(0, pairs, carry=totals) as index:
            pair = (self.staged.view("i32") + index).load().splat(lanes).reinterpret("i16")
            weights = self.weights + (row * pairs + index * lanes) * (2 * GROUPS)
            factors = [(weights + 2 * lanes * group).load(2 * lanes).to("i16") for group in range(GROUPS)]
            totals[:] = dot_pairs(totals, pair, factors)
        return totals

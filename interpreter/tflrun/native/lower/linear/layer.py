"""From a layer's number format to the operands of its kernel: the input, the table and the output."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tflrun.forms.linear import FloatMath, HybridMath, IntegerMath, Math
from tflrun.native.codegen.requantize import can_requantize
from tflrun.native.lower.linear.epilogue import (
    HEADER,
    EpilogueSpec,
    FloatEpilogue,
    HybridEpilogue,
    IntegerEpilogue,
    row_length,
)
from tflrun.native.lower.linear.fusion import fuse_floats
from tflrun.native.lower.linear.hybrid import quantize_input
from tflrun.native.lower.linear.packing import centred, middle_of
from tflrun.native.lower.linear.scaling import scaling_rows
from tflrun.native.lower.linear.words import Words
from tflrun.native.lower.program import Buffer, Program, aligned_zeros
from tflrun.numerics import greatest
from tflrun.prepare import Array, Operand
from tflrun.prepare.node import Node

_MOST_INTEGER_DEPTH = 1 << 15  # so that the products alone cannot overflow int32


def is_constant(*operands: Operand | None) -> bool:
    return all(operand is None or operand.is_constant for operand in operands)


def can_compute(math: Math, x: Operand, weights: Operand, node: Node, depth: int) -> bool:
    output = node.outputs[0]
    if isinstance(math, FloatMath):
        return x.dtype == weights.dtype == output.dtype == np.float32
    if weights.dtype.itemsize != 1 or depth > _MOST_INTEGER_DEPTH:
        return False
    if isinstance(math, HybridMath):
        return x.dtype == output.dtype == np.float32
    return (
        can_requantize(math.requantization)
        and _is_byte_of(x, math.input_zero_point)
        and _is_byte_of(output, math.requantization.zero_point)
        and all(_is_byte_of(weights, zero_point) for zero_point in set(math.weight_zero_point.tolist()))
    )


def _is_byte_of(tensor: Operand, value: int) -> bool:
    return tensor.dtype.itemsize == 1 and 0 <= value + 128 * (tensor.dtype.kind == "i") <= 255


def weight_zero_point(math: Math) -> Array:
    return math.weight_zero_point if isinstance(math, IntegerMath) else np.zeros(1, np.int64)


def is_off_centre(math: Math, weights: Array) -> bool:
    """Whether the weights less their zero point may need nine bits."""
    return isinstance(math, IntegerMath) and set(math.weight_zero_point.tolist()) != {middle_of(weights)}


class Epilogue(NamedTuple):
    """A kernel's last arguments, and the spec of the code that takes them."""

    epilogue: EpilogueSpec
    buffers: tuple[Buffer, ...]


class LayerLowering:
    """A layer whose input is ready to be read as words."""

    def __init__(self, program: Program, math: Math, x: Operand, scales: int, wide: bool = False) -> None:
        """`scales`: how many a dynamic-range layer gives its input. `wide`: as for `Words.of`."""
        self.program, self.math = program, math
        self.input = program.tensor(x)
        self.words = Words.of(program.cpu, x.dtype, wide)
        self.scales = scales
        if isinstance(math, HybridMath):
            self.input, self._quantization = quantize_input(program, x, scales, math.asymmetric)
            self.words = Words.of(program.cpu, np.dtype(np.int8), wide)

    def ending(self, output: Operand, weights: Array | None, bias: Operand | None) -> Epilogue:
        """The end of a layer that makes this tensor, and of whatever can be fused into it."""
        channels = output.shape[-1] if weights is None else len(weights)
        if not isinstance(self.math, FloatMath):
            return self.ending_in(self.program.tensor(output), output.size, channels, weights, bias)
        kind, output, residual = fuse_floats(self.program, output, channels, self.math)
        table = self.ending_in(self.program.tensor(output), output.size, channels, weights, bias).buffers
        return Epilogue(EpilogueSpec(channels, kind), (*table, *residual))

    def ending_in(
        self, output: Buffer, size: int, channels: int, weights: Array | None, bias: Operand | None
    ) -> Epilogue:
        """`weights` have the channels first. If they are unknown, no word may hold a zero point."""
        math, start = self.math, np.zeros(1, np.int32) if bias is None else bias.value.ravel()
        if isinstance(math, FloatMath):
            table = _table(channels, [], [start])
            return Epilogue(EpilogueSpec(channels, FloatEpilogue((math.low, math.high))), (output, table))
        if isinstance(math, IntegerMath):
            integers, table = self._integers(math, channels, weights, start.astype(np.int64))
            return Epilogue(EpilogueSpec(channels, integers), (output, table))
        assert weights is not None
        table = _table(
            channels, [], [start, weight_zero_point(math).astype(np.int32), math.weight_scale, _sums(weights)]
        )
        pixels = size // channels // self.scales
        hybrid = HybridEpilogue((math.low, math.high), pixels, math.weight_scale_first, self.words.offset)
        return Epilogue(EpilogueSpec(channels, hybrid), (output, table, self._quantization))

    def _integers(
        self, math: IntegerMath, channels: int, weights: Array | None, bias: Array
    ) -> tuple[IntegerEpilogue, Buffer]:
        by, start, zero_point_left = math.requantization, bias, math.weight_zero_point
        if weights is not None:
            # The words keep the input's zero point, and so does the padding: its share is a constant.
            sums = _sums(weights) - math.weight_zero_point * weights[0].size
            start = bias - (math.input_zero_point + self.words.offset) * sums
            zero_point_left = math.weight_zero_point - middle_of(weights)

        def extremes(some: Array) -> tuple[Array, Array]:
            reach = np.full(len(some), 1 << 31)
            if weights is not None:
                zero_points = math.weight_zero_point.take(some, mode="wrap")
                reach = 255 * _sums(np.abs(centred(weights[some], zero_points, "i16"), dtype=np.int16))
            middle = bias.take(some, mode="wrap")
            return middle - reach, middle + reach

        method, rows = scaling_rows(self.program.cpu, by, channels, extremes)
        signed = by.dtype.kind == "i"
        zero_point, low, high = (int(x) - 128 * (not signed) for x in (by.zero_point, by.low, by.high))
        # As two int16 or four int8, ready to be broadcast.
        repeated = zero_point % 2**16 * 0x10001, low % 256 * 0x1010101, high % 256 * 0x1010101
        header = [math.input_zero_point, *repeated]
        table = _table(channels, header, [start.astype(np.int32), zero_point_left.astype(np.int32), *rows])
        return IntegerEpilogue(method, greatest(by.shift) > 0, signed, (low, high) != (-128, 127)), table


def _sums(weights: Array) -> Array:
    return np.add.reduce(weights, tuple(range(1, weights.ndim)), np.int32)


def _table(channels: int, header: Sequence[int], rows: Sequence[Array]) -> Buffer:
    length = row_length(channels)
    table = aligned_zeros(HEADER + length * sum(row.itemsize // 4 for row in rows), np.int32)
    table[: len(header)] = np.array(header, np.int64)
    for index, row in enumerate(rows):  # only the last may be of float64
        table[HEADER + index * length :].view(row.dtype)[:channels] = row
    return Buffer(table.nbytes, table)

"""LiteRT without delegates on 64-bit Arm, where that differs from x86-64.

Matrix products go to ruy, which rounds once there. Some vector kernels exist for Arm alone. And the compiler
fuses a float product into the sum that takes it.
"""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from tflrun.numerics import greatest
from tflrun.numerics.affine import to_integers
from tflrun.numerics.fixed_point import (
    RightShift,
    multiply,
    quantize_multiplier,
    rounding_shift,
    saturate,
    shift_with_halves_up,
    wrap_int32,
)
from tflrun.numerics.float_functions import MultiplyAdd, correctly_rounded, fused_multiply_add
from tflrun.numerics.requantize import (
    Requantization,
    Rounding,
    in_whole_vectors,
    round_once,
    round_twice_up,
    round_up_where,
)
from tflrun.ops import convolution, quantization
from tflrun.ops.activations import rectifiers
from tflrun.ops.activations.softmax import by_terms, byte_softmax
from tflrun.ops.common import layer_formats
from tflrun.ops.common.quantized_kernels import float_multiply_add, saturated
from tflrun.ops.recurrent import lstm
from tflrun.prepare import Array, Kernel, Op, Operand
from tflrun.prepare.target import Target
from tflrun.prepare.types import BYTES, QUANTIZED
from tflrun.targets import optimized

TARGET = Target(base=optimized.TARGET)


@TARGET.overrides(float_multiply_add, *QUANTIZED)
def fused(op: Op, x: Operand) -> MultiplyAdd:
    return fused_multiply_add


@TARGET.overrides(layer_formats.layer_requantization, *QUANTIZED)
def layer_requantization(
    op: Op, x: Operand, weights: Operand, bias: Operand | None, weight_scale: Array, activation: str
) -> Requantization:
    by = layer_formats.layer_requantization.reference(op, x, weights, bias, weight_scale, activation)
    if op.name == "DEPTHWISE_CONV_2D" and _has_3x3_kernel(op, x, weights):
        if greatest(by.shift) <= 0:
            return by._replace(rounding=round_twice_up)
        return by._replace(rounding=_round_before_left_shift) if x.type == "INT8" else by
    if op.name not in ("CONV_2D", "FULLY_CONNECTED") or by.rounding is not round_twice_up:
        return by
    if op.name == "CONV_2D":
        vectors = x.shape[0] * math.prod(convolution.filter_window(op, x, weights).output)
    else:
        vectors = x.size // max(weights.shape[1], 1)
    return by._replace(rounding=_product_rounding(x, weights, vectors, greatest(by.shift) >= 0))


@TARGET.overrides(lstm.basic_rounding, "UINT8")
def basic_lstm_rounding(op: Op, x: Operand, weights: Operand) -> Rounding:
    return _product_rounding(x, weights, x.shape[0], shifts_left=True)


def _product_rounding(x: Operand, weights: Operand, vectors: int, shifts_left: bool) -> Rounding:
    """One vector of bytes has a kernel of LiteRT's own, unless the matrix is tiny. All else goes to ruy."""
    if x.type not in BYTES:
        return round_once
    if vectors == 1 and weights.shape[0] >= 4 and math.prod(weights.shape[1:]) >= 8:
        return round_twice_up
    return _round_once_in_32_bits if shifts_left else round_once


def _round_once_in_32_bits(accumulator: Array, by: Requantization) -> Array:
    """A multiplier of a half or more starts with a left shift, which may overflow."""
    right = np.minimum(by.shift, -1)
    return round_once(accumulator.astype(np.int64) << by.shift - right, by._replace(shift=right))


def _round_before_left_shift(accumulator: Array, by: Requantization) -> Array:
    """So a multiplier above 1 loses the last bits."""
    rounded = round_twice_up(accumulator, by._replace(shift=np.minimum(by.shift, 0)))
    return saturate(rounded << by.shift.clip(0, 31))


def _has_3x3_kernel(op: Op, x: Operand, weights: Operand) -> bool:
    """Fast3x3FilterKernelSupported. That for uint8 also wants a multiplier below 1."""
    (_, height, width, depth), window = x.shape, convolution.filter_window(op, x, weights)
    is_plain = weights.shape[1:] == (3, 3, depth) and depth % 8 == 0 and window.dilation == (1, 1)
    if not (x.type in BYTES and is_plain and window.stride in ((1, 1), (2, 2))):
        return False
    if window.before == (1, 1):
        return (height == 1) == (width == 1)
    return window.before == window.after == (0, 0)


@TARGET.overrides(quantization.to_floats, "INT16")
def dequantize(op: Op, x: Operand) -> Kernel | None:
    return optimized.dequantize(op, x)


@TARGET.overrides(rectifiers.fixed_point_hard_swish, *BYTES)
def hard_swish(op: Op, x: Operand, precision: type[np.floating]) -> Kernel | None:
    vector, rest = (rectifiers.hard_swish_steps(op, x, precision, halves_up) for halves_up in (True, False))
    if vector is None or rest is None:
        return None
    return optimized.flat_in_vectors(op, x, 8, saturated(op, x, vector), saturated(op, x, rest))


@TARGET.overrides(byte_softmax, *BYTES)
def softmax(op: Op, x: Operand, beta: float) -> Kernel | None:
    """Exponentials of 16 bits, and a quantised multiplier for each row."""
    if op.output.type not in BYTES:
        return None
    rate, scale, zero_point, type = x.scale * np.float32(beta), op.output.scale, op.output.zero_point, x.type

    def exponentials() -> Array:
        steps = correctly_rounded(np.exp)(-rate * np.arange(256, dtype=np.float32)) * np.float32(65535)
        return (steps.astype(np.float64) + 0.5).astype(np.int32)

    def share(term: Array, total: Array, *_: Array) -> Array:
        inverse = 1 / (wrap_int32(total).astype(np.float32) * scale)
        return to_integers(multiply(term, *quantize_multiplier(inverse)) + zero_point, type)

    # Left to NumPy in SOFTMAX: 8 bits, under `optimized_arm64`.
    return by_terms(op, x, op.precompute(exponentials), share)._replace(form=None)


class _VectorCell(lstm.IntegerCell):
    """Halves go up in each whole vector of 16, in the peepholes, the layer norm and the projection."""

    def __init__(
        self, op: Op, x: Operand, operands: lstm.LstmOperands, values: Mapping[Operand, Array]
    ) -> None:
        super().__init__(op, x, operands, values)
        cells, width = operands.cells, operands.width
        rows = 1 if self.rows_apart else operands.cell_state.size // cells
        # As in `peephole_rows`, the kernel's rows are as wide as the output.
        rounding = partial(round_up_where, np.resize(in_whole_vectors(min(width, cells), 16), (rows, cells)))
        for scaler in self.scale_peephole.values():
            scaler.by = scaler.by._replace(rounding=rounding)
        if operands.projection:
            rounding = partial(round_up_where, in_whole_vectors(rows * width, 16).reshape(rows, 1, width))
            self.scale_projection.by = self.scale_projection.by._replace(rounding=rounding)

    def normalize(self, gate: int, total: Array) -> Array:
        """The weights are applied in 64 bits here."""
        multiplier, shift = self.norm_multipliers[gate]

        def normalized(shift_right: RightShift) -> Array:
            unit = self.standardize(gate, total, shift_right)
            weighted = shift_right(unit * self.norms[gate] + self.biases[gate], 10)
            return saturate(multiply(weighted, multiplier, shift + 12, shift_right), 16)

        in_vector = in_whole_vectors(total.shape[1], 16)
        return np.where(in_vector, normalized(shift_with_halves_up), normalized(rounding_shift))

    def sum_of_squares(self, total: Array) -> Array:
        """Those in whole groups of eight are first added in fours, within 32 bits."""
        groups, rest = np.split(total * total, [total.shape[1] & ~7], axis=1)
        fours = wrap_int32(groups.reshape(len(total), groups.shape[1] // 4, 4).sum(2))
        return fours.sum(1, keepdims=True) + rest.sum(1, keepdims=True)


# Left to NumPy in *LSTM: under `optimized_arm64`, the usual int8 cell with coupled gates, peepholes, layer
# norm or a projection, and the uint8 one unless it has one row of at least 8 values, input and state
# together.
@TARGET.overrides(lstm.integer_cell, "INT8")
def integer_cell(op: Op, x: Operand, operands: lstm.LstmOperands) -> type[_VectorCell] | None:
    is_usual = lstm.integer_cell.reference(op, x, operands) is lstm.IntegerCell
    return _VectorCell if is_usual and not operands.is_plain else None

"""What the lowerings of all layers share: from a number format and a shape to a kernel and its operands."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from tflrun.forms.linear import FloatMath, HybridMath, IntegerMath, Math
from tflrun.native.codegen.emit import Generator, element_of
from tflrun.native.codegen.loops import ceil_div
from tflrun.native.lower import Buffer, Program
from tflrun.native.lower.linear.epilogue import EpilogueSpec, FloatEpilogue, HybridEpilogue, IntegerEpilogue
from tflrun.native.lower.linear.filters import (
    Arrangement,
    CodedFilter,
    Filter,
    filter_of,
    plain_filter,
    stored_of,
)
from tflrun.native.lower.linear.gemm import BatchAxis, GemmShape, GemmSpec, gemm
from tflrun.native.lower.linear.geometry import WindowAxis
from tflrun.native.lower.linear.hybrid import quantize_input
from tflrun.native.lower.linear.outliers import Outliers, find_outliers
from tflrun.native.lower.linear.packing import centred, middle_of, pack_constant
from tflrun.native.lower.linear.strips import WORD_TYPES, Coding
from tflrun.native.lower.linear.tables import can_scale, has_long_sums, shared_table
from tflrun.native.lower.linear.tiling import choose_tiling
from tflrun.native.lower.linear.winograd import WinogradSpec, as_matrix, transform_weights, winograd
from tflrun.native.lower.linear.words import BYTE_STEPS, Words, lanes_for
from tflrun.numerics import greatest
from tflrun.prepare import Array, Operand

_MOST_INTEGER_DEPTH = 1 << 15  # so that the products alone cannot overflow int32
_MOST_INT16_DEPTH = 1 << 22  # so that NumPy, which sums in float64, is exact too
# Weights, for outliers, since that slows loading. Those with a scale for each channel are seldom small.
_MOST_EXAMINED, _MOST_EXAMINED_BY_CHANNEL = 1 << 22, 1 << 16
_STREAMED_BYTES_PER_CYCLE = 3  # roughly, of weights that come from memory


def can_compute(
    math: Math, x: Operand, weights: Operand, bias: Operand | None, output: Operand, depth: int
) -> bool:
    # Left to NumPy in *CONV* FULLY_CONNECTED BATCH_MATMUL: a bias computed at run time; 8-bit sums of over
    # 32,768 terms; dynamic-range weights labelled UINT8, or in blocks with zero points; int16 weights where
    # an operand has a zero point; scales from 2^30; zero points outside their type.
    if bias and not bias.is_constant:
        return False
    if isinstance(math, FloatMath):
        return x.dtype == weights.dtype == output.dtype == np.float32
    if depth > (_MOST_INT16_DEPTH if x.type == "INT16" else _MOST_INTEGER_DEPTH):
        return False
    if isinstance(math, HybridMath):
        stored = stored_of(weights)
        splits_words = math.block_scale_type and not (stored and stored.block % 4 == 0)
        return x.dtype == output.dtype == np.float32 and weights.dtype.itemsize == 1 and not splits_words
    if weights.dtype.itemsize > 1 and (math.input_zero_point or math.weight_zero_point.any()):
        return False
    return (
        can_scale(math.requantization)
        and _is_value_of(x, math.input_zero_point)
        and _is_value_of(output, math.requantization.zero_point)
        and all(_is_value_of(weights, zero_point) for zero_point in set(math.weight_zero_point.tolist()))
    )


def _is_value_of(tensor: Operand, value: int) -> bool:
    limits = np.iinfo(tensor.dtype)
    return limits.min <= value <= limits.max


def weight_zero_point(math: Math) -> Array:
    return math.weight_zero_point if isinstance(math, IntegerMath) else np.zeros(1, np.int64)


def is_off_centre(math: Math, dtype: np.dtype[Any]) -> bool:
    """Whether the weights less their zero point may need nine bits."""
    return isinstance(math, IntegerMath) and set(math.weight_zero_point.tolist()) != {middle_of(dtype)}


class LayerKernel(NamedTuple):
    """A layer's call, but for its output. The kernel takes the source, the output, then the parameters."""

    generator: Generator
    spec: Hashable
    source: Buffer
    parameters: tuple[Buffer, ...]  # the weights, and what the epilogue takes
    parts: int
    cycles: int
    scratch: int

    def call(self, program: Program, output: Buffer | Operand) -> None:
        work = {"parts": self.parts, "cycles": self.cycles, "scratch": self.scratch}
        program.call(self.generator, self.spec, self.source, output, *self.parameters, **work)


class LayerLowering:
    """A layer whose input is ready to be read as words."""

    def __init__(
        self,
        program: Program,
        math: Math,
        x: Operand,
        weights: Operand,
        bias: Operand | None,
        wide: bool = False,
    ) -> None:
        """`wide` is as for `Words.of`."""
        self.program, self.math, self.bias = program, math, bias
        self.input, self._dtype, self._is_wide = program.buffer(x), x.dtype, wide
        if isinstance(math, HybridMath):
            self.input, self._quantization = quantize_input(program, x, math)
            self._dtype = np.dtype(np.int8)
        self.words = Words.of(program.cpu, self._dtype, wide)
        if isinstance(math, IntegerMath) and has_long_sums(math, self.words):
            self.words = self.words._replace(safe_steps=BYTE_STEPS if weights.dtype.itemsize == 1 else 1)

    def filter(self, weights: Operand, how: Arrangement) -> Filter:
        if weights.dtype.kind == "u" or is_off_centre(self.math, weights.dtype):
            return plain_filter(weights, how)
        return filter_of(
            weights, how, self.math.block_scale_type if isinstance(self.math, HybridMath) else None
        )

    def epilogue(
        self, pixels: int, channels: int, weights: Filter | None
    ) -> tuple[EpilogueSpec, list[Buffer]]:
        """Its spec and its buffers. If the weights are unknown, no word may hold a zero point."""
        math, program = self.math, self.program
        table = shared_table(program, math, channels, weights, self.bias, self.words)
        if isinstance(math, FloatMath):
            residual = math.residual.size // pixels if math.residual else 0
            spec = EpilogueSpec(channels, FloatEpilogue((math.low, math.high), residual, math.last_bounds))
            return spec, [table, program.buffer(math.residual)] if math.residual else [table]
        if isinstance(math, HybridMath):
            bounds, offset = (math.low, math.high), self.words.offset
            in_blocks = math.block_scale_type is not None
            hybrid = HybridEpilogue(bounds, pixels // math.rows, math.weight_scale_first, offset, in_blocks)
            return EpilogueSpec(channels, hybrid), [table, self._quantization]
        by = math.requantization
        sums, output = "i64" if self.words.safe_steps else "i32", element_of(by.dtype)
        signed, clips = by.dtype.kind == "i", by.high - by.low < 255
        integer = IntegerEpilogue(table.method, greatest(by.shift) > 0, sums, output, signed, clips)
        return EpilogueSpec(channels, integer), [table]

    def convolution(
        self, images: int, rows: WindowAxis, columns: WindowAxis, groups: int, weights: Filter
    ) -> LayerKernel:
        """Weights are [output channels, height, width, input channels of a group]."""
        if rows.is_pointwise and columns.is_pointwise:
            pixels = images * rows.output * columns.output
            images, rows, columns = 1, WindowAxis(pixels, pixels), WindowAxis(1, 1)
        program, coding = self.program, weights.coding
        words = Words.of(program.cpu, self._dtype, self._is_wide, coding.spread if coding else 1)
        words = self.words = words._replace(safe_steps=self.words.safe_steps)
        zero_point, off_centre = weight_zero_point(self.math), is_off_centre(self.math, weights.dtype)
        channels, units = weights.shape[-1] * groups, weights.shape[0] // groups
        sums_input = off_centre and words.element == "i8"
        direct = GemmShape(words, (BatchAxis(images),), rows, columns, channels, units, groups, sums_input)
        # A dynamic-range layer pads each image in its own way, which the transform does not provide for.
        matrix = None if isinstance(self.math, HybridMath) else as_matrix(direct, weights)
        if outliers := None if matrix else self._outliers(direct, weights):
            words = self.words = words.cut(outliers.cut_steps)
        shape = matrix or direct._replace(words=words)
        if matrix or not coding:
            is_narrow = weights.dtype.itemsize == 1 and not (off_centre or matrix)
            coding = Coding("INT8" if is_narrow else WORD_TYPES[words.element])
        tiling = choose_tiling(program.cpu, shape, program.threads, coding)

        def pack() -> Buffer:
            if isinstance(weights, CodedFilter) and not matrix:
                return pack_constant(program, weights.elements(), shape, tiling.strips, weights.parameters())
            if outliers:
                values = outliers.taken_from(weights.array, zero_point, shape.run_length)
            else:
                values = centred(weights.array, zero_point, coding.element)
                values = transform_weights(values) if matrix else values
            return pack_constant(program, values, shape, tiling.strips)

        layout = words.element, words.cut_steps, coding, shape.run_length, groups
        packed = program.shared(pack, "winograd" if matrix else "gemm", weights.key, zero_point, *layout)
        epilogue, buffers = self.epilogue(images * direct.pixels, weights.shape[0], weights)
        weights.release()
        if outliers:
            buffers.insert(0, outliers)
        if matrix and words.depth == 1:
            # As a rule the model's own, which are read without slack.
            buffers.insert(0, program.shared(lambda: Buffer.over(weights.array), "filters", weights.key))
        kernel = self.gemm(GemmSpec(shape, tiling, epilogue), packed, *buffers)
        if matrix:
            spec = WinogradSpec(GemmSpec(shape, tiling, epilogue), rows, columns)
            return kernel._replace(generator=winograd, spec=spec, scratch=spec.scratch[-1])
        return kernel

    def _outliers(self, shape: GemmShape, weights: Filter) -> Outliers | None:
        """If it pays to set them apart."""
        math, cpu, words = self.math, self.program.cpu, shape.words
        widens = cpu.dot == "pmaddwd" and (words.source, words.element) == ("i8", "i16")
        if isinstance(math, FloatMath) or not widens or weights.coding or shape.groups > 1:
            return None
        scale = math.weight_scale if isinstance(math, HybridMath) else math.requantization.scale
        if weights.size > (_MOST_EXAMINED if scale.size == 1 else _MOST_EXAMINED_BY_CHANNEL):
            return None
        zero_point, layout = weight_zero_point(math), (shape.run_length, lanes_for(cpu, shape.units))

        def find() -> Buffer:
            return find_outliers(weights.array, zero_point, *layout) or Buffer(0)

        found = self.program.shared(find, "outliers", weights.key, zero_point, *layout)
        return found if isinstance(found, Outliers) else None

    def gemm(self, spec: GemmSpec, *parameters: Buffer) -> LayerKernel:
        shape, tiling, _ = spec
        bands = shape.images * ceil_div(shape.rows.output, tiling.band)
        parts = bands * shape.groups * ceil_div(shape.units, tiling.width)
        vectors = shape.images * shape.pixels * shape.groups * ceil_div(shape.units, tiling.lanes)
        cycles = vectors * (shape.steps + 4) // min(shape.pixels, 2)
        cycles = max(cycles, parameters[0].size // _STREAMED_BYTES_PER_CYCLE)
        return LayerKernel(gemm, spec, self.input, parameters, parts, cycles, spec.scratch[-1])

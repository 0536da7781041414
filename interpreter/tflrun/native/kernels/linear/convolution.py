"""Lowers convolutions, plain and transposed, and dense layers to the product kernel."""

from __future__ import annotations

import itertools
import math

from tflrun.forms.linear import Convolution, Dense, HybridMath, TransposedConvolution
from tflrun.native.kernels.linear.copy import strided_copy
from tflrun.native.kernels.linear.geometry import Axis, axes, pieces
from tflrun.native.kernels.linear.layer import Ending, Layer, can_compute
from tflrun.native.kernels.linear.packing import centred, pack_constant
from tflrun.native.kernels.linear.product import Batch, Problem, Product, Tiling, count_parts, product
from tflrun.native.kernels.linear.staging import OVERRUN
from tflrun.native.kernels.linear.tiling import choose_tiling
from tflrun.native.kernels.linear.winograd import Winograd, as_matrix, transform_weights, winograd
from tflrun.native.program import Buffer, Program, lowers
from tflrun.prepare import Array
from tflrun.prepare.node import Node

_MOST_PHASES = 64


def has_constant_weights(node: Node, form: Convolution | Dense | TransposedConvolution) -> bool:
    weights = form.weights
    return (
        weights.is_constant
        and (form.bias is None or form.bias.is_constant)
        and can_compute(form.math, form.input, weights, node.outputs[0], weights.size // weights.shape[0])
    )


def _cycles(problem: Problem, tiling: Tiling) -> int:
    vectors = problem.images * problem.pixels * problem.groups * pieces(problem.units, tiling.lanes)
    return vectors * (problem.steps + 4) // min(problem.pixels, 2)


def call_product(
    program: Program, problem: Problem, tiling: Tiling, source: Buffer, weights: Buffer, ending: Ending
) -> None:
    staged = problem.is_staged * problem.rows.span(tiling.band) * problem.pitch * 4 // problem.words.depth
    program.call(
        product,
        Product(problem, tiling, ending.finish),
        source,
        weights,
        *ending.buffers,
        parts=count_parts(problem, tiling),
        cycles=_cycles(problem, tiling),
        scratch=staged + OVERRUN,
    )


def convolve(
    layer: Layer, images: int, rows: Axis, columns: Axis, groups: int, weights: Array, ending: Ending
) -> None:
    """Weights are [output channels, height, width, input channels of a group]."""
    if rows.is_pointwise and columns.is_pointwise:
        pixels = images * rows.output * columns.output
        images, rows, columns = 1, Axis(pixels, pixels), Axis(1, 1)
    program, zero_point = layer.program, layer.weight_zero_point()
    off_centre = bool((zero_point != 128 * (weights.dtype.kind == "u")).any())
    problem = Problem(
        layer.words,
        (Batch(images),),
        rows,
        columns,
        weights.shape[-1] * groups,
        len(weights) // groups,
        groups,
        sums_input=off_centre and layer.words.element == "i8",
    )
    # A dynamic-range layer pads each image in its own way, which the transform does not provide for.
    if not isinstance(layer.math, HybridMath) and (matrix := as_matrix(problem)):
        tiling = choose_tiling(program.cpu, matrix, program.threads, False)
        packed = pack_constant(
            transform_weights(centred(weights, zero_point, layer.words.element)), matrix, tiling
        )
        spec = Winograd(Product(matrix, tiling, ending.finish), rows, columns)
        buffers = (layer.input, packed, *ending.buffers)
        program.call(
            winograd,
            spec,
            *buffers,
            parts=count_parts(matrix, tiling),
            cycles=_cycles(matrix, tiling),
            scratch=spec.scratch[-1],
        )
        return
    tiling = choose_tiling(program.cpu, problem, program.threads, weights.itemsize == 1 and not off_centre)
    packed = pack_constant(centred(weights, zero_point, tiling.weight_element), problem, tiling)
    call_product(program, problem, tiling, layer.input, packed, ending)


def _accepts_convolution(node: Node, form: Convolution) -> bool:
    """Padding is copied, so it must not dwarf the image."""
    padded = math.prod(axis.span(axis.output) for axis in axes(form.input.shape, form.window))
    return padded <= 16 * math.prod(form.input.shape[1:3]) + 4096 and has_constant_weights(node, form)


@lowers(Convolution, accepts=_accepts_convolution)
def _lower_convolution(program: Program, node: Node, form: Convolution) -> None:
    x, weights = form.input, form.weights.value
    layer = Layer(program, form.math, x, x.shape[0])
    ending = layer.ending(node.outputs[0], weights, form.bias)
    convolve(layer, x.shape[0], *axes(x.shape, form.window), form.groups, weights, ending)


@lowers(Dense, accepts=has_constant_weights)
def _lower_dense(program: Program, node: Node, form: Dense) -> None:
    weights = form.weights.value
    rows = form.input.size // weights.shape[1]
    layer = Layer(program, form.math, form.input, rows)
    convolve(
        layer, 1, Axis(rows, rows), Axis(1, 1), 1, weights, layer.ending(node.outputs[0], weights, form.bias)
    )


def _accepts_transposed(node: Node, form: TransposedConvolution) -> bool:
    window = form.window
    return (
        max(window.dilation) == 1
        and math.prod(window.stride) <= _MOST_PHASES
        and has_constant_weights(node, form)
    )


@lowers(TransposedConvolution, accepts=_accepts_transposed)
def _lower_transposed(program: Program, node: Node, form: TransposedConvolution) -> None:
    """The outputs that lie a stride apart meet the same taps: each such phase is an ordinary convolution."""
    x, window, (output,) = form.input, form.window, node.outputs
    images, height, width, channels = output.shape
    layer = Layer(program, form.math, x, images)
    for phase in itertools.product(*map(range, map(min, window.stride, window.output))):
        (rows, row_taps), (columns, column_taps) = map(
            _phase, phase, x.shape[1:3], window.output, window.size, window.stride, window.before
        )
        weights = form.weights.value[:, row_taps][:, :, column_taps]
        if (
            not weights.size
        ):  # only the bias: a window that lies in the padding would do, but so do no weights
            rows, columns = (Axis(axis.input, axis.output) for axis in (rows, columns))
            weights = form.weights.value[:, :1, :1].copy()
            weights.T[...] = layer.weight_zero_point()
        shape = (images, rows.output, columns.output, channels)
        size = math.prod(shape)
        results = Buffer(size * output.dtype.itemsize)
        convolve(
            layer,
            images,
            rows,
            columns,
            1,
            weights,
            layer.ending_in(results, size, channels, weights, form.bias),
        )
        strided_copy(
            program,
            results,
            program.tensor(output),
            "float" if output.dtype.kind == "f" else "i8",
            shape,
            (size // images, columns.output * channels, channels, 1),
            (height * width * channels, window.stride[0] * width * channels, window.stride[1] * channels, 1),
            (phase[0] * width + phase[1]) * channels,
        )


def _phase(first: int, length: int, output: int, size: int, stride: int, crop: int) -> tuple[Axis, list[int]]:
    """The window that makes the outputs from `first` on, and the taps of the filter that it has."""
    last_input, first_tap = divmod(first + crop, stride)
    taps = list(range(first_tap, size, stride))[::-1]
    return Axis(length, pieces(output - first, stride), len(taps), before=len(taps) - 1 - last_input), taps

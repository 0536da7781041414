"""Adds the call that does a layer's product: picks the kernel, tiles the work and packs the weights."""

from __future__ import annotations

from tflrun.forms.linear import HybridMath
from tflrun.native.lower.linear.gemm import BatchAxis, GemmShape, GemmSpec, Tiling, gemm
from tflrun.native.lower.linear.geometry import WindowAxis, ceil_div
from tflrun.native.lower.linear.layer import Epilogue, LayerLowering, is_off_centre, weight_zero_point
from tflrun.native.lower.linear.packing import centred, pack_constant
from tflrun.native.lower.linear.staging import OVERRUN
from tflrun.native.lower.linear.tiling import choose_tiling
from tflrun.native.lower.linear.winograd import WinogradSpec, as_matrix, transform_weights, winograd
from tflrun.native.lower.program import Buffer
from tflrun.prepare import Array


def convolve(
    layer: LayerLowering,
    images: int,
    rows: WindowAxis,
    columns: WindowAxis,
    groups: int,
    weights: Array,
    ending: Epilogue,
) -> None:
    """Weights are [output channels, height, width, input channels of a group]."""
    if rows.is_pointwise and columns.is_pointwise:
        pixels = images * rows.output * columns.output
        images, rows, columns = 1, WindowAxis(pixels, pixels), WindowAxis(1, 1)
    program, words = layer.program, layer.words
    zero_point, off_centre = weight_zero_point(layer.math), is_off_centre(layer.math, weights)
    channels, units = weights.shape[-1] * groups, len(weights) // groups
    sums_input = off_centre and words.element == "i8"
    shape = GemmShape(words, (BatchAxis(images),), rows, columns, channels, units, groups, sums_input)
    # A dynamic-range layer pads each image in its own way, which the transform does not provide for.
    if not isinstance(layer.math, HybridMath) and (matrix := as_matrix(shape)):
        tiling = choose_tiling(program.cpu, matrix, program.threads, False)
        packed = pack_constant(transform_weights(centred(weights, zero_point, words.element)), matrix, tiling)
        spec = WinogradSpec(GemmSpec(matrix, tiling, ending.epilogue), rows, columns)
        buffers = layer.input, packed, *ending.buffers
        program.call(winograd, spec, *buffers, **_work(matrix, tiling), scratch=spec.scratch[-1])
    else:
        tiling = choose_tiling(program.cpu, shape, program.threads, weights.itemsize == 1 and not off_centre)
        packed = pack_constant(centred(weights, zero_point, tiling.weight_element), shape, tiling)
        multiply(layer, shape, tiling, packed, ending)


def multiply(
    layer: LayerLowering, shape: GemmShape, tiling: Tiling, packed: Buffer, ending: Epilogue
) -> None:
    staged = shape.is_staged * shape.rows.span(tiling.band) * shape.pitch * shape.words.itemsize
    spec, buffers = GemmSpec(shape, tiling, ending.epilogue), (layer.input, packed, *ending.buffers)
    layer.program.call(gemm, spec, *buffers, **_work(shape, tiling), scratch=staged + OVERRUN)


def _work(shape: GemmShape, tiling: Tiling) -> dict[str, int]:
    bands = shape.images * ceil_div(shape.rows.output, tiling.band)
    vectors = shape.images * shape.pixels * shape.groups * ceil_div(shape.units, tiling.lanes)
    return {
        "parts": bands * shape.groups * ceil_div(shape.units, tiling.width),
        "cycles": vectors * (shape.steps + 4) // min(shape.pixels, 2),
    }

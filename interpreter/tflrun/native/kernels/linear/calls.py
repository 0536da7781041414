"""Adds the call that does a layer's product: picks the kernel, tiles the work and packs the weights."""

from __future__ import annotations

from tflrun.forms.linear import HybridMath
from tflrun.native.kernels.linear.geometry import Axis, pieces
from tflrun.native.kernels.linear.layer import Ending, Layer, is_off_centre, weight_zero_point
from tflrun.native.kernels.linear.packing import centred, pack_constant
from tflrun.native.kernels.linear.product import Batch, Problem, Product, Tiling, product
from tflrun.native.kernels.linear.staging import OVERRUN
from tflrun.native.kernels.linear.tiling import choose_tiling
from tflrun.native.kernels.linear.winograd import Winograd, as_matrix, transform_weights, winograd
from tflrun.native.program import Buffer
from tflrun.prepare import Array


def convolve(
    layer: Layer, images: int, rows: Axis, columns: Axis, groups: int, weights: Array, ending: Ending
) -> None:
    """Weights are [output channels, height, width, input channels of a group]."""
    if rows.is_pointwise and columns.is_pointwise:
        pixels = images * rows.output * columns.output
        images, rows, columns = 1, Axis(pixels, pixels), Axis(1, 1)
    program, words = layer.program, layer.words
    zero_point, off_centre = weight_zero_point(layer.math), is_off_centre(layer.math, weights)
    channels, units = weights.shape[-1] * groups, len(weights) // groups
    sums_input = off_centre and words.element == "i8"
    problem = Problem(words, (Batch(images),), rows, columns, channels, units, groups, sums_input)
    # A dynamic-range layer pads each image in its own way, which the transform does not provide for.
    if not isinstance(layer.math, HybridMath) and (matrix := as_matrix(problem)):
        tiling = choose_tiling(program.cpu, matrix, program.threads, False)
        packed = pack_constant(transform_weights(centred(weights, zero_point, words.element)), matrix, tiling)
        spec = Winograd(Product(matrix, tiling, ending.finish), rows, columns)
        buffers = layer.input, packed, *ending.buffers
        program.call(winograd, spec, *buffers, **_work(matrix, tiling), scratch=spec.scratch[-1])
    else:
        tiling = choose_tiling(
            program.cpu, problem, program.threads, weights.itemsize == 1 and not off_centre
        )
        packed = pack_constant(centred(weights, zero_point, tiling.weight_element), problem, tiling)
        multiply(layer, problem, tiling, packed, ending)


def multiply(layer: Layer, problem: Problem, tiling: Tiling, packed: Buffer, ending: Ending) -> None:
    staged = problem.is_staged * problem.rows.span(tiling.band) * problem.pitch * problem.words.itemsize
    spec, buffers = Product(problem, tiling, ending.finish), (layer.input, packed, *ending.buffers)
    layer.program.call(product, spec, *buffers, **_work(problem, tiling), scratch=staged + OVERRUN)


def _work(problem: Problem, tiling: Tiling) -> dict[str, int]:
    bands = problem.images * pieces(problem.rows.output, tiling.band)
    vectors = problem.images * problem.pixels * problem.groups * pieces(problem.units, tiling.lanes)
    return {
        "parts": bands * problem.groups * pieces(problem.units, tiling.width),
        "cycles": vectors * (problem.steps + 4) // min(problem.pixels, 2),
    }

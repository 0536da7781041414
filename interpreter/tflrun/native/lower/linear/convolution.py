"""Lowers convolutions, plain, depthwise and transposed."""

import itertools
import math
from functools import partial

import numpy as np

from tflrun.forms.linear import Convolution, Depthwise, TransposedConvolution
from tflrun.native.codegen.emit import bits, element_of
from tflrun.native.codegen.loops import ceil_div
from tflrun.native.lower import Buffer, Program, lowers
from tflrun.native.lower.linear.depthwise import DepthwiseSpec, choose_tile, depthwise
from tflrun.native.lower.linear.epilogue import FAR_FLOATS
from tflrun.native.lower.linear.filters import Arrangement, Filter, is_finite
from tflrun.native.lower.linear.geometry import WindowAxis, axes
from tflrun.native.lower.linear.layer import (
    LayerKernel,
    LayerLowering,
    can_compute,
    is_off_centre,
    weight_zero_point,
)
from tflrun.native.lower.linear.packing import pack_depthwise
from tflrun.native.lower.linear.staging import OVERRUN
from tflrun.native.lower.linear.words import lanes_for
from tflrun.native.lower.movement.copying import Strided, add_copy
from tflrun.prepare.node import Node

_MOST_DEPTHWISE_WIDTH = 128  # of the filter, whose rows are unrolled
_MOST_PHASES = 64


def _can_pack(node: Node, form: Convolution | Depthwise | TransposedConvolution) -> bool:
    weights, (output,) = form.weights, node.outputs
    # Left to NumPy in *CONV*: filters computed at run time.
    depth = weights.size // output.shape[3]
    return weights.is_constant and can_compute(form.math, form.input, weights, form.bias, output, depth)


def _accepts_convolution(node: Node, form: Convolution) -> bool:
    """Padding is copied, so it must not dwarf the image."""
    # Left to NumPy in CONV_2D DEPTHWISE_CONV_2D: padding many times larger than the image.
    padded = math.prod(axis.span(axis.output) for axis in axes(form.input.shape, form.window))
    return padded <= 16 * math.prod(form.input.shape[1:3]) + 4096 and _can_pack(node, form)


@lowers(Convolution, accepts=_accepts_convolution)
def lower_convolution(program: Program, node: Node, form: Convolution) -> None:
    convolution_kernel(program, form).call(program, node.outputs[0])


def convolution_kernel(program: Program, form: Convolution) -> LayerKernel:
    x, layer = form.input, LayerLowering(program, form.math, form.input, form.weights, form.bias)
    weights = layer.filter(form.weights, Arrangement())
    return layer.convolution(x.shape[0], *axes(x.shape, form.window), form.groups, weights)


def _accepts_depthwise(node: Node, form: Depthwise) -> bool:
    rows, columns = axes(form.input.shape, form.window)
    fits = all(axis.span(axis.output) <= 4 * axis.input + _MOST_DEPTHWISE_WIDTH for axis in (rows, columns))
    # Left to NumPy in DEPTHWISE_CONV_2D: filters over 128 wide.
    return fits and columns.size <= _MOST_DEPTHWISE_WIDTH and _can_pack(node, form)


@lowers(Depthwise, accepts=_accepts_depthwise)
def lower_depthwise(program: Program, node: Node, form: Depthwise) -> None:
    depthwise_kernel(program, form).call(program, node.outputs[0])


def depthwise_kernel(program: Program, form: Depthwise) -> LayerKernel:
    x, zero_point = form.input, weight_zero_point(form.math)
    (images, *_, depth), channels = x.shape, form.weights.shape[3]
    rows, columns = axes(x.shape, form.window)
    weights = Filter(form.weights.value.transpose(3, 1, 2, 0), (form.weights.constant, "depthwise"))
    is_wide = depth > 1 and is_off_centre(form.math, weights.dtype)
    layer = LayerLowering(program, form.math, x, form.weights, form.bias, is_wide)
    if depth == 1:  # every channel reads the same input, as in any convolution
        return layer.convolution(images, rows, columns, 1, weights)
    words, source, itemsize = layer.words, layer.input, bits(layer.words.source) // 8
    if (multiplier := channels // depth) > 1:
        source = Buffer(x.size * multiplier * itemsize)
        add_copy(program, words.source, (x.size, multiplier), Strided(layer.input, (1, 0)), Strided(source))

    pack = partial(pack_depthwise, weights.array, zero_point, words)
    packed = program.shared(pack, "depthwise", weights.key, zero_point, words.element)
    pixels = rows.output * columns.output
    epilogue, buffers = layer.epilogue(images * pixels, channels, weights)
    lanes, tile = lanes_for(program.cpu, channels), choose_tile(program.cpu, columns)
    prefetches = words.depth == 1 and pixels * channels > FAR_FLOATS
    spec = DepthwiseSpec(words, rows, columns, lanes, tile, epilogue, prefetches)
    cycles = images * pixels * channels * (rows.size * columns.size + 4) // (2 * lanes)
    scratch = columns.span(tile) * channels * itemsize + OVERRUN
    return LayerKernel(depthwise, spec, source, (packed, *buffers), images * rows.output, cycles, scratch)


def _accepts_transposed(node: Node, form: TransposedConvolution) -> bool:
    """Its phases are padded with zeros that the operator lacks: an infinite weight would make them NaN."""
    # Left to NumPy in TRANSPOSE_CONV: strides that multiply to over 64; a weight that is not finite.
    window, weights = form.window, form.weights
    fits = max(window.dilation) == 1 and math.prod(window.stride) <= _MOST_PHASES and _can_pack(node, form)
    return fits and (weights.dtype.kind != "f" or is_finite(weights))


@lowers(TransposedConvolution, accepts=_accepts_transposed)
def lower_transposed(program: Program, node: Node, form: TransposedConvolution) -> None:
    """The outputs that lie a stride apart meet the same taps: each such phase is an ordinary convolution."""
    x, window, (output,) = form.input, form.window, node.outputs
    images, height, width, channels = output.shape
    layer = LayerLowering(program, form.math, x, form.weights, form.bias)
    strides = height * width * channels, window.stride[0] * width * channels, window.stride[1] * channels, 1
    for phase in itertools.product(*map(range, map(min, window.stride, window.output))):
        (rows, top), (columns, left) = map(
            _phase, phase, x.shape[1:3], window.output, window.size, window.stride, window.before
        )
        if rows.size and columns.size:
            sides = zip((top, left), (rows.size, columns.size), window.stride, strict=True)
            taps = tuple((first + (count - 1) * stride, stride) for first, count, stride in sides)
            weights = layer.filter(form.weights, Arrangement(0, taps))
        else:
            # No tap reaches these outputs. One tap of zeros, all in the padding, leaves them their bias.
            rows, columns = (WindowAxis(a.input, a.output, before=a.output) for a in (rows, columns))
            zeros = np.empty((channels, 1, 1, x.shape[3]), form.weights.dtype)
            zeros.T[...] = weight_zero_point(form.math)
            weights = Filter(zeros, (form.weights.constant, "no taps"))
        shape = images, rows.output, columns.output, channels
        results = Buffer(math.prod(shape) * output.dtype.itemsize)
        layer.convolution(images, rows, columns, 1, weights).call(program, results)
        target = Strided(output, strides, (phase[0] * width + phase[1]) * channels)
        add_copy(program, element_of(output.dtype), shape, Strided(results), target)


def _phase(first: int, length: int, output: int, size: int, stride: int, crop: int) -> tuple[WindowAxis, int]:
    """The window that makes the outputs from `first` on, and its first tap. They are a stride apart."""
    last_input, first_tap = divmod(first + crop, stride)
    taps = len(range(first_tap, size, stride))
    return WindowAxis(length, ceil_div(output - first, stride), taps, before=taps - 1 - last_input), first_tap

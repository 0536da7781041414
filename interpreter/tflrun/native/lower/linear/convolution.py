"""Lowers convolutions, plain, depthwise and transposed."""

from __future__ import annotations

import itertools
import math

from tflrun.forms.linear import Convolution, Depthwise, TransposedConvolution
from tflrun.native.codegen.emit import bits, element_of
from tflrun.native.lower.linear.bottleneck import join_last_calls
from tflrun.native.lower.linear.calls import convolve
from tflrun.native.lower.linear.depthwise import DepthwiseSpec, choose_tile, depthwise
from tflrun.native.lower.linear.epilogue import FAR_FLOATS
from tflrun.native.lower.linear.geometry import WindowAxis, axes, ceil_div
from tflrun.native.lower.linear.layer import (
    LayerLowering,
    can_compute,
    is_constant,
    is_off_centre,
    weight_zero_point,
)
from tflrun.native.lower.linear.packing import centred, pack_depthwise
from tflrun.native.lower.linear.staging import OVERRUN
from tflrun.native.lower.linear.words import lanes_for
from tflrun.native.lower.movement.copying import Strided, add_copy
from tflrun.native.lower.program import Buffer, Program
from tflrun.native.lower.registry import lowers
from tflrun.prepare.node import Node

_MOST_DEPTHWISE_WIDTH = 128  # of the filter, whose rows are unrolled
_MOST_PHASES = 64


def _can_pack(node: Node, form: Convolution | TransposedConvolution) -> bool:
    depth = math.prod(form.weights.shape[1:])
    return is_constant(form.weights, form.bias) and can_compute(
        form.math, form.input, form.weights, node, depth
    )


def _accepts_convolution(node: Node, form: Convolution) -> bool:
    """Padding is copied, so it must not dwarf the image."""
    padded = math.prod(axis.span(axis.output) for axis in axes(form.input.shape, form.window))
    return padded <= 16 * math.prod(form.input.shape[1:3]) + 4096 and _can_pack(node, form)


@lowers(Convolution, accepts=_accepts_convolution)
def lower_convolution(program: Program, node: Node, form: Convolution) -> None:
    x, weights = form.input, form.weights.value
    layer = LayerLowering(program, form.math, x, x.shape[0])
    ending = layer.ending(node.outputs[0], weights, form.bias)
    convolve(layer, x.shape[0], *axes(x.shape, form.window), form.groups, weights, ending)
    join_last_calls(program, x)


def _accepts_depthwise(node: Node, form: Depthwise) -> bool:
    rows, columns = axes(form.input.shape, form.window)
    return (
        is_constant(form.weights, form.bias)
        and columns.size <= _MOST_DEPTHWISE_WIDTH
        and all(axis.span(axis.output) <= 4 * axis.input + _MOST_DEPTHWISE_WIDTH for axis in (rows, columns))
        and can_compute(form.math, form.input, form.weights, node, rows.size * columns.size)
    )


@lowers(Depthwise, accepts=_accepts_depthwise)
def lower_depthwise(program: Program, node: Node, form: Depthwise) -> None:
    x, (output,) = form.input, node.outputs
    (images, *_, depth), channels = x.shape, output.shape[3]
    rows, columns = axes(x.shape, form.window)
    weights = form.weights.value.transpose(3, 1, 2, 0)
    layer = LayerLowering(program, form.math, x, images, wide=depth > 1 and is_off_centre(form.math, weights))
    ending = layer.ending(output, weights, form.bias)
    if depth == 1:  # every channel reads the same input, as in any convolution
        convolve(layer, images, rows, columns, 1, weights, ending)
        return
    words, source, itemsize = layer.words, layer.input, bits(layer.words.source) // 8
    if (multiplier := channels // depth) > 1:
        source = Buffer(x.size * multiplier * itemsize)
        once, repeated = Strided(layer.input, (1, 0)), Strided(source, (multiplier, 1))
        add_copy(program, words.source, (x.size, multiplier), once, repeated)

    lanes, tile = lanes_for(program.cpu, channels), choose_tile(program.cpu, columns)
    prefetches = words.depth == 1 and output.size > FAR_FLOATS * images
    program.call(
        depthwise,
        DepthwiseSpec(words, rows, columns, lanes, tile, ending.epilogue, prefetches),
        source,
        pack_depthwise(centred(weights, weight_zero_point(form.math), words.element), words),
        *ending.buffers,
        parts=images * rows.output,
        cycles=output.size * (rows.size * columns.size + 4) // (2 * lanes),
        scratch=columns.span(tile) * channels * itemsize + OVERRUN,
    )
    join_last_calls(program, x)


def _accepts_transposed(node: Node, form: TransposedConvolution) -> bool:
    window = form.window
    return max(window.dilation) == 1 and math.prod(window.stride) <= _MOST_PHASES and _can_pack(node, form)


@lowers(TransposedConvolution, accepts=_accepts_transposed)
def lower_transposed(program: Program, node: Node, form: TransposedConvolution) -> None:
    """The outputs that lie a stride apart meet the same taps: each such phase is an ordinary convolution."""
    x, window, (output,) = form.input, form.window, node.outputs
    images, height, width, channels = output.shape
    layer = LayerLowering(program, form.math, x, images)
    strides = height * width * channels, window.stride[0] * width * channels, window.stride[1] * channels, 1
    for phase in itertools.product(*map(range, map(min, window.stride, window.output))):
        (rows, row_taps), (columns, column_taps) = map(
            _phase, phase, x.shape[1:3], window.output, window.size, window.stride, window.before
        )
        weights = form.weights.value[:, row_taps][:, :, column_taps]
        if not weights.size:
            # No tap reaches these outputs. One tap of zeros, all in the padding, leaves them their bias.
            rows, columns = (
                WindowAxis(axis.input, axis.output, before=axis.output) for axis in (rows, columns)
            )
            weights = form.weights.value[:, :1, :1].copy()
            weights.T[...] = weight_zero_point(form.math)
        shape = images, rows.output, columns.output, channels
        size = math.prod(shape)
        results = Buffer(size * output.dtype.itemsize)
        ending = layer.ending_in(results, size, channels, weights, form.bias)
        convolve(layer, images, rows, columns, 1, weights, ending)
        source = Strided(results, (size // images, columns.output * channels, channels, 1))
        target = Strided(program.tensor(output), strides, (phase[0] * width + phase[1]) * channels)
        add_copy(program, element_of(output.dtype), shape, source, target)


def _phase(
    first: int, length: int, output: int, size: int, stride: int, crop: int
) -> tuple[WindowAxis, list[int]]:
    """The window that makes the outputs from `first` on, and the taps of the filter that it has."""
    last_input, first_tap = divmod(first + crop, stride)
    taps = list(range(first_tap, size, stride))[::-1]
    return WindowAxis(
        length, ceil_div(output - first, stride), len(taps), before=len(taps) - 1 - last_input
    ), taps

"""Depthwise convolution: lanes are channels, and a word holds the same channel from neighbouring rows.

Each word of input is made once for a tile of columns, in registers, and serves all the taps that meet it.
Whatever lies outside the image is read from a row of padding in scratch memory. A part is one output row.
"""

from __future__ import annotations

from typing import NamedTuple

from tflrun.forms.linear import Depthwise
from tflrun.native.emit import Function, Pointer, Value, bits
from tflrun.native.kernels.copying import Place, add_copy
from tflrun.native.kernels.linear.calls import convolve
from tflrun.native.kernels.linear.finish import FAR_FLOATS, Finish, Writer, writing
from tflrun.native.kernels.linear.geometry import Axis, axes, even_size, pieces
from tflrun.native.kernels.linear.layer import (
    Layer,
    can_compute,
    is_constant,
    is_off_centre,
    weight_zero_point,
)
from tflrun.native.kernels.linear.packing import DTYPES, centred
from tflrun.native.kernels.linear.staging import OVERRUN, fill
from tflrun.native.kernels.linear.words import Words, lanes_for
from tflrun.native.program import Buffer, Program, aligned_zeros, lowers
from tflrun.prepare import Array
from tflrun.prepare.node import Node

_MOST_COLUMNS = 8
_MOST_WIDTH = 128  # of the filter, whose rows are unrolled
_UNROLLED_PRODUCTS = 96


class Spec(NamedTuple):
    words: Words
    rows: Axis
    columns: Axis
    lanes: int
    tile: int  # columns
    finish: Finish

    @property
    def taps(self) -> list[int]:
        """The columns that a tile reads, from its first."""
        _, _, size, stride, dilation, _ = self.columns
        return sorted({at * stride + tap * dilation for at in range(self.tile) for tap in range(size)})


def _accepts(node: Node, form: Depthwise) -> bool:
    rows, columns = axes(form.input.shape, form.window)
    return (
        is_constant(form.weights, form.bias)
        and columns.size <= _MOST_WIDTH
        and all(axis.span(axis.output) <= 4 * axis.input + _MOST_WIDTH for axis in (rows, columns))
        and can_compute(form.math, form.input, form.weights, node, rows.size * columns.size)
    )


@lowers(Depthwise, accepts=_accepts)
def lower_depthwise(program: Program, node: Node, form: Depthwise) -> None:
    x, (output,) = form.input, node.outputs
    (images, *_, depth), channels = x.shape, output.shape[3]
    rows, columns = axes(x.shape, form.window)
    weights = form.weights.value.transpose(3, 1, 2, 0)
    layer = Layer(program, form.math, x, images, wide=depth > 1 and is_off_centre(form.math, weights))
    ending = layer.ending(output, weights, form.bias)
    if depth == 1:  # every channel reads the same input, as in any convolution
        convolve(layer, images, rows, columns, 1, weights, ending)
        return
    words, source, itemsize = layer.words, layer.input, bits(layer.words.source) // 8
    if (multiplier := channels // depth) > 1:
        source = Buffer(x.size * multiplier * itemsize)
        once, repeated = Place(layer.input, (1, 0)), Place(source, (multiplier, 1))
        add_copy(program, words.source, (x.size, multiplier), once, repeated)

    lanes = lanes_for(program.cpu, channels)
    most = min(_MOST_COLUMNS, program.cpu.registers - 4 - columns.size, _UNROLLED_PRODUCTS // columns.size)
    tile = even_size(columns.output, max(most, 1))
    program.call(
        depthwise,
        Spec(words, rows, columns, lanes, tile, ending.finish),
        source,
        _pack(centred(weights, weight_zero_point(form.math), words.element), words),
        *ending.buffers,
        parts=images * rows.output,
        cycles=output.size * (rows.size * columns.size + 4) // (2 * lanes),
        scratch=columns.span(tile) * channels * itemsize + OVERRUN,
    )


def _pack(weights: Array, words: Words) -> Buffer:
    """From [channel, row, column, 1] to [row of words, column, channel, element of the word]."""
    channels, height, width, _ = weights.shape
    packed = aligned_zeros((pieces(height, words.depth), width, channels, words.depth), DTYPES[words.element])
    for element in range(words.depth):
        rows = weights[:, element :: words.depth, :, 0].transpose(1, 2, 0)
        packed[: len(rows), ..., element] = rows
    return Buffer(packed.nbytes, packed)


def depthwise(f: Function, spec: Spec) -> None:
    words, rows, columns, lanes, tile, (channels, _) = spec
    source, weights = f.argument(words.source), f.argument(words.element)
    with writing(f, spec.finish) as writer, f.parts() as part:
        image, top = part // rows.output, part % rows.output * rows.stride - rows.before
        if rows.is_padded or columns.is_padded:
            with f.when(part.compare("eq", f.begin) | (part % rows.output).compare("eq", 0)):
                zero = writer.padding(part * columns.output)
                fill(f.scratch.view(words.source), columns.span(tile) * channels, zero, lanes * words.depth)
        source += image * (rows.input * columns.input * channels)
        with f.loop(0, columns.output, tile) as start:
            # The last tile overlaps its neighbour, and so does the last vector of channels.
            column = start.min(columns.output - tile)
            _tile(spec, writer, source, weights, top, column, part * columns.output + column)


def _tile(
    spec: Spec, writer: Writer, image: Pointer, weights: Pointer, top: Value, column: Value, pixel: Value
) -> None:
    f, (words, rows, columns, lanes, tile, (channels, _)) = writer.f, spec
    left, word_rows = column * columns.stride - columns.before, pieces(rows.size, words.depth)

    def inputs(word_row: Value, count: int) -> list[dict[int, Pointer]]:
        first = top + word_row * (words.depth * rows.dilation)
        return [_row(spec, image, first + element * rows.dilation, left) for element in range(count)]

    unrolled = []
    if word_rows * columns.size * tile <= _UNROLLED_PRODUCTS:
        counts = [min(words.depth, rows.size - at) for at in range(0, rows.size, words.depth)]
        unrolled = [inputs(f.index(word_row), count) for word_row, count in enumerate(counts)]
    with f.loop(0, channels, lanes) as start:
        channel = start.min(max(channels - lanes, 0))
        sums = [writer.start(channel, lanes)] * tile
        weights += channel * words.depth
        step = columns.size * channels * words.depth
        if words.depth == 1 and rows.output * columns.output * channels > FAR_FLOATS:
            # Ask for the next tile, piece by piece: its stores are too scattered for the CPU to foresee.
            writer.prefetch(pixel + tile, start * tile, tile * lanes)
        for word_row, pointers in enumerate(unrolled):
            _accumulate(spec, sums, pointers, channel, weights + word_row * step)
        if not unrolled:
            with f.loop(0, word_rows, carry=sums) as at:
                _accumulate(spec, sums, inputs(at, words.depth), channel, weights + at * step)
        writer.write([[total] for total in sums], pixel, channel, min(lanes, channels))


def _row(spec: Spec, image: Pointer, row: Value, left: Value) -> dict[int, Pointer]:
    """Where each column of a tile is, in one row. Only those that some tile has outside need a check."""
    rows, columns, channels = spec.rows, spec.columns, spec.finish.channels
    padding = image.f.scratch.view(image.element)
    origin = image + (row * columns.input + left) * channels
    if rows.is_padded or rows.size % spec.words.depth:
        origin = origin.only_if(rows.holds(row), padding)
    last_left = (columns.output - spec.tile) * columns.stride - columns.before
    return {
        tap: origin + tap * channels
        if columns.before <= tap < columns.input - last_left
        else (origin + tap * channels).only_if(columns.holds(left + tap), padding)
        for tap in spec.taps
    }


def _accumulate(
    spec: Spec, sums: list[Value], rows: list[dict[int, Pointer]], channel: Value, weights: Pointer
) -> None:
    words, _, columns, lanes, _, (channels, _) = spec
    taps = [(weights + tap * channels * words.depth).load(lanes * words.depth) for tap in range(columns.size)]
    for position in spec.taps:
        word = _word(words, [(row[position] + channel).load(lanes) for row in rows])
        for at, total in enumerate(sums):
            tap, between = divmod(position - at * columns.stride, columns.dilation)
            if 0 <= tap < columns.size and not between:
                sums[at] = words.dots([total], word, [taps[tap]])[0]


def _word(words: Words, rows: list[Value]) -> Value:
    """The elements that the rows do not fill meet zero weights, so they may hold anything."""
    if words.depth == 1:
        return rows[0]
    if words.depth == 2:
        if len(rows) == 1:
            return rows[0].to("i32", words.signed).reinterpret("i16")
        return words.convert(rows[0].interleave(rows[1]))
    word = rows[0].to("i32", signed=False)
    for index, row in enumerate(rows[1:], 1):
        word |= row.to("i32", signed=False) << 8 * index
    return words.convert(word.reinterpret("i8"))

"""Depthwise convolution: lanes are channels, and a word holds the same channel from neighbouring rows.

Each word of input is made once for a tile of columns, in registers, and serves all the taps that meet it.
Whatever lies outside the image is read from a row of padding in scratch memory. A part is one output row.
"""

from collections.abc import Callable
from typing import NamedTuple

from tflrun.native.codegen.emit import Function, Pointer, Value
from tflrun.native.codegen.loops import ceil_div
from tflrun.native.cpu import Cpu
from tflrun.native.lower.linear.epilogue import EpilogueSpec, EpilogueWriter, writing
from tflrun.native.lower.linear.geometry import WindowAxis, even_size
from tflrun.native.lower.linear.staging import fill
from tflrun.native.lower.linear.words import Words

_MOST_COLUMNS = 8
_UNROLLED_PRODUCTS = 96
Locate = Callable[[Value], Pointer]  # the start of an input row


class DepthwiseSpec(NamedTuple):
    words: Words
    rows: WindowAxis
    columns: WindowAxis
    lanes: int
    tile: int  # columns
    epilogue: EpilogueSpec
    prefetches: bool  # its output

    @property
    def taps(self) -> list[int]:
        """The columns that a tile reads, from its first."""
        _, _, size, stride, dilation, _ = self.columns
        return sorted({at * stride + tap * dilation for at in range(self.tile) for tap in range(size)})


def choose_tile(cpu: Cpu, columns: WindowAxis) -> int:
    most = min(_MOST_COLUMNS, cpu.registers - 4 - columns.size, _UNROLLED_PRODUCTS // columns.size)
    return even_size(columns.output, max(most, 1))


def depthwise(f: Function, spec: DepthwiseSpec) -> None:
    rows, columns = spec.rows, spec.columns
    source, target, weights = map(f.argument, (spec.words.source, "i8", spec.words.element))
    pitch = columns.input * spec.epilogue.channels
    with writing(f, spec.epilogue, target) as writer, f.parts() as part:
        with f.when(part.compare("eq", f.begin) | (part % rows.output).compare("eq", 0)):
            fill_padding(spec, writer, part * columns.output)
        image = source + part // rows.output * (rows.input * pitch)
        top = part % rows.output * rows.stride - rows.before
        output_row(spec, writer, lambda row: image + row * pitch, weights, top, part * columns.output)


def fill_padding(spec: DepthwiseSpec, writer: EpilogueWriter, pixel: Value) -> None:
    if spec.rows.is_padded or spec.columns.is_padded:
        count, lanes = spec.columns.span(spec.tile) * spec.epilogue.channels, spec.lanes * spec.words.depth
        fill(writer.f.scratch.view(spec.words.source), count, writer.padding(pixel), lanes)


def output_row(
    spec: DepthwiseSpec, writer: EpilogueWriter, locate: Locate, weights: Pointer, top: Value, pixel: Value
) -> None:
    with writer.f.loop(0, spec.columns.output, spec.tile) as start:
        # The last tile overlaps its neighbour, and so does the last vector of channels.
        column = start.min(spec.columns.output - spec.tile)
        _tile(spec, writer, locate, weights, top, column, pixel + column)


def _tile(
    spec: DepthwiseSpec,
    writer: EpilogueWriter,
    locate: Locate,
    weights: Pointer,
    top: Value,
    column: Value,
    pixel: Value,
) -> None:
    f, (words, rows, columns, lanes, tile, (channels, _), prefetches) = writer.f, spec
    left, word_rows = column * columns.stride - columns.before, ceil_div(rows.size, words.depth)

    def inputs(word_row: Value, count: int) -> list[dict[int, Pointer]]:
        first = top + word_row * (words.depth * rows.dilation)
        return [_row(spec, locate, first + element * rows.dilation, left) for element in range(count)]

    unrolled = []
    if word_rows * columns.size * tile <= _UNROLLED_PRODUCTS:
        counts = [min(words.depth, rows.size - at) for at in range(0, rows.size, words.depth)]
        unrolled = [inputs(f.index(word_row), count) for word_row, count in enumerate(counts)]
    with f.loop(0, channels, lanes) as start:
        channel = start.min(max(channels - lanes, 0))
        sums = [writer.start(channel, lanes)] * tile
        weights += channel * words.depth
        step = columns.size * channels * words.depth
        if prefetches:
            # Ask for the next tile, piece by piece: its stores are too scattered for the CPU to foresee.
            writer.prefetch(pixel + tile, start * tile, tile * lanes)
        with words.summing(sums, word_rows * columns.size) as running:
            for word_row, pointers in enumerate(unrolled):
                _accumulate(spec, running, pointers, channel, weights + word_row * step)
            if not unrolled:
                with f.loop(0, word_rows, carry=running) as at:
                    _accumulate(spec, running, inputs(at, words.depth), channel, weights + at * step)
        writer.write([[total] for total in sums], pixel, channel, min(lanes, channels))


def _row(spec: DepthwiseSpec, locate: Locate, row: Value, left: Value) -> dict[int, Pointer]:
    """Where each column of a tile is, in one row. Only those that some tile has outside need a check."""
    rows, columns, channels = spec.rows, spec.columns, spec.epilogue.channels
    origin = locate(row) + left * channels
    padding = origin.f.scratch.view(origin.element)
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
    spec: DepthwiseSpec, sums: list[Value], rows: list[dict[int, Pointer]], channel: Value, weights: Pointer
) -> None:
    words, _, columns, lanes, _, (channels, _), _ = spec
    taps = [(weights + tap * channels * words.depth).load(lanes * words.depth) for tap in range(columns.size)]
    zips = words.source == "i8" and channel.f.cpu.architecture == "aarch64"
    for position in spec.taps:
        loaded = [(row[position] + channel).load(4 * lanes if zips else lanes) for row in rows]
        word = _zipped_word(words, loaded) if zips else _word(words, loaded)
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


def _zipped_word(words: Words, rows: list[Value]) -> Value:
    """The same from the first quarter of whole registers, since NEON widens only one step at a time."""

    def zipped(a: Value, b: Value) -> Value:
        return a.interleave(b).first(a.lanes)

    a, b, c, d = (rows * 4)[:4]
    pairs = zipped(a, b)
    if words.depth == 2:
        return words.convert(pairs.first(pairs.lanes // 2))
    return words.convert(zipped(pairs.reinterpret("i16"), zipped(c, d).reinterpret("i16")).reinterpret("i8"))

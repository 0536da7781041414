"""Winograd's F(2x2, 3x3): a square of four outputs takes 16 products for each pair of channels, not 36.

Each square's 4x4 inputs are transformed into one row of a matrix. Its 16 positions are multiplied by the
transformed weights separately, and the sums are transformed back. Integers stay exact: the weights'
transform is doubled along each axis, which clears its fractions, and the results are divided by four.

In float the transforms subtract, which would make NaN of infinities and of whatever overflows. So a square
with an extreme input is summed directly, and a layer with an extreme weight does not come here.
"""

from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from tflrun.native.codegen.emit import Function, Pointer, Value
from tflrun.native.codegen.loops import ceil_div, fitting_lanes
from tflrun.native.lower.linear.epilogue import EpilogueWriter, writing
from tflrun.native.lower.linear.filters import Filter
from tflrun.native.lower.linear.gemm import GemmShape, GemmSpec, Panel, panel_at, prefetch_start, sum_tile
from tflrun.native.lower.linear.geometry import WindowAxis
from tflrun.native.lower.linear.staging import OVERRUN, fill
from tflrun.prepare import Array

POSITIONS = 16
_LEAST_CHANNELS, _LEAST_SQUARES = 16, 9
_MOST_INTEGER_CHANNELS = 900  # so that four times a sum fits int32
# Elements after each row of the matrix, lest the rows compete for the same sets of the cache. In float they
# begin with its energy: a vector of sums of its squared inputs, which is finite only if all are below 2**64.
_SKEW = 32
_MOST_WEIGHT = 2.0**58  # of a filter in all. No value exceeds 16 times this times an input, so none overflows


class WinogradSpec(NamedTuple):
    matrix: GemmSpec
    rows: WindowAxis
    columns: WindowAxis

    @property
    def channels(self) -> int:
        return self.matrix.shape.channels // POSITIONS

    @property
    def pitch(self) -> int:
        return self.matrix.shape.channels + _SKEW

    @property
    def scratch(self) -> tuple[int, int, int]:
        """Where these end: a pixel of padding, one tile's sums, and one band's transformed inputs."""
        shape, tiling, _ = self.matrix
        padding = ceil_div(4 * self.channels, OVERRUN) * OVERRUN + OVERRUN
        sums = padding + 4 * POSITIONS * tiling.pixels * tiling.width
        return padding, sums, sums + tiling.band * self.pitch * shape.words.itemsize


def as_matrix(shape: GemmShape, weights: Filter) -> GemmShape | None:
    """The product that stands in for a convolution, if it is one that gains."""
    rows, columns, channels, words = shape.rows, shape.columns, shape.channels, shape.words
    squares = ceil_div(rows.output, 2) * ceil_div(columns.output, 2)
    is_3x3 = all((axis.size, axis.stride, axis.dilation) == (3, 1, 1) for axis in (rows, columns))
    gains = min(channels, shape.units) >= _LEAST_CHANNELS and _LEAST_SQUARES <= squares <= shape.pixels // 3
    has_room = (words.source, words.element) == ("i8", "i16") and channels <= _MOST_INTEGER_CHANNELS
    fits_words = words.depth == 1 or has_room
    if not (is_3x3 and gains and fits_words) or shape.groups > 1 or channels % words.depth:
        return None
    if weights.coding and weights.coding.type != "FLOAT16":  # they are to stay narrow
        return None
    most = _MOST_WEIGHT / (9 * channels)
    if words.depth == 1 and not -most < weights.array.min() <= weights.array.max() < most:
        return None
    matrix_rows = WindowAxis(squares * shape.images, squares * shape.images)
    return GemmShape(words, (), matrix_rows, WindowAxis(1, 1), POSITIONS * channels, shape.units)


def transform_weights(weights: Array) -> Array:
    """From [units, 3, 3, channels] to [units, 4, 4, channels]."""
    doubled = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], np.float32)
    both_axes = np.kron(doubled, doubled) / (4 if weights.dtype.kind == "f" else 1)
    return both_axes @ weights.reshape(len(weights), 9, -1)


def winograd(f: Function, spec: WinogradSpec) -> None:
    shape, tiling, epilogue = spec.matrix
    source, target, weights = map(f.argument, (shape.words.source, "i8", "i8"))
    filters = f.argument("float") if shape.words.depth == 1 else None  # as the model has them
    panels, squares = ceil_div(shape.units, tiling.width), shape.pixels
    inputs = (f.scratch + spec.scratch[1]).view(shape.words.element)
    with writing(f, epilogue, target) as writer:
        fill(f.scratch.view(source.element), spec.channels, writer.padding(f.index(0)), f.cpu.lanes)
        with f.parts() as part:
            first, index = (part // panels * tiling.band).min(squares - tiling.pixels), part % panels
            count = (squares - first).min(tiling.band)
            with f.when(index.compare("eq", 0) | part.compare("eq", f.begin)), f.loop(0, count) as at:
                _transform_inputs(spec, source, first + at, inputs + at * spec.pitch)
            for panel in panel_at(spec.matrix, weights, index):
                with f.loop(0, count, tiling.pixels) as start:
                    at = start.min(count - tiling.pixels)
                    ahead = prefetch_start(shape, tiling, panel, start)
                    sums = _multiply(spec, inputs + at * spec.pitch, panel, ahead)
                    with f.loop(0, tiling.pixels) as square:
                        own = sums + square * (POSITIONS * tiling.width)
                        place = first + at + square, index * tiling.width, panel.units
                        if filters:
                            energy = inputs + (at + square) * spec.pitch + shape.channels
                            with f.when(energy.load(f.cpu.lanes).compare("uge", np.inf).any()):
                                _sum_directly(spec, source, filters, own, *place)
                        _write_square(spec, writer, own, *place)


def _locate(spec: WinogradSpec, square: Value) -> tuple[Value, Value, Value]:
    """The image, row and column of a square's first output."""
    down, across = ceil_div(spec.rows.output, 2), ceil_div(spec.columns.output, 2)
    return square // (down * across), square // across % down * 2, square % across * 2


def _along_both_axes(transform: Callable[..., list[Value]], values: list[Value]) -> list[Value]:
    """Of a 4x4 matrix in C order."""
    rows = [transform(*values[at : at + 4]) for at in range(0, POSITIONS, 4)]
    columns = [transform(*column) for column in zip(*rows, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]


def _transform_inputs(spec: WinogradSpec, source: Pointer, square: Value, target: Pointer) -> None:
    f, rows, columns, channels = source.f, spec.rows, spec.columns, spec.channels
    words, padding = spec.matrix.shape.words, f.scratch.view(source.element)
    image, row, column = _locate(spec, square)
    top, left = row - rows.before, column - columns.before
    origin = source + ((image * rows.input + top) * columns.input + left) * channels
    lanes = fitting_lanes(channels, f.cpu.lanes * words.depth)

    def transform(pixels: list[Pointer]) -> None:
        energy = [f.constant("float", 0, lanes)] if words.depth == 1 else []
        with f.loop(0, channels, lanes, energy) as start:
            at = start.min(channels - lanes)
            values = [words.convert((pixel + at).load(lanes)) for pixel in pixels]
            energy[:] = [
                total + _sum_of_squares(values[:8]) + _sum_of_squares(values[8:]) for total in energy
            ]
            values = _along_both_axes(lambda a, b, c, d: [a - c, b + c, c - b, b - d], values)
            for position, value in enumerate(values):
                (target + at + position * channels).store(value)
        for total in energy:
            (target + POSITIONS * channels).store(total)

    places = [divmod(position, 4) for position in range(POSITIONS)]
    pixels = [origin + (down * columns.input + across) * channels for down, across in places]
    inside = rows.holds(top) & rows.holds(top + 3) & columns.holds(left) & columns.holds(left + 3)
    with f.when(inside):
        transform(pixels)
    with f.when(inside ^ 1):
        checks = [rows.holds(top + down) & columns.holds(left + across) for down, across in places]
        transform([pixel.only_if(check, padding) for pixel, check in zip(pixels, checks, strict=True)])


def _sum_of_squares(values: list[Value]) -> Value:
    return reduce(lambda total, x: x.multiply_add(x, total), values[1:], values[0] * values[0])


def _multiply(spec: WinogradSpec, inputs: Pointer, panel: Panel, ahead: Pointer) -> Pointer:
    """One tile's sums, as [square, position, channel]."""
    f, (shape, tiling, _) = inputs.f, spec.matrix
    one = shape._replace(channels=spec.channels)
    zero = f.constant("float" if inputs.element == "float" else "i32", 0, tiling.lanes)
    sums = (f.scratch + spec.scratch[0]).view(zero.element)
    with f.loop(0, POSITIONS) as position:
        rows = [inputs + position * spec.channels + square * spec.pitch for square in range(tiling.pixels)]
        initial = [zero] * ceil_div(panel.units, tiling.lanes)
        tile = sum_tile(one, tiling, rows, panel, initial, ahead, position * one.steps)
        for square, vectors in enumerate(tile):
            for at, vector in enumerate(vectors):
                place = square * POSITIONS * tiling.width + at * tiling.lanes
                (sums + position * tiling.width + place).store(vector)
    return sums


def _sum_directly(
    spec: WinogradSpec,
    source: Pointer,
    filters: Pointer,
    sums: Pointer,
    square: Value,
    channel: Value,
    units: int,
) -> None:
    """Replace a square's sums. A corner reaches just one output, whose direct sum goes there, amid zeros."""
    f, rows, columns, channels = source.f, spec.rows, spec.columns, spec.channels
    (shape, tiling, _), (image, row, column) = spec.matrix, _locate(spec, square)
    corners, zero = list(product((0, 1), (0, 1))), f.constant("float", 0, tiling.lanes)

    def pixel(y: Value, x: Value) -> Pointer:
        inside = source + ((image * rows.input + y) * columns.input + x) * channels
        return inside.only_if(rows.holds(y) & columns.holds(x), f.scratch)

    with f.loop(0, units, tiling.lanes) as at:
        # The last vector's spare lanes repeat the last filter.
        starts = [(channel + at + lane).min(shape.units - 1) * (9 * channels) for lane in range(tiling.lanes)]
        totals = [zero] * len(corners)
        with f.loop(0, 9, carry=totals) as tap:
            top, left = row - rows.before + tap // 3, column - columns.before + tap % 3
            pixels = [pixel(top + down, left + across) for down, across in corners]
            with f.loop(0, channels, carry=totals) as depth:
                taps = filters + (tap * channels + depth)
                weights = f.vector([(taps + start).load() for start in starts])
                totals[:] = map(weights.multiply_add, [(x + depth).load() for x in pixels], totals)
        with f.loop(0, POSITIONS) as position:
            (sums + position * tiling.width + at).store(zero)
        for (down, across), total in zip(corners, totals, strict=True):
            corner = sums + (12 * down + 3 * across) * tiling.width + at
            corner.store(total if down == across else 0 - total)


def _write_square(
    spec: WinogradSpec, writer: EpilogueWriter, sums: Pointer, square: Value, channel: Value, units: int
) -> None:
    rows, columns, tiling = spec.rows, spec.columns, spec.matrix.tiling
    vectors = []
    for at in range(0, units, tiling.lanes):
        values = [(sums + (position * tiling.width + at)).load(tiling.lanes) for position in range(POSITIONS)]
        values = _along_both_axes(lambda a, b, c, d: [a + b + c, b - c - d], values)
        start = writer.start(channel + at, tiling.lanes)
        vectors.append([(value if value.is_real else value >> 2) + start for value in values])
    pixels = list(zip(*vectors, strict=True))
    image, row, column = _locate(spec, square)
    first = (image * rows.output + row) * columns.output + column
    together = 2 - columns.output % 2
    for at in range(0, 4, together):
        down, across = divmod(at, 2)
        inside = row.compare("slt", rows.output - down) & column.compare("slt", columns.output - across)
        with writer.f.when(inside):
            writer.write(pixels[at : at + together], first + (down * columns.output + across), channel, units)

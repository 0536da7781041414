"""The one kernel behind convolutions, dense layers and matrix products.

A tile of sums, some pixels by some vectors of output channels, stays in registers. Each step broadcasts one
word of each pixel's input and multiplies it by vectors of weights, which are packed in reading order: a
panel for each tile's worth of channels. A part is one panel on one band of output rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from tflrun.native.emit import Function, Pointer, Value, bits
from tflrun.native.kernels.linear.finish import (
    CACHE_LINE,
    FAR_FLOATS,
    WEIGHT_ZERO_POINT,
    Finish,
    Writer,
    writing,
)
from tflrun.native.kernels.linear.geometry import Axis, largest_divisor, pieces
from tflrun.native.kernels.linear.staging import stage_rows
from tflrun.native.kernels.linear.words import Words

_UNROLLED_PRODUCTS = 16


class Batch(NamedTuple):
    """An axis of images, with the steps along it, in whole images and whole sets of weights."""

    size: int
    input_step: int = 1
    weight_step: int = 0


class Problem(NamedTuple):
    """A matrix is an image that is one pixel wide."""

    words: Words
    batches: tuple[Batch, ...]
    rows: Axis
    columns: Axis
    channels: int  # of the input
    units: int  # output channels in each group
    groups: int = 1
    sums_input: bool = False  # for weights that keep a zero point: each panel ends in a vector of ones

    @property
    def images(self) -> int:
        return math.prod(batch.size for batch in self.batches)

    @property
    def pixels(self) -> int:
        return self.rows.output * self.columns.output

    @property
    def runs_across(self) -> int:
        """How many contiguous runs of input one row of the filter reads."""
        return 1 if self.groups == 1 and self.columns.dilation == 1 else self.columns.size

    @property
    def run_length(self) -> int:
        return self.columns.size // self.runs_across * self.channels // self.groups

    @property
    def steps(self) -> int:
        """The words in one sum."""
        return self.rows.size * self.runs_across * pieces(self.run_length, self.words.depth)

    @property
    def is_staged(self) -> bool:
        """Whether each band of input is copied first, to pad or convert it."""
        return self.words.converts or self.rows.is_padded or self.columns.is_padded

    @property
    def pitch(self) -> int:
        """Elements from one row to the next, in the input as the tiles read it."""
        columns = self.columns
        return (columns.span(columns.output) if self.is_staged else columns.input) * self.channels


class Tiling(NamedTuple):
    lanes: int
    pixels: int
    vectors: int
    band: int  # output rows
    weight_element: str  # bytes are widened as they are loaded, if the words are wider
    prefetches: bool = False  # the next panel, a little at each step

    @property
    def width(self) -> int:
        return self.lanes * self.vectors


class Product(NamedTuple):
    problem: Problem
    tiling: Tiling
    finish: Finish


def panel_size(problem: Problem, tiling: Tiling, units: int) -> int:
    """The weight elements in a panel with this many channels."""
    vectors = pieces(units, tiling.lanes) + problem.sums_input
    return problem.steps * vectors * tiling.lanes * problem.words.depth


def group_size(problem: Problem, tiling: Tiling) -> int:
    whole, rest = divmod(problem.units, tiling.width)
    return whole * panel_size(problem, tiling, tiling.width) + (rest and panel_size(problem, tiling, rest))


def product(f: Function, spec: Product) -> None:
    problem, tiling, finish = spec
    rows, columns = problem.rows, problem.columns
    source, weights = f.argument(problem.words.source), f.argument(tiling.weight_element)
    panels, bands = pieces(problem.units, tiling.width), pieces(rows.output, tiling.band)
    with writing(f, finish) as writer, f.parts() as part:
        job, band = part % (problem.groups * panels), part // (problem.groups * panels)
        group, panel, image = job // panels, job % panels, band // bands
        # The last band reaches back if it would not fill a tile.
        top = (band % bands * tiling.band).min(rows.output - pieces(tiling.pixels, columns.output))
        height = (rows.output - top).min(tiling.band)
        first = image * problem.pixels + top * columns.output
        input_index, weight_index = _batch_indices(image, problem.batches)
        x = source + input_index * (rows.input * columns.input * problem.channels)
        if problem.is_staged:
            with f.when(job.compare("eq", 0) | part.compare("eq", f.begin)):
                stage_rows(
                    x, problem.words, rows, columns, problem.channels, top, height, writer.padding(first)
                )
            x = f.scratch.view(problem.words.element)
        else:
            x += top * (rows.stride * problem.pitch)
        x += group * (problem.channels // problem.groups)
        w = weights + (weight_index * problem.groups + group) * group_size(problem, tiling)
        w += panel * panel_size(problem, tiling, tiling.width)
        channel = group * problem.units + panel * tiling.width
        for units in each_width(problem, tiling, panel):
            sum_panel(spec, writer, x, w, first, height * columns.output, channel, units)


def each_width(problem: Problem, tiling: Tiling, panel: Value) -> Iterator[int]:
    """The channels of a whole panel, then of a narrower last one. The loop's body runs only for those."""
    whole, rest = divmod(problem.units, tiling.width)
    for units, predicate in ((whole and tiling.width, "slt"), (rest, "eq")):
        if units:
            with panel.f.when(panel.compare(predicate, whole)):
                yield units


def _batch_indices(image: Value, batches: tuple[Batch, ...]) -> tuple[Value, Value]:
    input_index = weight_index = image.like(0)
    for batch in reversed(batches):
        position, image = image % batch.size, image // batch.size
        input_index += position * batch.input_step
        weight_index += position * batch.weight_step
    return input_index, weight_index


def sum_panel(
    spec: Product,
    writer: Writer,
    x: Pointer,
    w: Pointer,
    first: Value,
    count: Value,
    channel: Value,
    units: int,
) -> None:
    f, (problem, tiling, _) = writer.f, spec
    channels = [channel + at for at in range(0, units, tiling.lanes)]
    with f.loop(0, count, tiling.pixels) as start:
        pixel = start.min(count - tiling.pixels)  # the last tile overlaps its neighbour
        initial = [writer.start(at, tiling.lanes) for at in channels]
        initial += [initial[0].like(0)] * problem.sums_input
        if problem.words.depth == 1 and problem.pixels * writer.channels > FAR_FLOATS:
            # Between them, the tiles of a band ask for the output of the next.
            following = first + pixel + tiling.band * problem.columns.output
            writer.prefetch(following, channel * tiling.pixels, tiling.pixels * units)
        ahead = prefetch_start(problem, tiling, w, start)
        sums = sum_tile(problem, tiling, _windows(problem, x, pixel, tiling.pixels), w, initial, ahead)
        if problem.sums_input:
            zero_points = [writer.row(WEIGHT_ZERO_POINT, at, tiling.lanes) for at in channels]
            sums = [[row[i] - row[-1] * zero for i, zero in enumerate(zero_points)] for row in sums]
        writer.write(sums, first + pixel, channel, units)


def _windows(problem: Problem, x: Pointer, pixel: Value, count: int) -> list[Pointer]:
    """Where the windows of neighbouring pixels begin."""
    width = problem.columns.output
    across, down = problem.columns.stride * problem.channels, problem.rows.stride * problem.pitch

    def window(at: Value) -> Pointer:
        return x + (at * across + at // width * (down - width * across))

    if width == 1 or width % count == 0 or down == width * across:
        origin = window(pixel)
        return [origin + index * (down if width == 1 else across) for index in range(count)]
    return [window(pixel + index) for index in range(count)]


def _prefetch_step(problem: Problem, tiling: Tiling) -> int:
    """The bytes to advance by at each step, so that a band's tiles ask for one panel between them."""
    step = tiling.width * problem.words.depth * bits(tiling.weight_element) // 8
    return min(pieces(step, pieces(tiling.band * problem.columns.output, tiling.pixels)), CACHE_LINE)


def prefetch_start(problem: Problem, tiling: Tiling, w: Pointer, pixel: Value) -> Pointer:
    """The share of the next panel that the tile at this pixel of the band asks for."""
    following = (w + panel_size(problem, tiling, tiling.width)).view("i8")
    return following + pixel // tiling.pixels * (problem.steps * _prefetch_step(problem, tiling))


def sum_tile(
    problem: Problem,
    tiling: Tiling,
    windows: list[Pointer],
    w: Pointer,
    initial: list[Value],
    ahead: Pointer,
    skipped: Value | int = 0,
) -> list[list[Value]]:
    """For each window, its vectors of sums. They begin after the `skipped` steps of the panel."""
    f, words, vectors = w.f, problem.words, len(initial)
    run = pieces(problem.run_length, words.depth)
    unrolled = largest_divisor(run, _UNROLLED_PRODUCTS // (len(windows) * vectors))
    elements = tiling.lanes * words.depth
    word = "float" if words.element == "float" else "i32"
    sums = initial * len(windows)
    with (
        f.loop(0, problem.rows.size, carry=sums) as down,
        f.loop(0, problem.runs_across, carry=sums) as across,
        f.loop(0, run // unrolled, carry=sums) as turn,
    ):
        offset = down * (problem.rows.dilation * problem.pitch) + turn * (unrolled * words.depth)
        offset += across * (problem.columns.dilation * problem.channels)
        done = (down * problem.runs_across + across) * run + turn * unrolled + skipped
        inputs = [(window + offset).view(word) for window in windows]
        w += done * (vectors * elements)
        if tiling.prefetches:
            (ahead + done * _prefetch_step(problem, tiling)).prefetch()
        for step in range(unrolled):
            places = [w + (step * vectors + vector) * elements for vector in range(vectors)]
            weights = [place.load(elements).to(words.element) for place in places]
            for pixel, pointer in enumerate(inputs):
                x = (pointer + step).load().splat(tiling.lanes).reinterpret(words.element)
                row = slice(pixel * vectors, (pixel + 1) * vectors)
                sums[row] = words.dots(sums[row], x, weights)
    return [sums[at : at + vectors] for at in range(0, len(sums), vectors)]

"""The one kernel behind convolutions, dense layers and matrix products.

A tile of sums, some pixels by some vectors of output channels, stays in registers. Each step broadcasts one
word of each pixel's input and multiplies it by vectors of weights, which are packed in reading order: a
strip for each vector of channels, so that tiles of any width read one layout. A tile's strips are a panel,
and a part is one panel on one band of output rows.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from tflrun.native.codegen.emit import Function, Pointer, Value
from tflrun.native.codegen.instructions import add_pairs
from tflrun.native.codegen.loops import ceil_div
from tflrun.native.lower.linear.epilogue import (
    CACHE_LINE,
    FAR_FLOATS,
    WEIGHT_ZERO_POINT,
    EpilogueSpec,
    EpilogueWriter,
    writing,
)
from tflrun.native.lower.linear.geometry import WindowAxis
from tflrun.native.lower.linear.outliers import add_outliers, cut_dots
from tflrun.native.lower.linear.staging import OVERRUN, stage_rows
from tflrun.native.lower.linear.strips import Strips
from tflrun.native.lower.linear.words import SHORT_STEPS, Words

_UNROLLED_PRODUCTS = 16
_STREAM_AHEAD = 512  # bytes


class BatchAxis(NamedTuple):
    """An axis of images, with the steps along it, in whole images and whole sets of weights."""

    size: int
    input_step: int = 1
    weight_step: int = 0


class GemmShape(NamedTuple):
    """A matrix is an image that is one pixel wide."""

    words: Words
    batches: tuple[BatchAxis, ...]
    rows: WindowAxis
    columns: WindowAxis
    channels: int  # of the input
    units: int  # output channels in each group
    groups: int = 1
    sums_input: bool = False  # for weights that keep a zero point: a first strip holds ones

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
        return self.rows.size * self.runs_across * ceil_div(self.run_length, self.words.depth)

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
    strips: Strips
    pixels: int
    vectors: int
    band: int  # output rows
    prefetches: bool  # the next panel, a little at each step
    widened: int  # strips that are widened at once, into scratch memory: all, a panel's, or none

    @property
    def lanes(self) -> int:
        return self.strips.lanes

    @property
    def width(self) -> int:
        return self.lanes * self.vectors


class GemmSpec(NamedTuple):
    shape: GemmShape
    tiling: Tiling
    epilogue: EpilogueSpec

    @property
    def scratch(self) -> tuple[int, int]:
        """Where these end: a staged band of input, and widened weights."""
        shape, tiling, _ = self
        band = shape.is_staged * shape.rows.span(tiling.band) * shape.pitch * shape.words.itemsize
        staged = band + -band % CACHE_LINE + OVERRUN
        return staged, staged + tiling.widened * tiling.strips.widened.size


class Panel(NamedTuple):
    strips: Pointer
    units: int  # its channels
    ones: Pointer
    widened: Pointer | None  # the same strips as plain words
    outliers: Pointer | None = None  # those of the whole layer


def gemm(f: Function, spec: GemmSpec) -> None:
    shape, tiling, epilogue = spec
    rows, columns = shape.rows, shape.columns
    source, target, weights = map(f.argument, (shape.words.source, "i8", "i8"))
    outliers = f.argument("i32") if shape.words.cut_steps else None
    panels, bands = ceil_div(shape.units, tiling.width), ceil_div(rows.output, tiling.band)
    widens_all = tiling.widened == shape.groups * ceil_div(shape.units, tiling.lanes)
    with writing(f, epilogue, target) as writer, f.parts() as part:
        if widens_all:
            with f.when(part.compare("eq", f.begin)):
                _widen(spec, weights, tiling.widened)
        job, band = part % (shape.groups * panels), part // (shape.groups * panels)
        group, index, image = job // panels, job % panels, band // bands
        # The last band reaches back if it would not fill a tile.
        top = (band % bands * tiling.band).min(rows.output - ceil_div(tiling.pixels, columns.output))
        height = (rows.output - top).min(tiling.band)
        first = image * shape.pixels + top * columns.output
        input_index, weight_index = _batch_indices(image, shape.batches)
        x = source + input_index * (rows.input * columns.input * shape.channels)
        if shape.is_staged:
            with f.when(job.compare("eq", 0) | part.compare("eq", f.begin)):
                stage_rows(x, shape.words, rows, columns, shape.channels, top, height, writer.padding(first))
            x = f.scratch.view(shape.words.element)
        else:
            x += top * (rows.stride * shape.pitch)
        x += group * (shape.channels // shape.groups)
        channel = group * shape.units + index * tiling.width
        for panel in panel_at(spec, weights, index, weight_index * shape.groups + group):
            if widens_all:
                strip = group * ceil_div(shape.units, tiling.lanes) + index * tiling.vectors
                panel = panel._replace(
                    widened=f.scratch + spec.scratch[0] + strip * tiling.strips.widened.size
                )
            elif tiling.widened:
                _widen(spec, panel.strips, ceil_div(panel.units, tiling.lanes))
                panel = panel._replace(widened=f.scratch + spec.scratch[0])
            panel = panel._replace(outliers=outliers)
            sum_panel(spec, writer, x, panel, first, height * columns.output, channel)


def _widen(spec: GemmSpec, weights: Pointer, count: int) -> None:
    f, strips, wide = weights.f, spec.tiling.strips, spec.tiling.strips.widened
    together = strips.steps_together(strips.steps, SHORT_STEPS)
    with f.loop(0, count) as strip, f.loop(0, strips.steps, together) as first:
        read = strips.reader(weights + strip * strips.size, first)
        target = wide.address(f.scratch + spec.scratch[0] + strip * wide.size, first)
        for step in range(together):
            (target + step * strips.lanes * strips.words.depth).store(read(step))


def panel_at(spec: GemmSpec, weights: Pointer, index: Value, matrix: Value | int = 0) -> Iterator[Panel]:
    """As a whole panel, then as a narrower last one. The loop's body runs only for the one that it is."""
    shape, tiling, _ = spec
    first = matrix * ceil_div(shape.units, tiling.lanes) + index * tiling.vectors + shape.sums_input
    strips = weights + first * tiling.strips.size
    whole, rest = divmod(shape.units, tiling.width)
    for units, predicate in ((whole and tiling.width, "slt"), (rest, "eq")):
        if units:
            with index.f.when(index.compare(predicate, whole)):
                yield Panel(strips, units, weights, None)


def _batch_indices(image: Value, batches: tuple[BatchAxis, ...]) -> tuple[Value, Value]:
    input_index = weight_index = image.like(0)
    for batch in reversed(batches):
        position, image = image % batch.size, image // batch.size
        input_index += position * batch.input_step
        weight_index += position * batch.weight_step
    return input_index, weight_index


def sum_panel(
    spec: GemmSpec,
    writer: EpilogueWriter,
    x: Pointer,
    panel: Panel,
    first: Value,
    count: Value,
    channel: Value,
) -> None:
    f, (shape, tiling, _), units = writer.f, spec, panel.units
    channels = [channel + at for at in range(0, units, tiling.lanes)]
    with f.loop(0, count, tiling.pixels) as start:
        pixel = start.min(count - tiling.pixels)  # the last tile overlaps its neighbour
        initial = [writer.start(at, tiling.lanes) for at in channels]
        initial += [initial[0].like(0)] * shape.sums_input
        if shape.words.depth == 1 and shape.pixels * writer.channels > FAR_FLOATS:
            # Between them, the tiles of a band ask for the output of the next.
            following = first + pixel + tiling.band * shape.columns.output
            writer.prefetch(following, channel * tiling.pixels, tiling.pixels * units)
        ahead = prefetch_start(shape, tiling, panel, start)
        windows = _windows(shape, x, pixel, tiling.pixels)
        sums = sum_tile(shape, tiling, windows, panel, initial, ahead)
        if panel.outliers:
            strips = [list(strip) for strip in zip(*sums, strict=True)]
            for at, strip in zip(channels, strips, strict=True):
                add_outliers(panel.outliers, at // tiling.lanes, strip, partial(_words_at, shape, windows))
            sums = [list(row) for row in zip(*strips, strict=True)]
        if shape.sums_input:
            zero_points = [writer.row(WEIGHT_ZERO_POINT, at, tiling.lanes) for at in channels]
            sums = [[row[i] - row[-1] * zero for i, zero in enumerate(zero_points)] for row in sums]
        writer.write(sums, first + pixel, channel, units)


def _windows(shape: GemmShape, x: Pointer, pixel: Value, count: int) -> list[Pointer]:
    """Where the windows of neighbouring pixels begin."""
    width = shape.columns.output
    across, down = shape.columns.stride * shape.channels, shape.rows.stride * shape.pitch

    def window(at: Value) -> Pointer:
        return x + (at * across + at // width * (down - width * across))

    if width == 1 or width % count == 0 or down == width * across:
        origin = window(pixel)
        return [origin + index * (down if width == 1 else across) for index in range(count)]
    return [window(pixel + index) for index in range(count)]


def _offset(shape: GemmShape, down: Value, across: Value, word: Value) -> Value:
    """From the start of a window to a word in one of its runs."""
    offset = down * (shape.rows.dilation * shape.pitch) + word * shape.words.depth
    return offset + across * (shape.columns.dilation * shape.channels)


def _words_at(shape: GemmShape, windows: list[Pointer], step: Value) -> list[Pointer]:
    length = ceil_div(shape.run_length, shape.words.depth)
    run = step // length if length < shape.steps else step.like(0)
    offset = _offset(shape, run // shape.runs_across, run % shape.runs_across, step - run * length)
    return [window + offset for window in windows]


def _prefetch_step(shape: GemmShape, tiling: Tiling) -> int:
    """The bytes to advance by at each step, so that a band's tiles ask for one panel between them."""
    tiles = ceil_div(tiling.band * shape.columns.output, tiling.pixels)
    return ceil_div(tiling.vectors * tiling.strips.size, tiles * tiling.strips.steps)


def prefetch_start(shape: GemmShape, tiling: Tiling, panel: Panel, pixel: Value) -> Pointer:
    """The share of the next panel that the tile at this pixel of the band asks for."""
    share = shape.steps * _prefetch_step(shape, tiling)
    return panel.strips + tiling.vectors * tiling.strips.size + pixel // tiling.pixels * share


def _prefetch_strips(tiling: Tiling, starts: list[Pointer], done: Value, steps: int) -> None:
    """For weights that are read once: a little further down each strip, and then down the next panel's."""
    strips = tiling.strips
    advance = ceil_div(strips.size, strips.steps)
    ahead = done * advance + min(_STREAM_AHEAD, strips.size)
    ahead += ahead.compare("slt", strips.size).select(ahead.like(0), (tiling.vectors - 1) * strips.size)
    for start in starts:
        for line in range(0, advance * steps, CACHE_LINE):
            (start + ahead + line).prefetch()


def _stretch(first: Value, most: int, total: int) -> tuple[Value | int, Value | int]:
    return (0, total) if most == total else (first, (first + most).min(total))


def sum_tile(
    shape: GemmShape,
    tiling: Tiling,
    windows: list[Pointer],
    panel: Panel,
    initial: list[Value],
    ahead: Pointer,
    skipped: Value | int = 0,
) -> list[list[Value]]:
    """For each window, its vectors of sums. They begin after the `skipped` steps of the panel."""
    f, words, strips, vectors = ahead.f, shape.words, tiling.strips, len(initial)
    run = ceil_div(shape.run_length, words.depth)
    # These sum a few steps apart, and then add that to their totals. How many is the same for any tile.
    folds = strips.scales_sums or words.has_short_sums
    is_long = folds or (strips.coding.parameters and not panel.widened)
    most = SHORT_STEPS if is_long else _UNROLLED_PRODUCTS // (len(windows) * vectors)
    at_once = words.cut_steps or 1
    unrolled = at_once * strips.steps_together(run // at_once, most)
    layout, source = (strips.widened, panel.widened) if panel.widened else (strips, panel.strips)
    starts = [source + vector * layout.size for vector in range(vectors - shape.sums_input)]
    starts += [panel.ones] if shape.sums_input else []
    word = "float" if words.element == "float" else "i32"
    totals = initial * len(windows)
    turns = run // unrolled
    safe_turns = min(words.safe_steps // unrolled, turns) if words.safe_steps > 1 else turns
    with (
        words.summing(totals, shape.steps) as whole,
        f.loop(0, shape.rows.size, carry=whole) as down,
        f.loop(0, shape.runs_across, carry=whole) as across,
        f.loop(0, turns, safe_turns, carry=whole) as first,
        words.summing(whole, safe_turns * unrolled) as running,
        f.loop(*_stretch(first, safe_turns, turns), 1, running) as turn,
    ):
        offset = _offset(shape, down, across, turn * unrolled)
        done = (down * shape.runs_across + across) * run + turn * unrolled + skipped
        inputs = [(window + offset).view(word) for window in windows]
        readers = [layout.reader(start, done) for start in starts]
        if tiling.prefetches and shape.pixels == tiling.pixels:
            _prefetch_strips(tiling, starts, done, unrolled)
        elif tiling.prefetches:
            advance = _prefetch_step(shape, tiling)
            for line in range(0, advance * unrolled, CACHE_LINE):
                (ahead + done * advance + line).prefetch()
        zero = f.constant("i32", 0, tiling.lanes).reinterpret("i16" if words.has_short_sums else "i32")
        sums = [zero] * len(totals) if folds else running
        for step in range(0, unrolled, at_once):
            steps = range(step, step + at_once)
            weights = [[read(at) for read in readers] for at in steps]
            for pixel, pointer in enumerate(inputs):
                x = [(pointer + at).load().splat(tiling.lanes).reinterpret(words.element) for at in steps]
                row = slice(pixel * vectors, (pixel + 1) * vectors)
                if words.cut_steps:
                    sums[row] = cut_dots(sums[row], x, weights)
                else:
                    sums[row] = words.dots(sums[row], x[0], weights[0])
        for vector in range(vectors if folds else 0):
            scales = strips.parameters(panel.strips + vector * strips.size, done).get("scales")
            for at in range(vector, len(totals), vectors):
                part = add_pairs(sums[at]) if words.has_short_sums else sums[at]
                running[at] = (
                    part.to("float").multiply_add(scales, running[at]) if scales else running[at] + part
                )
    return [totals[at : at + vectors] for at in range(0, len(totals), vectors)]

"""Runs a float depthwise layer together with the 1x1 layers around it, one output row at a time.

In mobile networks the tensors between them are the largest, and this way they never leave the cache. Every
sum is still taken by the same steps, so no result changes.
"""

from __future__ import annotations

from typing import NamedTuple

from tflrun.native.emit import Function, Pointer, Value
from tflrun.native.kernels.linear.depthwise import Channelwise, fill_padding, output_row
from tflrun.native.kernels.linear.finish import Floats, Writer
from tflrun.native.kernels.linear.geometry import Axis, even_size, pieces
from tflrun.native.kernels.linear.product import Product, each_width, panel_size, sum_panel
from tflrun.native.program import ALIGNMENT, SLACK, Call, Program
from tflrun.prepare import Operand

_LEAST_BYTES = 256 << 10  # of a tensor that is worth keeping out of memory
_MOST_WEIGHT_BYTES = 64 << 10  # since every row reads them all
_MOST_ROWS = 7


class Block(NamedTuple):
    expand: Product | None  # each for one row
    middle: Channelwise
    project: Product | None

    @property
    def scratch(self) -> tuple[int, int, int]:
        """Where these end: the padding, a ring of expanded rows, and the row to project."""
        rows, columns, channels = self.middle.rows, self.middle.columns, self.middle.finish.channels

        def room(pixels: int) -> int:
            return pieces(4 * pixels * channels + SLACK, ALIGNMENT) * ALIGNMENT

        padding = room(columns.span(self.middle.tile))
        ring = padding + room(rows.span(1) * columns.input if self.expand else 0)
        return padding, ring, ring + room(columns.output if self.project else 0)


def join_last_calls(program: Program, between: Operand) -> None:
    """Make one call of the last two, if they form a block and nothing else needs the tensor between them."""
    if len(program.calls) < 2 or between.dtype.kind != "f" or not program.sole_consumer(between):
        return
    first, second = program.calls[-2:]
    buffer = program.tensor(between)
    # A kernel's last arguments are its output and its table, unless a residual follows.
    if first.buffers[-2:-1] != (buffer,) or second.buffers[0] is not buffer or buffer in second.buffers[1:]:
        return
    spec = _joined(first, second) if buffer.size >= _LEAST_BYTES else None
    if spec and list(program.buffers.values()).count(buffer) == 1:  # a reshaped tensor may share it
        del program.calls[-2:]
        buffers = *first.buffers[:-2], first.buffers[-1], *second.buffers[1:]
        parts = (second if spec.project is None else first).parts
        cycles = first.cycles + second.cycles
        program.call(block, spec, *buffers, parts=parts, cycles=cycles, scratch=spec.scratch[-1])


def _joined(first: Call, second: Call) -> Block | None:
    a, b = first.spec, second.spec
    if isinstance(a, Product) and isinstance(b, Channelwise) and b.rows.span(1) <= _MOST_ROWS:
        expand = _for_one_row(a, b.columns.input)
        return expand and Block(expand, b, None)
    if isinstance(a, Channelwise):
        a = Block(None, a, None)
    if isinstance(a, Block) and a.project is None and isinstance(b, Product):
        project = _for_one_row(b, a.middle.columns.output)
        if project and project.problem.channels == a.middle.finish.channels:
            return Block(a.expand, a.middle._replace(prefetches=False), project)
    return None


def _for_one_row(spec: Product, width: int) -> Product | None:
    problem, tiling, finish = spec
    pixels = even_size(width, tiling.pixels)
    is_matrix = problem.rows.is_pointwise and problem.columns == Axis(1, 1)
    is_whole = problem.images == problem.groups == 1
    # The row must divide into tiles of nearly the same height, with little overlap.
    fits = 4 * pixels >= 3 * tiling.pixels and 16 * (-width % pixels) <= width + 2
    small = 4 * problem.channels * problem.units <= _MOST_WEIGHT_BYTES
    if not (is_matrix and is_whole and fits and small and isinstance(finish.kind, Floats)):
        return None
    tiling = tiling._replace(pixels=pixels, band=width, prefetches=False)
    return Product(problem._replace(rows=Axis(width, width)), tiling, finish)


def block(f: Function, spec: Block) -> None:
    expand, middle, project = spec
    rows, columns, channels = middle.rows, middle.columns, middle.finish.channels
    ring, line = ((f.scratch + offset).view("float") for offset in spec.scratch[:2])
    source, span = f.argument("float"), rows.span(1)
    if expand:
        expanding = f.argument("float"), Writer(f, expand.finish, ring)
    weights, writer = f.argument("float"), Writer(f, middle.finish, line if project else None)
    if project:
        projecting = f.argument("float"), Writer(f, project.finish)
    fill_padding(middle, writer, f.index(0))
    with f.parts() as part:
        image, top = part // rows.output, part % rows.output * rows.stride - rows.before
        if expand:
            # The ring still holds what the last output row shared with this one.
            follows = part.compare("ne", f.begin) & (part % rows.output).compare("ne", 0)
            first = follows.select(top + max(span - rows.stride, 0), top).max(0)
            stop = (top + span).min(rows.input)
            with f.when(first.compare("slt", stop)), f.loop(first, stop) as row:
                x = source + (image * rows.input + row) * (columns.input * expand.problem.channels)
                _multiply_row(expand, x, *expanding, row % span * columns.input)

        def locate(row: Value) -> Pointer:
            pitch = columns.input * channels
            return ring + row % span * pitch if expand else source + (image * rows.input + row) * pitch

        output_row(middle, writer, locate, weights, top, f.index(0) if project else part * columns.output)
        if project:
            _multiply_row(project, line, *projecting, part * columns.output)


def _multiply_row(spec: Product, x: Pointer, weights: Pointer, writer: Writer, first: Value) -> None:
    f, (problem, tiling, _) = writer.f, spec
    with f.loop(0, pieces(problem.units, tiling.width)) as panel:
        w = weights + panel * panel_size(problem, tiling, tiling.width)
        for units in each_width(problem, tiling, panel):
            sum_panel(spec, writer, x, w, first, f.index(problem.pixels), panel * tiling.width, units)

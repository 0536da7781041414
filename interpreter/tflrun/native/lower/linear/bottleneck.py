"""Runs a float depthwise layer together with the 1x1 layers around it, one output row at a time.

In mobile networks the tensors between them are the largest, and this way they never leave the cache. Every
sum is still taken by the same steps, so no result changes.
"""

from __future__ import annotations

from typing import NamedTuple

from tflrun.native.codegen.emit import Function, Pointer, Value
from tflrun.native.lower.linear.depthwise import DepthwiseSpec, fill_padding, output_row
from tflrun.native.lower.linear.epilogue import EpilogueWriter, FloatEpilogue
from tflrun.native.lower.linear.gemm import GemmSpec, each_width, panel_size, sum_panel
from tflrun.native.lower.linear.geometry import WindowAxis, ceil_div, even_size
from tflrun.native.lower.program import ALIGNMENT, SLACK, KernelCall, Program
from tflrun.prepare import Operand

_LEAST_BYTES = 256 << 10  # of a tensor that is worth keeping out of memory
_MOST_WEIGHT_BYTES = 64 << 10  # since every row reads them all
_MOST_ROWS = 7


class BottleneckSpec(NamedTuple):
    expand: GemmSpec | None  # each for one row
    middle: DepthwiseSpec
    project: GemmSpec | None

    @property
    def scratch(self) -> tuple[int, int, int]:
        """Where these end: the padding, a ring of expanded rows, and the row to project."""
        rows, columns, channels = self.middle.rows, self.middle.columns, self.middle.epilogue.channels

        def room(pixels: int) -> int:
            return ceil_div(4 * pixels * channels + SLACK, ALIGNMENT) * ALIGNMENT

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
        program.call(bottleneck, spec, *buffers, parts=parts, cycles=cycles, scratch=spec.scratch[-1])


def _joined(first: KernelCall, second: KernelCall) -> BottleneckSpec | None:
    a, b = first.spec, second.spec
    if isinstance(a, GemmSpec) and isinstance(b, DepthwiseSpec) and b.rows.span(1) <= _MOST_ROWS:
        expand = _for_one_row(a, b.columns.input)
        return expand and BottleneckSpec(expand, b, None)
    if isinstance(a, DepthwiseSpec):
        a = BottleneckSpec(None, a, None)
    if isinstance(a, BottleneckSpec) and a.project is None and isinstance(b, GemmSpec):
        project = _for_one_row(b, a.middle.columns.output)
        if project and project.shape.channels == a.middle.epilogue.channels:
            return BottleneckSpec(a.expand, a.middle._replace(prefetches=False), project)
    return None


def _for_one_row(spec: GemmSpec, width: int) -> GemmSpec | None:
    shape, tiling, epilogue = spec
    pixels = even_size(width, tiling.pixels)
    is_matrix = shape.rows.is_pointwise and shape.columns == WindowAxis(1, 1)
    is_whole = shape.images == shape.groups == 1
    # The row must divide into tiles of nearly the same height, with little overlap.
    fits = 4 * pixels >= 3 * tiling.pixels and 16 * (-width % pixels) <= width + 2
    small = 4 * shape.channels * shape.units <= _MOST_WEIGHT_BYTES
    if not (is_matrix and is_whole and fits and small and isinstance(epilogue.kind, FloatEpilogue)):
        return None
    tiling = tiling._replace(pixels=pixels, band=width, prefetches=False)
    return GemmSpec(shape._replace(rows=WindowAxis(width, width)), tiling, epilogue)


def bottleneck(f: Function, spec: BottleneckSpec) -> None:
    expand, middle, project = spec
    rows, columns, channels = middle.rows, middle.columns, middle.epilogue.channels
    ring, line = ((f.scratch + offset).view("float") for offset in spec.scratch[:2])
    source, span = f.argument("float"), rows.span(1)
    if expand:
        expanding = f.argument("float"), EpilogueWriter(f, expand.epilogue, ring)
    weights, writer = f.argument("float"), EpilogueWriter(f, middle.epilogue, line if project else None)
    if project:
        projecting = f.argument("float"), EpilogueWriter(f, project.epilogue)
    fill_padding(middle, writer, f.index(0))
    with f.parts() as part:
        image, top = part // rows.output, part % rows.output * rows.stride - rows.before
        if expand:
            # The ring still holds what the last output row shared with this one.
            follows = part.compare("ne", f.begin) & (part % rows.output).compare("ne", 0)
            first = follows.select(top + max(span - rows.stride, 0), top).max(0)
            stop = (top + span).min(rows.input)
            with f.when(first.compare("slt", stop)), f.loop(first, stop) as row:
                x = source + (image * rows.input + row) * (columns.input * expand.shape.channels)
                _multiply_row(expand, x, *expanding, row % span * columns.input)

        def locate(row: Value) -> Pointer:
            pitch = columns.input * channels
            return ring + row % span * pitch if expand else source + (image * rows.input + row) * pitch

        output_row(middle, writer, locate, weights, top, f.index(0) if project else part * columns.output)
        if project:
            _multiply_row(project, line, *projecting, part * columns.output)


def _multiply_row(spec: GemmSpec, x: Pointer, weights: Pointer, writer: EpilogueWriter, first: Value) -> None:
    f, (shape, tiling, _) = writer.f, spec
    with f.loop(0, ceil_div(shape.units, tiling.width)) as panel:
        w = weights + panel * panel_size(shape, tiling, tiling.width)
        for units in each_width(shape, tiling, panel):
            sum_panel(spec, writer, x, w, first, f.index(shape.pixels), panel * tiling.width, units)

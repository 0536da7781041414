"""Maximum and average pooling, with vectors along the channels."""

import math
from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple

from tflrun.forms.linear import Pool
from tflrun.native.codegen.emit import ELEMENTS, Function, Pointer, Value, bits, widened
from tflrun.native.codegen.loops import covering, fitting_lanes, indices
from tflrun.native.codegen.reducer import Reducer
from tflrun.native.lower import Program, lowers
from tflrun.prepare import Shape
from tflrun.prepare.node import Node

# How often an element may be read. NumPy pools rows and columns apart, which wins when windows overlap more.
_MOST_READS = 256
_MOST_UNROLLED = 3


class PoolSpec(NamedTuple):
    shape: Shape  # of the source
    type: str
    form: Pool


class WindowSpan(NamedTuple):
    """Along one axis, the part of a window that lies in the image."""

    start: Value
    size: Value | int
    skipped: Value | int  # taps of padding before it


def _accepts(node: Node, form: Pool) -> bool:
    x, taps = node.operands[0], math.prod(form.window.size)
    # Left to NumPy in *POOL_2D: windows that would read each element over 256 times, or whose integer sum may
    # pass 32 bits.
    may_overflow = form.kind == "average" and x.type != "FLOAT32" and taps << 8 * x.dtype.itemsize > 1 << 31
    return not may_overflow and node.outputs[0].size * taps <= _MOST_READS * x.size


@lowers(Pool, accepts=_accepts)
def lower_pool(program: Program, node: Node, form: Pool) -> None:
    x, output = node.operands[0], node.outputs[0]
    spec, rows = PoolSpec(x.shape, x.type, form), math.prod(output.shape[:2])
    cycles = output.size * (2 + math.prod(form.window.size)) // program.cpu.lanes
    program.call(pool, spec, x, *node.outputs, parts=rows, cycles=cycles)


def pool(f: Function, spec: PoolSpec) -> None:
    (_, height, width, channels), form = spec.shape, spec.form
    rows, columns = form.window.output
    lanes = fitting_lanes(channels, _reducer(spec).best_lanes(f.cpu.lanes))
    source, *targets = (f.argument(ELEMENTS[spec.type]) for _ in range(2 + form.gives_places))
    with f.parts() as row:
        down = _span(spec, 0, row % rows)
        first_pixel = (row // rows * height + down.start) * width
        for column in indices(f, columns):
            along = _span(spec, 1, column)
            for start in covering(f, channels, lanes):
                corner = source + ((first_pixel + along.start) * channels + start)
                for target, result in zip(targets, _pooled(spec, corner, lanes, down, along), strict=True):
                    (target + ((row * columns + column) * channels + start)).store(result.to(target.element))


def _reducer(spec: PoolSpec) -> Reducer:
    return Reducer.of("max" if spec.form.kind == "max" else "sum", spec.type)


def _span(spec: PoolSpec, axis: int, position: Value) -> WindowSpan:
    window, extent = spec.form.window, spec.shape[1 + axis]
    size, stride, before = window.size[axis], window.stride[axis], window.before[axis]
    if not before and (window.output[axis] - 1) * stride + size <= extent:
        return WindowSpan(position * stride, size, 0)
    start = position * stride - before
    first = start.max(0)
    return WindowSpan(first, (start + size).min(extent) - first, first - start)


def _pooled(
    spec: PoolSpec, corner: Pointer, lanes: int, down: WindowSpan, along: WindowSpan
) -> Iterator[Value]:
    """One window's vector for each output."""
    f, (_, _, width, channels), form = corner.f, spec.shape, spec.form

    def across(reducer: Reducer, count: Value | int, term: Callable[[Value], Value]) -> Value:
        if isinstance(count, int) and count <= _MOST_UNROLLED:
            start = f.constant(reducer.element, reducer.start, lanes)
            return reduce(reducer.combine, (term(f.index(index)) for index in range(count)), start)
        return reducer.over(f, 0, count, lanes, term)

    def over_window(reducer: Reducer, term: Callable[[Value, Value], Value]) -> Value:
        return across(reducer, down.size, lambda y: across(reducer, along.size, lambda x: term(y, x)))

    def tap(y: Value, x: Value) -> Value:
        return _reducer(spec).load(corner + (y * width + x) * channels, lanes)

    def place_if_greatest(y: Value, x: Value) -> Value:
        place = (y + down.skipped) * form.window.size[1] + x + along.skipped
        return tap(y, x).compare("oeq", total).select(place.to("float").splat(lanes), math.inf)

    total = over_window(_reducer(spec), tap)
    result = total if form.kind == "max" else _mean(total, f.index(down.size) * along.size, spec)
    yield widened(result, spec.type).clip(form.low, form.high)
    if form.gives_places:
        first = over_window(Reducer.of("min", spec.type), place_if_greatest)
        yield total.compare("ogt", -math.inf).select(first, 0) + 0.1


def _mean(total: Value, count: Value, spec: PoolSpec) -> Value:
    if total.is_real:
        return total / count.to("float")
    # A mean that is no half is at least 1 / (2 * count) from one, which the quotient must resolve.
    real = "float" if math.prod(spec.form.window.size) << bits(ELEMENTS[spec.type]) <= 1 << 20 else "double"
    mean = total.to(real) / count.to(real)
    return (mean + mean.like(0.5).intrinsic("copysign", mean)).to("i32")

"""Maximum and average pooling, with vectors along the channels."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from tflrun.forms.linear import Pool
from tflrun.native.emit import Function, Pointer, Value, bits
from tflrun.native.kernels.folds import Fold
from tflrun.native.kernels.loops import covering, fitting_lanes, indices
from tflrun.native.kernels.tensors import (
    ELEMENTS,
    operand,
    widened,
)
from tflrun.native.program import Program, lowers
from tflrun.prepare import Shape
from tflrun.prepare.node import Node

# How often an element may be read. NumPy pools rows and columns apart, which wins when windows overlap more.
_MOST_READS = 256
_MOST_UNROLLED = 3


class Pooling(NamedTuple):
    shape: Shape  # of the source
    type: str
    form: Pool


def _accepts(node: Node, form: Pool) -> bool:
    x, taps = operand(node), math.prod(form.window.size)
    may_overflow = form.kind == "average" and x.type != "FLOAT32" and taps << 8 * x.dtype.itemsize > 1 << 31
    return not may_overflow and node.outputs[0].size * taps <= _MOST_READS * x.size


@lowers(Pool, accepts=_accepts)
def lower_pool(program: Program, node: Node, form: Pool) -> None:
    x, output = operand(node), node.outputs[0]
    program.call(
        pool,
        Pooling(x.shape, x.type, form),
        program.tensor(x),
        program.tensor(output),
        parts=math.prod(output.shape[:2]),
        cycles=output.size * (2 + math.prod(form.window.size)) // program.cpu.lanes,
    )


def pool(f: Function, spec: Pooling) -> None:
    (_, height, width, channels), form = spec.shape, spec.form
    rows, columns = form.window.output
    fold = Fold.of("max" if form.kind == "max" else "sum", spec.type)
    lanes = fitting_lanes(channels, fold.best_lanes(f.cpu.lanes))

    # A mean that is no half is at least 1 / (2 * count) from one, which the quotient must resolve.
    quotient = "float" if math.prod(form.window.size) << bits(ELEMENTS[spec.type]) <= 1 << 20 else "double"

    def across(count: Value | int, term: Callable[[Value], Value]) -> Value:
        if isinstance(count, int) and count <= _MOST_UNROLLED:
            start = f.constant(fold.element, fold.start, lanes)
            return reduce(fold.combine, (term(f.index(index)) for index in range(count)), start)
        return fold.over(f, 0, count, lanes, term)

    def total_of(corner: Pointer, tall: Value | int, wide: Value | int) -> Value:
        def tap(y: Value, x: Value) -> Value:
            return fold.load(corner + (y * width + x) * channels, lanes)

        return across(tall, lambda y: across(wide, lambda x: tap(y, x)))

    source, target = (f.argument(ELEMENTS[spec.type]) for _ in range(2))
    with f.parts() as row:
        top, tall = _inside(spec, 0, row % rows)
        first_pixel = (row // rows * height + top) * width
        for column in indices(f, columns):
            left, wide = _inside(spec, 1, column)
            for start in covering(f, channels, lanes):
                total = total_of(source + ((first_pixel + left) * channels + start), tall, wide)
                if form.kind == "average":
                    total = _mean(total, f.index(tall) * wide, quotient)
                result = widened(total, spec.type).clip(form.low, form.high).to(target.element)
                (target + ((row * columns + column) * channels + start)).store(result)


def _inside(spec: Pooling, axis: int, position: Value) -> tuple[Value, Value | int]:
    """Where the part of a window that lies in the image starts, and its size."""
    window, extent = spec.form.window, spec.shape[1 + axis]
    size, stride, before = window.size[axis], window.stride[axis], window.before[axis]
    if not before and (window.output[axis] - 1) * stride + size <= extent:
        return position * stride, size
    start = position * stride - before
    first = start.max(0)
    return first, (start + size).min(extent) - first


def _mean(total: Value, count: Value, quotient: str) -> Value:
    if total.is_real:
        return total / count.to("float")
    exact = total.to(quotient) / count.to(quotient)
    return (exact + exact.like(0.5).intrinsic("copysign", exact)).to("i32")

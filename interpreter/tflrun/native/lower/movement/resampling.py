"""Operators whose source positions come from tables: resizing, mirror padding, and gathers by constants."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tflrun.forms.movement import Bilinear, Take
from tflrun.native.codegen.elements import ELEMENTS, widened
from tflrun.native.codegen.emit import Function, Pointer, Value
from tflrun.native.codegen.loops import covering, fitting_lanes, indices
from tflrun.native.lower.movement.copying import BYTES_PER_CYCLE, copy_run
from tflrun.native.lower.operands import moves_numbers, operand, raw_element
from tflrun.native.lower.program import Buffer, Program
from tflrun.native.lower.registry import lowers
from tflrun.prepare import Shape
from tflrun.prepare.node import Node


class TakenAxis(NamedTuple):
    source_size: int
    size: int
    has_table: bool


class TakeSpec(NamedTuple):
    axes: tuple[TakenAxis, ...]
    run: int  # the elements inside the last axis, which move together
    element: str


def _takes_from_inside(node: Node, form: Take) -> bool:
    """A bad index is left to NumPy, which reports it."""
    shape = operand(node).shape
    inside = (0 <= taken.min() <= taken.max() < shape[axis] for axis, taken in form.positions().items())
    return moves_numbers(node, form) and all(inside)


@lowers(Take, accepts=_takes_from_inside)
def lower_take(program: Program, node: Node, form: Take) -> None:
    x, output, positions = operand(node), node.outputs[0], form.positions()
    outer = max(positions, default=-1) + 1
    axes = tuple(
        TakenAxis(size, positions[axis].size if axis in positions else size, axis in positions)
        for axis, size in enumerate(x.shape[:outer])
        if axis in positions or size > 1
    )
    run, target = math.prod(x.shape[outer:]), program.tensor(output)
    program.call(
        take,
        TakeSpec(axes, run, raw_element(x)),
        *(Buffer.of(positions[axis].astype(np.int64)) for axis in sorted(positions)),
        program.tensor(x),
        target,
        parts=axes[0].size if axes else 1,
        cycles=output.size // run + target.size // BYTES_PER_CYCLE,
    )


def take(f: Function, spec: TakeSpec) -> None:
    tables = [f.argument("i64") if axis.has_table else None for axis in spec.axes]

    def nest(depth: int, source: Pointer, target: Pointer) -> None:
        if depth == len(spec.axes):
            copy_run(source, target, spec.run)
            return
        table, inner = tables[depth], spec.axes[depth + 1 :]
        source_stride = spec.run * math.prod(axis.source_size for axis in inner)
        target_stride = spec.run * math.prod(axis.size for axis in inner)
        for index in indices(f, spec.axes[depth].size, shared=depth == 0):
            position = (table + index).load() if table else index
            nest(depth + 1, source + position * source_stride, target + index * target_stride)

    nest(0, f.argument(spec.element), f.argument(spec.element))


class BilinearSpec(NamedTuple):
    shape: Shape  # of the source
    height: int
    width: int
    type: str
    fraction_bits: int


@lowers(Bilinear)
def lower_bilinear(program: Program, node: Node, form: Bilinear) -> None:
    x, output = operand(node), node.outputs[0]
    images, height, width, _ = output.shape
    dtypes = np.int64, np.int64, np.int32 if form.fraction_bits else np.float32
    program.call(
        bilinear,
        BilinearSpec(x.shape, height, width, x.type, form.fraction_bits),
        *(
            Buffer.of(table.astype(dtype))
            for taps in (form.rows(), form.columns())
            for table, dtype in zip(taps, dtypes, strict=True)
        ),
        program.tensor(x),
        program.tensor(output),
        parts=images * height,
        cycles=output.size,
    )


def bilinear(f: Function, spec: BilinearSpec) -> None:
    _, source_height, source_width, channels = spec.shape
    elements = "i64", "i64", "i32" if spec.fraction_bits else "float"
    rows, columns = ([f.argument(element) for element in elements] for _ in range(2))
    source, target = (f.argument(ELEMENTS[spec.type]) for _ in range(2))
    lanes = fitting_lanes(channels, f.cpu.lanes)
    with f.parts() as line:
        first_row = line // spec.height * source_height
        *ys, down = ((table + line % spec.height).load() for table in rows)
        lines = [source + (first_row + y) * (source_width * channels) for y in ys]
        for column in indices(f, spec.width):
            *xs, across = ((table + column).load() for table in columns)
            corners = [row + x * channels for row in lines for x in xs]
            blend = _blender(spec, down.splat(lanes), across.splat(lanes))
            pixel = target + (line * spec.width + column) * channels
            for start in covering(f, channels, lanes):
                values = [widened((corner + start).load(lanes), spec.type) for corner in corners]
                (pixel + start).store(blend(values).to(target.element))


def _blender(spec: BilinearSpec, down: Value, across: Value) -> Callable[[Sequence[Value]], Value]:
    """From the four corners, row by row, to the result: in the same order of operations as NumPy's."""
    one = 1 << spec.fraction_bits
    up, back = one - down, one - across

    def by_axes(corners: Sequence[Value]) -> Value:
        a, b, c, d = corners
        return (a * back + b * across) * up + (c * back + d * across) * down

    def in_fixed_point(corners: Sequence[Value]) -> Value:
        total = by_axes(corners)
        return total + (total >> 31) + one * one // 2 >> 2 * spec.fraction_bits

    def by_corners(corners: Sequence[Value]) -> Value:
        a, b, c, d = (corner.to("float") for corner in corners)
        return (a * up * back + c * down * back + b * up * across + d * down * across + 0.5).to("i32")

    return in_fixed_point if spec.fraction_bits else by_axes if spec.type == "FLOAT32" else by_corners

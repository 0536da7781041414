"""Operators whose source positions come from tables: resizing, mirror padding, and gathers by constants."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from tflrun.forms.movement import Bilinear, Take
from tflrun.native.codegen.emit import ELEMENTS, Function, Value, widened
from tflrun.native.codegen.loops import copy_run, covering, fitting_lanes, indices
from tflrun.native.codegen.steps import Evaluation
from tflrun.native.codegen.terms import Step, follow
from tflrun.native.lower import Program, lowers, moves_numbers, raw_element
from tflrun.native.lower.movement.copying import BYTES_PER_CYCLE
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
    # Left to NumPy in GATHER: a constant index that is out of range.
    shape = node.operands[0].shape
    inside = (0 <= taken.min() <= taken.max() < shape[axis] for axis, taken in form.positions().items())
    return moves_numbers(node, form) and all(inside)


@lowers(Take, accepts=_takes_from_inside)
def lower_take(program: Program, node: Node, form: Take) -> None:
    x, output, positions = node.operands[0], node.outputs[0], form.positions()
    outer = max(positions, default=-1) + 1
    axes = tuple(
        TakenAxis(size, positions[axis].size if axis in positions else size, axis in positions)
        for axis, size in enumerate(x.shape[:outer])
        if axis in positions or size > 1
    )
    spec = TakeSpec(axes, math.prod(x.shape[outer:]), raw_element(x))
    tables = [positions[axis].astype(np.int64) for axis in sorted(positions)]
    cycles = output.size // spec.run + output.size * x.dtype.itemsize // BYTES_PER_CYCLE
    program.call(take, spec, x, output, *tables, parts=axes[0].size if axes else 1, cycles=cycles)


def take(f: Function, spec: TakeSpec) -> None:
    source, target = f.argument(spec.element), f.argument(spec.element)
    tables = [f.argument("i64") if axis.has_table else None for axis in spec.axes]
    with ExitStack() as loops:
        for depth, (axis, table) in enumerate(zip(spec.axes, tables, strict=True)):
            index = loops.enter_context(f.loop(0, axis.size) if depth else f.parts())
            position, inner = (table + index).load() if table else index, spec.axes[depth + 1 :]
            source += position * (spec.run * math.prod(axis.source_size for axis in inner))
            target += index * (spec.run * math.prod(axis.size for axis in inner))
        copy_run(source, target, spec.run)


class BilinearSpec(NamedTuple):
    shape: Shape  # of the source
    height: int
    width: int
    type: str
    fraction_bits: int
    halves_up: bool
    blend: tuple[Step, ...]


def _blend(node: Node, form: Bilinear) -> tuple[Step, ...]:
    if not form.blend:
        return ()
    corner, shares = (node.operands[0].dtype, None), (form.rows().share, form.columns().share)
    return follow(form.blend, *[corner] * 4, *((x.dtype, (x.min().item(), x.max().item())) for x in shares))


@lowers(Bilinear, accepts=lambda node, form: not form.blend or bool(_blend(node, form)))
def lower_bilinear(program: Program, node: Node, form: Bilinear) -> None:
    x, output = node.operands[0], node.outputs[0]
    images, height, width, _ = output.shape
    dtypes = np.int64, np.int64, np.int32 if form.fraction_bits else np.float32
    tables = map(np.asarray, (*form.rows(), *form.columns()), 2 * dtypes)
    rounding = form.fraction_bits, form.halves_up, _blend(node, form)
    spec = BilinearSpec(x.shape, height, width, x.type, *rounding)
    program.call(bilinear, spec, *tables, x, output, parts=images * height, cycles=output.size)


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
    if spec.blend:
        of_pixel = Evaluation(down.f, spec.blend).given({4: down, 5: across})
        return lambda corners: of_pixel.given(dict(enumerate(corners))).result(down.lanes)
    one = 1 << spec.fraction_bits
    up, back = one - down, one - across

    def by_axes(corners: Sequence[Value]) -> Value:
        a, b, c, d = corners
        element = "i64" if spec.type == "INT16" else a.element
        top, bottom = ((left * back + right * across).to(element) for left, right in ((a, b), (c, d)))
        return top * up.to(element) + bottom * down.to(element)

    def in_fixed_point(corners: Sequence[Value]) -> Value:
        total = by_axes(corners)
        if not spec.halves_up:
            total += total.compare("slt", 0).to(total.element)
        return total + one * one // 2 >> 2 * spec.fraction_bits

    def by_corners(corners: Sequence[Value]) -> Value:
        a, b, c, d = (corner.to("float") for corner in corners)
        return (a * up * back + c * down * back + b * up * across + d * down * across + 0.5).to("i32")

    return in_fixed_point if spec.fraction_bits else by_axes if spec.type == "FLOAT32" else by_corners

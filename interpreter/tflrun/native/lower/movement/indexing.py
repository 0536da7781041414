"""Reading and writing at positions that the data gives. One that is out of range sets the fault flag."""

import math
from typing import NamedTuple

from tflrun.forms.movement import Gather, OneHot, Overwrite, Unpool, plain_strides
from tflrun.native.codegen.emit import Function, Pointer, Value
from tflrun.native.codegen.loops import copy_run, fill_run, indices
from tflrun.native.lower import Buffer, Program, lowers, moves_numbers, raw_element
from tflrun.native.lower.movement.copying import BYTES_PER_CYCLE, Strided, add_copy, copy_all
from tflrun.prepare import Shape
from tflrun.prepare.node import Node

_FURTHEST_PLACE = 2.0**62


class GatherSpec(NamedTuple):
    form: Gather
    element: str
    index_element: str
    is_signed: bool


def _require(holds: Value, fault: Pointer) -> None:
    with holds.f.when(holds ^ 1):
        fault.store(holds.f.constant("i8", 1))


@lowers(Gather, accepts=moves_numbers)
def lower_gather(program: Program, node: Node, form: Gather) -> None:
    x, coordinates, output = node.operands[form.position], node.operands[1 - form.position], node.outputs[0]
    # A table may be most of the model, and needs neither alignment nor slack.
    source = program.shared(lambda: Buffer.over(x.value), "unaligned", x.constant) if x.is_constant else x
    rows, fault = output.size // form.width, program.fault_flag(node, coordinates)
    spec = GatherSpec(form, raw_element(x), raw_element(coordinates), coordinates.dtype.kind == "i")
    cycles = 4 * rows + output.size * x.dtype.itemsize // BYTES_PER_CYCLE
    program.call(gather, spec, source, coordinates, output, fault, parts=rows, cycles=cycles)


def gathered_row(spec: GatherSpec, row: Value, coordinates: Pointer, fault: Pointer) -> Value:
    """The source's row for one of the output."""
    form, position = spec.form, row // spec.form.points
    point = coordinates + (position // form.outer * form.points + row % form.points) * len(form.extents)
    for axis, extent in enumerate(form.extents):
        index = (point + axis).load().to("i64", spec.is_signed)
        is_inside = index.compare("ult", extent)
        _require(is_inside, fault)
        position = position * extent + is_inside.select(index, 0)
    return position


def gather(f: Function, spec: GatherSpec) -> None:
    form, element, index_element, _ = spec
    source, coordinates, target, fault = map(f.argument, (element, index_element, element, "i8"))
    with f.parts() as row:
        position = gathered_row(spec, row, coordinates, fault)
        copy_run(source + position * form.width, target + row * form.width, form.width)


class OneHotSpec(NamedTuple):
    depth: int
    inner: int  # the elements that follow the new axis
    element: str
    index_element: str
    is_signed: bool


@lowers(OneHot, accepts=moves_numbers)
def lower_one_hot(program: Program, node: Node, form: OneHot) -> None:
    (positions, _, on, off), output = node.operands, node.outputs[0]
    sizes = output.shape[form.axis], math.prod(positions.shape[form.axis :])
    spec = OneHotSpec(*sizes, raw_element(output), raw_element(positions), positions.dtype.kind == "i")
    parts, cycles = positions.size // spec.inner, output.size * output.dtype.itemsize // BYTES_PER_CYCLE
    program.call(one_hot, spec, positions, on, off, output, parts=parts, cycles=cycles)


def one_hot(f: Function, spec: OneHotSpec) -> None:
    positions, on, off, target = map(f.argument, (spec.index_element, *[spec.element] * 3))
    with f.parts() as outer:
        block = target + outer * (spec.depth * spec.inner)
        fill_run(block, spec.depth * spec.inner, off.load())
        for at in indices(f, spec.inner):
            position = (positions + (outer * spec.inner + at)).load().to("i64", spec.is_signed)
            with f.when(position.compare("ult", spec.depth)):
                (block + (position * spec.inner + at)).store(on.load())


class OffsetSpec(NamedTuple):
    furthest: Shape  # start, along each axis that is given one
    strides: Shape
    element: str
    clamps: bool


def _takes_overwrite(node: Node, form: Overwrite) -> bool:
    # Left to NumPy in *DYNAMIC_UPDATE_SLICE: starts that are unsigned, or given one by one.
    return moves_numbers(node, form) and node.operands[2].dtype.kind == "i"


@lowers(Overwrite, accepts=_takes_overwrite)
def lower_overwrite(program: Program, node: Node, form: Overwrite) -> None:
    x, part, starts = node.operands[:3]
    output, strides, offsets = node.outputs[0], plain_strides(x.shape), Buffer(16)
    furthest = tuple(whole - size for whole, size in zip(x.shape, part.shape, strict=True))
    spec = OffsetSpec(furthest[: starts.size], strides, raw_element(starts), form.clamps)
    program.call(part_offset, spec, starts, offsets, program.fault_flag(node, starts))
    whole = program.buffer(x)
    if form.in_place and whole.data is None and whole not in program.read_only:
        program.buffers[output.id] = whole
    else:
        copy_all(program, x, whole, output)
    add_copy(program, raw_element(x), part.shape, Strided(part), Strided(output, strides), offsets)


def part_offset(f: Function, spec: OffsetSpec) -> None:
    starts, offsets, fault = map(f.argument, (spec.element, "i64", "i8"))
    offset = f.index(0)
    for axis, furthest in enumerate(spec.furthest):
        start = (starts + axis).load().to("i64")
        if not spec.clamps:
            _require(start.compare("ule", furthest), fault)
        offset += start.clip(0, furthest) * spec.strides[axis]
    offsets.store(f.vector([f.index(0), offset]))


class UnpoolSpec(NamedTuple):
    form: Unpool
    shape: Shape  # of the input


@lowers(Unpool)
def lower_unpool(program: Program, node: Node, form: Unpool) -> None:
    x, places, output = node.operands[0], node.operands[1], node.outputs[0]
    buffers = x, places, output, program.fault_flag(node, places)
    program.call(unpool, UnpoolSpec(form, x.shape), *buffers, parts=x.shape[0], cycles=8 * x.size)


def unpool(f: Function, spec: UnpoolSpec) -> None:
    (height, width), (stride_h, stride_w), (top, left) = spec.form.size, spec.form.stride, spec.form.before
    _, rows, columns, channels = spec.shape
    size = math.prod(spec.shape[1:]) * height * width
    source, places, target, fault = map(f.argument, ("float", "float", "float", "i8"))
    with f.parts() as image:
        canvas = target + image * size
        fill_run(canvas, size, 0)
        with f.loop(0, rows) as row, f.loop(0, columns) as column:
            for channel in indices(f, channels):
                at = ((image * rows + row) * columns + column) * channels + channel
                place = (places + at).load()
                place = place.like(-_FURTHEST_PLACE).max(place).min(_FURTHEST_PLACE).to("i64")
                sign = place >> 63
                down = (place ^ sign) // width ^ sign  # floored
                y, x = row * stride_h - top + down, column * stride_w - left + place - down * width
                is_inside = y.compare("ult", rows * height) & x.compare("ult", columns * width)
                _require(is_inside, fault)
                with f.when(is_inside):
                    (canvas + ((y * (columns * width) + x) * channels + channel)).store((source + at).load())

"""Operators that move elements without looking at them, and resource variables."""

from __future__ import annotations

import math

from tflrun.forms.movement import Alias, AssignVariable, Concatenate, ReadVariable, Regroup, Views
from tflrun.native.lower.movement.copying import Strided, add_copy, copy_all
from tflrun.native.lower.movement.padding import add_pad
from tflrun.native.lower.operands import is_movable, moves_numbers, operand, plain_strides, raw_element
from tflrun.native.lower.pointwise.lookup import add_lookup
from tflrun.native.lower.program import Buffer, Program
from tflrun.native.lower.registry import lowers
from tflrun.prepare.node import Node


@lowers(Alias, accepts=moves_numbers)
def lower_alias(program: Program, node: Node, form: Alias) -> None:
    program.buffers[node.outputs[0].id] = program.tensor(operand(node))


@lowers(Views, accepts=moves_numbers)
def lower_views(program: Program, node: Node, form: Views) -> None:
    x = operand(node, form.position)
    for (offset, shape, strides), output in zip(form.views, node.outputs, strict=True):
        plain = plain_strides(shape)
        if output.size == x.size and all(
            a == b or n == 1 for a, b, n in zip(strides, plain, shape, strict=True)
        ):
            program.buffers[output.id] = program.tensor(x)
        else:
            source, target = (
                Strided(program.tensor(x), strides, offset),
                Strided(program.tensor(output), plain),
            )
            add_copy(program, raw_element(x), shape, source, target)


@lowers(Regroup, accepts=moves_numbers)
def lower_regroup(program: Program, node: Node, form: Regroup) -> None:
    x, output = operand(node), node.outputs[0]
    source = program.tensor(x)
    if form.pad and output.size > x.size:
        source = Buffer(output.size * x.dtype.itemsize)
        add_pad(program, x, form.pad, source)
    for offset, shape, strides in form.views:
        target = Buffer(math.prod(shape) * x.dtype.itemsize)
        add_copy(
            program,
            raw_element(x),
            shape,
            Strided(source, strides, offset),
            Strided(target, plain_strides(shape)),
        )
        source = target
    program.buffers[output.id] = source


@lowers(Concatenate, accepts=moves_numbers)
def lower_concatenate(program: Program, node: Node, form: Concatenate) -> None:
    output, parts = node.outputs[0], [x for x in node.inputs if x]
    if len(parts) == 1 and not form.tables:
        program.buffers[output.id] = program.tensor(parts[0])
        return
    target, rows = program.tensor(output), math.prod(output.shape[: form.axis])
    pitch, offset = output.size // rows, 0
    for part, table in zip(parts, form.tables or [None] * len(parts), strict=True):
        source, width = program.tensor(part), part.size // rows
        if table is None:
            places = Strided(source, (width, 1)), Strided(target, (pitch, 1), offset)
            add_copy(program, raw_element(output), (rows, width), *places)
        else:
            add_lookup(program, table, source, target, rows, width, pitch, offset)
        offset += width


@lowers(ReadVariable, accepts=moves_numbers)
def lower_read(program: Program, node: Node, form: ReadVariable) -> None:
    value = node.outputs[0]
    copy_all(program, value, program.variable(form.key, value, must_exist=True), program.tensor(value))


@lowers(AssignVariable, accepts=lambda node, _: is_movable(operand(node, 1)))
def lower_assign(program: Program, node: Node, form: AssignVariable) -> None:
    value = operand(node, 1)
    copy_all(program, value, program.tensor(value), program.variable(form.key, value, must_exist=False))

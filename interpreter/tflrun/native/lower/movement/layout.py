"""Operators that move elements without looking at them, and resource variables."""

import math

from tflrun.forms.movement import (
    Alias,
    AssignVariable,
    Concatenate,
    ReadVariable,
    Regroup,
    View,
    Views,
    plain_strides,
)
from tflrun.native.lower import Buffer, Program, is_movable, lowers, moves_numbers, raw_element
from tflrun.native.lower.movement.copying import Strided, add_copy, copy_all
from tflrun.native.lower.movement.padding import add_pad
from tflrun.native.lower.pointwise.lookup import add_lookup
from tflrun.prepare import Operand
from tflrun.prepare.node import Node


@lowers(Alias, accepts=moves_numbers, skips_empty=True)
def lower_alias(program: Program, node: Node, form: Alias) -> None:
    program.buffers[node.outputs[0].id] = program.buffer(node.operands[0])


def _viewed(program: Program, x: Operand, source: Buffer, view: View) -> Buffer:
    """The same buffer, if the view is all of it in order."""
    offset, shape, strides = view
    target = Buffer(math.prod(shape) * x.dtype.itemsize)
    axes = zip(strides, plain_strides(shape), shape, strict=True)
    if target.size == source.size and all(stride == plain or size == 1 for stride, plain, size in axes):
        return source
    add_copy(program, raw_element(x), shape, Strided(source, strides, offset), Strided(target))
    return target


@lowers(Views, accepts=moves_numbers, skips_empty=True)
def lower_views(program: Program, node: Node, form: Views) -> None:
    x = node.operands[form.position]
    for view, output in zip(form.views, node.outputs, strict=True):
        program.buffers[output.id] = _viewed(program, x, program.buffer(x), view)


@lowers(Regroup, accepts=moves_numbers)
def lower_regroup(program: Program, node: Node, form: Regroup) -> None:
    x, output = node.operands[0], node.outputs[0]
    source = program.buffer(x)
    if form.pad and output.size > x.size:
        add_pad(program, x, form.pad, source := Buffer.like(output))
    for view in form.views:
        source = _viewed(program, x, source, view)
    program.buffers[output.id] = source


@lowers(Concatenate, accepts=moves_numbers, skips_empty=True)
def lower_concatenate(program: Program, node: Node, form: Concatenate) -> None:
    output, parts = node.outputs[0], node.operands
    if len(parts) == 1 and not form.tables:
        program.buffers[output.id] = program.buffer(parts[0])
        return
    rows, offset = math.prod(output.shape[: form.axis]), 0
    for part, table in zip(parts, form.tables or [None] * len(parts), strict=True):
        if not part.size:
            continue
        shape, target = (rows, part.size // rows), Strided(output, (output.size // rows, 1), offset)
        if table is None:
            add_copy(program, raw_element(output), shape, Strided(part), target)
        else:
            add_lookup(program, table, shape, part, target)
        offset += shape[1]


@lowers(ReadVariable, accepts=moves_numbers)
def lower_read(program: Program, node: Node, form: ReadVariable) -> None:
    value = node.outputs[0]
    variable = program.variable(form.key, value, must_exist=True)
    if form.lends:
        program.buffers[value.id] = variable
    else:
        copy_all(program, value, variable, value)


@lowers(AssignVariable, accepts=lambda node, _: is_movable(node.operands[-1]))
def lower_assign(program: Program, node: Node, form: AssignVariable) -> None:
    value = node.operands[-1]
    lent = program.buffer(value).variable
    if not (lent and lent.key == form.key):
        copy_all(program, value, value, program.variable(form.key, value, must_exist=False))

"""Later float operators that a layer does before it stores its result: a residual sum, and clamps."""

from __future__ import annotations

from tflrun.forms.linear import FloatMath
from tflrun.forms.movement import Pad
from tflrun.forms.pointwise import FloatMap
from tflrun.native.lower.linear.epilogue import UNBOUNDED, FloatEpilogue
from tflrun.native.lower.program import Buffer, Program
from tflrun.prepare import Operand
from tflrun.prepare.node import Node


def fuse_floats(
    program: Program, output: Operand, channels: int, math: FloatMath
) -> tuple[FloatEpilogue, Operand, tuple[Buffer, ...]]:
    """Absorb what can be; then give the finish, the tensor that it makes, and any residual."""
    kind = FloatEpilogue((math.low, math.high))
    residual: tuple[Buffer, ...] = ()
    while kind.last_bounds == UNBOUNDED and (node := program.sole_consumer(output)):
        form = node.kernel.form
        if not isinstance(form, FloatMap) or node.outputs[0].shape != output.shape:
            break
        if form.function == "ADD" and not residual and (other := _addend(program, node, output)):
            residual = (program.tensor(other),)
            kind = kind._replace(residual=channels * other.size // output.size)
        elif form.function != "IDENTITY":
            break
        kind = kind._replace(last_bounds=(form.low, form.high))
        program.absorb(node)
        output = node.outputs[0]
    return kind, output, residual


def _addend(program: Program, add: Node, output: Operand) -> Operand | None:
    others = [x for x in add.inputs if x and x.id != output.id and x.shape == output.shape]
    if not others:
        return None
    if program.is_ready(others[0]):
        return others[0]
    pad = program.producer(others[0])
    if pad and appends_channels(pad) and program.sole_consumer(others[0]) and output.rank == 4:
        narrow = pad.inputs[0]
        if narrow and program.is_ready(narrow):
            program.absorb(pad)
            return narrow
    return None


def appends_channels(node: Node) -> bool:
    form = node.kernel.form
    return isinstance(form, Pad) and form.value == 0 and not any((*form.before, *form.after[:-1]))

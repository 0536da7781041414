"""Padding with a constant, in one pass over the output."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tflrun.forms.movement import Pad
from tflrun.native.codegen.emit import Function, Pointer
from tflrun.native.codegen.loops import copy_run, fill_run, indices
from tflrun.native.lower import Buffer, Program, lowers, moves_numbers, raw_element
from tflrun.native.lower.movement.copying import BYTES_PER_CYCLE
from tflrun.prepare import Operand
from tflrun.prepare.node import Node


class Margins(NamedTuple):
    before: int
    size: int
    after: int


class PadSpec(NamedTuple):
    axes: tuple[Margins, ...]  # at least two; the first one's positions in the output are the parts
    element: str
    pattern: int  # the bits of the value


@lowers(Pad, accepts=moves_numbers)
def lower_pad(program: Program, node: Node, form: Pad) -> None:
    add_pad(program, node.operands[0], form, program.buffer(node.outputs[0]))


def add_pad(program: Program, x: Operand, form: Pad, target: Buffer) -> None:
    axes: list[Margins] = []
    for before, size, after in zip(form.before, x.shape, form.after, strict=True):
        if before or after:
            axes.append(Margins(before, size, after))
        elif axes:  # without margins, it only scales the axis outside it
            axes[-1] = Margins(*(size * count for count in axes[-1]))
        elif size > 1:
            axes.append(Margins(0, size, 0))
    axes[:0] = [Margins(0, 1, 0)] * (2 - len(axes))
    pattern = int(np.array(form.value, x.dtype).view(f"i{x.dtype.itemsize}"))
    spec = PadSpec(tuple(axes), raw_element(x), pattern)
    program.call(pad, spec, x, target, parts=sum(axes[0]), cycles=target.size // BYTES_PER_CYCLE)


def pad(f: Function, spec: PadSpec) -> None:
    _pad(spec.axes, f.argument(spec.element), f.argument(spec.element), spec.pattern, shared=True)


def _pad(axes: Sequence[Margins], source: Pointer, target: Pointer, pattern: int, shared: bool) -> None:
    f, ((before, size, after), *inner) = source.f, axes
    if not inner:
        fill_run(target, before, pattern)
        copy_run(source, target + before, size)
        fill_run(target + (before + size), after, pattern)
        return
    source_stride, target_stride = math.prod(axis.size for axis in inner), math.prod(map(sum, inner))
    for index in indices(f, before + size + after, shared):
        position, row = index - before, target + index * target_stride
        with f.when(position.compare("ult", size)):
            _pad(inner, source + position * source_stride, row, pattern, shared=False)
        with f.when(position.compare("uge", size)):
            fill_run(row, target_stride, pattern)

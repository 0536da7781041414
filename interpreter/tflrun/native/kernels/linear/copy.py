"""A strided copy, for the rare layers whose operands need rearranging."""

from __future__ import annotations

import math
from contextlib import ExitStack

from tflrun.native.emit import Function
from tflrun.native.program import Buffer, Program
from tflrun.prepare import Shape


def strided_copy(
    program: Program,
    source: Buffer,
    target: Buffer,
    element: str,
    shape: Shape,
    source_strides: Shape,
    target_strides: Shape,
    target_offset: int = 0,
) -> None:
    spec = (element, shape, source_strides, target_strides, target_offset)
    program.call(_copy, spec, source, target, parts=shape[0], cycles=math.prod(shape))


def _copy(f: Function, spec: tuple[str, Shape, Shape, Shape, int]) -> None:
    element, shape, source_strides, target_strides, target_offset = spec
    source, target = f.argument(element), f.argument(element) + target_offset
    contiguous = source_strides[-1] == target_strides[-1] == 1
    lanes = min(f.cpu.lanes, shape[-1]) if contiguous else 1
    with ExitStack() as loops:
        position = [loops.enter_context(f.parts())]
        position += [loops.enter_context(f.loop(0, size)) for size in shape[1:-1]]
        position.append(loops.enter_context(f.loop(0, shape[-1], lanes)).min(shape[-1] - lanes))
        for at, source_stride, target_stride in zip(position, source_strides, target_strides, strict=True):
            source, target = source + at * source_stride, target + at * target_stride
        target.store(source.load(lanes))

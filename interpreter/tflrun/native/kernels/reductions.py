"""Sums, means and extremes along any axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tflrun.forms.pointwise import Reduce
from tflrun.native.emit import Function, Pointer, Value
from tflrun.native.kernels.folds import Fold
from tflrun.native.kernels.loops import Axis, Walk, merged_axes, sweep
from tflrun.native.kernels.requantize import Rescale, can_requantize, requantize
from tflrun.native.kernels.tensors import (
    ELEMENTS,
    operand,
    plain_strides,
)
from tflrun.native.program import Program, lowers
from tflrun.prepare import Operand
from tflrun.prepare.node import Node


class Reduction(NamedTuple):
    kept: Walk  # over the source and the target
    reduced: tuple[Axis, ...]
    fold: Fold
    is_mean: bool
    zero_point: int
    rescale: Rescale | None


@lowers(Reduce, accepts=lambda _, form: form.requantization is None or can_requantize(form.requantization))
def lower_reduce(program: Program, node: Node, form: Reduce) -> None:
    x, fold = operand(node), _fold(operand(node), form)
    kept_shape = tuple(1 if axis in form.axes else size for axis, size in enumerate(x.shape))
    strides = plain_strides(x.shape)
    reduced = merged_axes(
        tuple(size if axis in form.axes else 1 for axis, size in enumerate(x.shape)), [strides]
    )
    # Vectors lie along the last axis, whether that is reduced or kept.
    lanes = 1 if reduced and reduced[-1].strides == (1,) else fold.best_lanes(program.cpu.lanes)
    kept = Walk.of(kept_shape, [strides, plain_strides(kept_shape)], lanes)
    rescale = None if form.requantization is None else Rescale.of(form.requantization)
    spec = Reduction(kept, reduced, fold, form.function == "mean", form.zero_point, rescale)
    buffers = program.tensor(x), program.tensor(node.outputs[0])
    program.call(reduce, spec, *buffers, parts=kept.parts, cycles=2 * x.size // program.cpu.lanes)


def _fold(x: Operand, form: Reduce) -> Fold:
    fold = Fold.of("sum" if form.function == "mean" else form.function, x.type)
    if math.isfinite(fold.start):
        return fold
    # LiteRT starts from the last finite number, except when it reduces a whole tensor.
    last_finite = math.copysign(np.finfo(np.float32).max, fold.start)
    return fold._replace(start=math.nan if len(form.axes) == x.rank else last_finite)


def reduce(f: Function, spec: Reduction) -> None:
    fold, lanes, terms = spec.fold, spec.kept.lanes, math.prod(axis.size for axis in spec.reduced)

    def total_of(source: Pointer, axes: Sequence[Axis]) -> Value:
        if not axes:
            return fold.load(source, lanes)
        (size, (stride,)), *inner = axes
        if stride == 1:
            return fold.of_row(source, size)
        return fold.over(f, 0, size, lanes, lambda index: total_of(source + index * stride, inner))

    for source, target in sweep(f, spec.kept, [f.argument(ELEMENTS[fold.type]) for _ in range(2)]):
        # Even a lone element meets the start value.
        total = total_of(source, spec.reduced or [Axis(1, (0,))])
        if spec.rescale:
            total = requantize(total - spec.zero_point * terms, spec.rescale)
        target.store((total / terms if spec.is_mean else total).to(target.element))

"""Padding with a constant, by reflection, and between elements."""

import math

import numpy as np

from tflrun.forms.movement import Pad, Take
from tflrun.ops.common.margins import Spread, margins
from tflrun.ops.common.quantization import same_quantization
from tflrun.ops.common.views import per_axis, require_single, zero_of
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import ANY


@operator("PAD", "PADV2", types=ANY)
def pad(op: Op, x: Operand, paddings: Operand, value: Operand | None = None) -> Kernel:
    same_type(x, value, op.output)
    require_single(value)
    if value is not None:
        same_quantization(op, op.output, value)
    before, after = margins(paddings, x.rank)
    padded, zero = Spread(x.shape, before, after), np.array(zero_of(op.output), x.dtype)

    def run(x: Array, _: Array, value: Array | None = None) -> Array:
        return padded.apply(x, zero if value is None else value)

    # Left to NumPy in PADV2: a value computed at run time.
    if value is not None and not value.is_constant:
        return op.result(run, padded.shape)
    fill = zero if value is None else value.value
    return op.result(run, padded.shape, form=Pad(before, after, fill.flat[0]))


@operator("MIRROR_PAD", types=ANY)
def mirror_pad(op: Op, x: Operand, paddings: Operand) -> Kernel:
    same_type(x, op.output)
    before, after = margins(paddings, x.rank)
    edge = int(op.options.mode == "REFLECT")  # which does not repeat the outermost element
    axes = list(zip(before, x.shape, after, strict=True))
    fits = all(max(low, high) <= max(size - edge, 0) for low, size, high in axes)
    require(fits, f"{op.options.mode} cannot add {list(before)} and {list(after)} around {list(x.shape)}")
    padded = Spread(x.shape, before, after)

    def run(x: Array, _: Array) -> Array:
        result = np.empty(padded.shape, x.dtype)
        result[padded.placed] = x
        for axis, (low, size, high) in enumerate(axes):
            lines, end = result.swapaxes(0, axis), low + size
            lines[:low] = lines[low + edge : 2 * low + edge][::-1]
            lines[end:] = lines[end - edge - high : end - edge][::-1]
        return result

    def positions() -> dict[int, Array]:
        return {
            axis: np.pad(np.arange(size), (low, high), "reflect" if edge else "symmetric")
            for axis, (low, size, high) in enumerate(axes)
            if low or high
        }

    return op.result(run, padded.shape, form=Take(positions), work=x.rank * math.prod(padded.shape))


@operator("DILATE", types=ANY)
def dilate(op: Op, x: Operand, dilations: Operand, value: Operand) -> Kernel:
    same_type(x, value, op.output)
    require_single(value)
    none = (0,) * x.rank
    spread = Spread(x.shape, none, none, per_axis(dilations, x.rank))
    return op.result(lambda x, _, value: spread.apply(x, value), spread.shape)

"""Padding with a constant."""

from __future__ import annotations

from typing import Any

import numpy as np

from tflrun.forms.movement import Pad
from tflrun.ops._quantization import same_quantization
from tflrun.ops.movement._layout import require_single, zero_of
from tflrun.prepare import Array, Kernel, Op, Operand, Shape, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import ANY


@operator("PAD", "PADV2", types=ANY)
def pad(op: Op, x: Operand, paddings: Operand, value: Operand | None = None) -> Kernel:
    same_type(x, value, op.output)
    require_single(value)
    if value is not None:
        same_quantization(op.output, value)
    before, after = margins(paddings, x.rank)
    shape, inside = padded_layout(x.shape, before, after)
    zero = np.array(zero_of(op.output), x.dtype)

    def run(x: Array, _: Array, value: Array | None = None) -> Array:
        result = np.full(shape, zero if value is None else value.reshape(()), x.dtype)
        result[inside] = x
        return result

    if value is not None and not value.is_constant:
        return op.result(run, shape)
    return op.result(run, shape, form=Pad(before, after, (zero if value is None else value.value).flat[0]))


def margins(paddings: Operand, count: int) -> tuple[Shape, Shape]:
    """The amounts before and after each of `count` axes, from a table with a row for each."""
    paddings.require_shape(count, 2)
    amounts = paddings.value.astype(int).ravel().tolist() if paddings.type == "BOOL" else paddings.integers()
    require(min(amounts, default=0) >= 0, f"the amounts {amounts} in tensor {paddings} must not be negative")
    return tuple(amounts[::2]), tuple(amounts[1::2])


def padded_layout(shape: Shape, before: Shape, after: Shape) -> tuple[Shape, tuple[Any, ...]]:
    """The shape after padding, and the index of the original inside it."""
    axes = list(zip(before, shape, after, strict=True))
    return tuple(map(sum, axes)), (*(slice(low, low + size) for low, size, _ in axes), ...)

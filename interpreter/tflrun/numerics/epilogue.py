"""A layer's last step, from sums of products to outputs, in as few passes over the data as stay exact.

`Requantization` is the definition. The functions here rearrange it, and tests hold them equal to it.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tflrun.numerics.activation import activation_function
from tflrun.numerics.fixed_point import Array
from tflrun.numerics.requantize import Requantization

Epilogue = Callable[[Array], Array]  # takes fresh, contiguous sums, with the channels last


def float_epilogue(bias: Array | None, activation: str) -> Epilogue:
    """`activation(sums + bias)`."""
    activate = activation_function(activation)

    def finish(sums: Array) -> Array:
        if bias is not None:
            sums += bias
        return activate(sums)

    return finish


def integer_epilogue(by: Requantization, offset: Array, reach: int) -> Epilogue:
    """`by(sums + offset)`, for whole numbers `sums` no further than `reach` from zero."""
    largest = reach + max(int(offset.max(initial=0)), -int(offset.min(initial=0)))
    if by.rounding in ("twice", "twice_up") and largest << int(by.shift.max(initial=0)) < 1 << 31:
        return _fixed_point(by, offset)
    return lambda sums: by(sums.astype(np.int64) + offset)


def _fixed_point(by: Requantization, offset: Array) -> Epilogue:
    right = np.maximum(-by.shift, 0)
    multiplier = by.multiplier << np.maximum(by.shift, 0)
    addend = offset * multiplier + (1 << 30) + (((1 << right) >> 1) << 31)
    signed = by.rounding == "twice" and by.low < by.zero_point
    step = np.where(right > 0, 1 << 31, 0)
    if signed:
        addend -= step
    low, high = np.int64(by.low - by.zero_point), np.int64(by.high - by.zero_point)
    shift = right + 31

    def finish(sums: Array) -> Array:
        y = sums.astype(np.int64)
        y *= multiplier
        y += addend
        if signed:
            y += y.clip(0, step)
        y >>= shift
        y.clip(low, high, out=y)
        y += by.zero_point
        return y.astype(by.dtype)

    return finish

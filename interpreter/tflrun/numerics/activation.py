"""Fused activations, as bounds and as functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tflparse import ValidationError
from tflparse.dtypes import integer_range
from tflrun.numerics.fixed_point import Array

# NONE has no bounds at all, so infinities survive.
BOUNDS = {
    "NONE": (-np.inf, np.inf),
    "RELU": (0.0, np.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),  # only as an operator of its own
}


def activation_function(name: str) -> Callable[[Array], Array]:
    """The activation of plain numbers. It may overwrite its argument, so give it a fresh array."""
    if name == "NONE":
        return lambda x: x
    if name == "TANH":
        return np.tanh
    if name == "SIGN_BIT":
        return lambda x: np.signbit(x).astype(x.dtype)
    low, high = BOUNDS[name]

    def clamp(x: Any) -> Array:
        x = np.asarray(x)
        if x.dtype.kind == "f":
            return x.clip(low, high, out=x)  # faster than `maximum`, even where one bound is infinite
        return x.clip(int(low), None if high == np.inf else int(high), out=x)

    return clamp


def quantized_bounds(name: str, type: str, scale: np.float32, zero_point: int) -> tuple[int, int]:
    """CalculateActivationRangeQuantized: the activation as the range that outputs are clipped to."""
    if name not in BOUNDS:
        raise ValidationError(f"the fused activation {name} has no quantised form")
    type_low, type_high = integer_range(type)

    def quantized(bound: float) -> int:
        steps = float(np.float32(bound) / scale)
        rounded = int(math.copysign(min(abs(steps), 2.0**64) + 0.5, steps))  # exact, as steps is a float32
        return min(max(rounded + zero_point, type_low), type_high)

    low, high = BOUNDS[name]
    return quantized(low), quantized(high)

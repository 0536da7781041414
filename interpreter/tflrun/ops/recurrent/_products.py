"""The matrix products of recurrent layers.

Each is of vectors `[..., depth]` with some matrices `[units, depth]`, and gives `[..., matrices, units]`.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tflparse.dtypes import integer_range
from tflrun.forms.recurrent import Multiplier
from tflrun.numerics.hybrid import quantize_rows
from tflrun.numerics.requantize import Requantization, Rounding, round_twice
from tflrun.prepare import Array, Operand
from tflrun.prepare.types import BYTES

Values = Mapping[Operand, Array]
LinearMap = Callable[[Array], Array]


def check_real_weights(*weights: Operand | None) -> None:
    """Weights of a float layer are floats, or bytes with one scale."""
    for operand in filter(None, weights):
        operand.require_type("FLOAT32", *BYTES)
        if operand.type in BYTES:
            check_quantized(operand)


def check_quantized(*operands: Operand) -> None:
    """Have unusable quantisation refused while preparing, though only the first run reads it."""
    for operand in operands:
        _ = operand.scale, operand.zero_point


def real_weights(weights: Operand, values: Values) -> Array:
    return _signed(values[weights]) * weights.scale if weights.type in BYTES else values[weights]


def real_product(matrices: Sequence[Operand], values: Values, asymmetric: bool) -> LinearMap:
    """In float32. Against byte weights, each vector is first quantised; a rank-1 matrix is a diagonal."""
    first = matrices[0]
    if len(matrices) > 1 and any(matrix.rank == 1 or matrix.type != first.type for matrix in matrices):
        products = [real_product([matrix], values, asymmetric) for matrix in matrices]
        return lambda x: np.concatenate([product(x) for product in products], axis=-2)
    if first.rank == 1:
        diagonal = real_weights(first, values)
        return lambda x: x[..., None, :] * diagonal
    if first.type not in BYTES:
        return _stacked([values[matrix] for matrix in matrices], np.float32)
    multiply = _stacked([_signed(values[matrix]) for matrix in matrices], np.float32)
    weight_scales = scales(matrices)

    def hybrid(x: Array) -> Array:
        q, scale, zero_point = quantize_rows(x, asymmetric)
        return multiply(q - zero_point) * (scale[..., None] * weight_scales)

    return hybrid


def integer_product(matrices: Sequence[Array], type: str, zero_point: int) -> LinearMap:
    """The exact int64 products with vectors of `type`, less their zero point, for weights below 256."""
    low, high = integer_range(type)
    largest = 255 * max(high - zero_point, zero_point - low) * matrices[0].shape[1]
    dtype = np.float32 if largest < 1 << 24 else np.float64  # BLAS has no integers
    multiply = _stacked(matrices, dtype)
    return lambda x: multiply(np.subtract(x, zero_point, dtype=dtype)).astype(np.int64)


def scales(operands: Sequence[Operand]) -> Array:
    """A float32 column, which broadcasts against a product."""
    return np.array([[operand.scale] for operand in operands], np.float32)


class Scaler:
    """Multiplication by a scale, whose shape broadcasts, with no saturation."""

    def __init__(self, scale: Any, rounding: Rounding = round_twice) -> None:
        # Absurd scales overflow float32; the result is meaningless, but must not be NaN.
        self.by = Requantization.of(rounding, np.minimum(scale, 2.0**30), 0, 0, 0, np.dtype(np.int64))

    def __call__(self, x: Array) -> Array:
        return self.by.rounding(x, self.by)

    @property
    def multipliers(self) -> tuple[Multiplier, ...]:
        pairs = zip(self.by.multiplier.ravel().tolist(), self.by.shift.ravel().tolist(), strict=True)
        return tuple(Multiplier(self.by.rounding.__name__, *pair) for pair in pairs)


def _stacked(matrices: Sequence[Array], dtype: type) -> LinearMap:
    """The matrices are joined at the first use, which a cell that is compiled never makes."""
    joined: Callable[[], Array] = functools.cache(lambda: np.concatenate(matrices, dtype=dtype).T)
    units, depth = matrices[0].shape
    return lambda x: x.reshape(-1, depth).dot(joined()).reshape(*x.shape[:-1], len(matrices), units)


def _signed(weights: Array) -> Array:
    """The first converters stored these signed weights in UINT8 tensors."""
    return weights.view(np.int8)

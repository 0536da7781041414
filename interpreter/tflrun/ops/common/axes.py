"""The axes of a reduction, and fast sums along them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tflrun.prepare import Array, Op, Operand, Shape
from tflrun.prepare.checks import normalize_axis, same_type


class Reduction(NamedTuple):
    axes: tuple[int, ...]  # sorted and distinct
    shape: Shape  # of the output
    terms: int  # elements that each result stands for

    @staticmethod
    def of(op: Op, x: Operand, axes: Operand) -> Reduction:
        same_type(x, op.output)
        given = axes.integers()
        chosen = {normalize_axis(axis, x.rank) for axis in given if x.rank}  # a scalar ignores them
        if op.options.keep_dims:
            shape = tuple(1 if axis in chosen else size for axis, size in enumerate(x.shape))
        else:
            shape = tuple(size for axis, size in enumerate(x.shape) if axis not in chosen)
        return Reduction(tuple(sorted(chosen)), shape, math.prod(x.shape[axis] for axis in chosen))


def summation(x: Operand, over: Reduction) -> Callable[[Array], Array]:
    """Sums in the output's shape: floats in their own type, integers in int64."""
    axes, shape, terms = over
    dtype = np.dtype(np.int64) if x.dtype.kind in "iu" else x.dtype
    fits_float32 = x.type == "FLOAT32" or (x.dtype.itemsize == 1 and terms <= 1 << 16)
    are_adjacent = bool(axes) and axes[-1] - axes[0] == len(axes) - 1
    if not (fits_float32 and are_adjacent and 0 < terms <= 1 << 16 and x.size > terms):
        return lambda x: np.add.reduce(x, axes, dtype).reshape(shape)

    # NumPy's reductions are slow where the innermost run is short; a product with ones is not.
    ones = functools.cache(lambda: np.ones(terms, np.float32))
    inner = math.prod(x.shape[axes[-1] + 1 :])

    def total(x: Array) -> Array:
        x = x.astype(np.float32, copy=False)
        sums = x.reshape(-1, terms) @ ones() if inner == 1 else ones() @ x.reshape(-1, terms, inner)
        return sums.astype(dtype, copy=False).reshape(shape)

    return total

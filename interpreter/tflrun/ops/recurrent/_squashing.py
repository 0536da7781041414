"""The 16-bit sigmoids of integer LSTMs as tables, since each takes a hundred NumPy calls to work out."""

import functools
from collections.abc import Callable

import numpy as np

from tflrun.numerics import transcendental
from tflrun.prepare import Array

Squash = Callable[[Array], Array]  # from int16 values, in any integer type, to Q0.15 in int64


@functools.cache
def squash_table(function: Callable[..., Array], *arguments: int) -> Squash:
    # A negative index counts from the end, where the negative values' results are.
    values = np.arange(1 << 16).astype(np.int16).astype(np.int64)
    return np.concatenate([function(part, *arguments) for part in np.split(values, 16)]).take


def gemmlowp_logistic() -> Squash:
    return squash_table(transcendental.logistic, 3, 16)


def gemmlowp_tanh(integer_bits: int = 3) -> Squash:
    return squash_table(transcendental.tanh, integer_bits, 16)

"""Float functions that NumPy lacks. Each keeps its argument's dtype and returns a fresh array."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tflrun.numerics.fixed_point import Array

# With t = 1 / (3.75 + x), the normal distribution's tail beyond x is exp(-x * x / 2) times this polynomial
# in t, highest power first and without a constant. A minimax fit on [0, 13]; its relative error is 8e-7.
TAIL_OFFSET = 3.75
TAIL = (-682.29348292, 507.44370885, -37.998020012, 26.363209524, 4.5675246651, 1.5182281173, 0.3986315938)

MultiplyAdd = Callable[[Any, Any, Any], Any]


def multiply_add(a: Any, b: Any, c: Any) -> Any:
    return a * b + c


def fused_multiply_add(a: Any, b: Any, c: Any) -> Any:
    """Of float32 numbers, without rounding the product, which float64 holds exactly."""
    return (np.multiply(a, b, dtype=np.float64) + c).astype(np.float32)


def correctly_rounded(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """`function` through float64. NumPy's float32 loops differ by CPU in the last bit; tables must not."""
    return lambda x: function(x.astype(np.float64)).astype(x.dtype)


@functools.cache  # ctypes makes new classes each time, which only the collector frees
def from_c_library(name: str) -> Callable[[Array], Array]:
    """This platform's float32 function of that name, for tables that LiteRT fills by calling it."""
    import ctypes

    library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    return np.vectorize(
        ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((name, library)), otypes=[np.float32]
    )


def _erfc(x: Array) -> Array:
    """Exact but slow: for float64."""
    return np.vectorize(math.erfc, otypes=[x.dtype])(x)


def logistic(x: Array, exp: Callable[[Array], Array] = np.exp) -> Array:
    return 1 / (1 + exp(-x))


def elu(x: Array, expm1: Callable[[Array], Array] = np.expm1) -> Array:
    return x.clip(0, np.inf) + expm1(x.clip(-np.inf, 0))


def hard_swish(x: Array) -> Array:
    return x * (x + 3).clip(0, 6) / 6


def gelu_by_definition(x: Array, erfc: Callable[[Array], Array] = _erfc) -> Array:
    return 0.5 * x * erfc(x * -math.sqrt(0.5))


def gelu(x: Array) -> Array:
    """`max(x, 0) - |x| * tail(|x|)`, which is accurate also where the result is tiny."""
    if x.dtype != np.float32:
        return gelu_by_definition(x)
    size = abs(x).clip(0, 15)  # the tail is 0 from there on, and infinity times 0 is not
    t = 1 / (size + TAIL_OFFSET)
    tail = t * TAIL[0]
    for coefficient in TAIL[1:]:
        tail += coefficient
        tail *= t
    tail *= size
    size *= size
    size *= -0.5
    tail *= np.exp(size)
    return x.clip(0, np.inf) - tail


def gelu_tanh(
    x: Array, tanh: Callable[[Array], Array] = np.tanh, add_product: MultiplyAdd = multiply_add
) -> Array:
    return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * add_product(0.044715 * x * x, x, x)))

"""Tensor types: how their values are held in memory, and how much room they take in a file."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tflparse.errors import UnsupportedError
from tflparse.extras import require

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class _Storage(NamedTuple):
    dtype: str  # its name in NumPy, or in ml_dtypes
    bits: int = 0  # of one stored block; 0 where the size is not fixed
    block: int = 1  # elements in a block
    in_ml_dtypes: bool = False


# Where types share a dtype, the first is the one that the dtype stands for.
_STORAGE = {
    "FLOAT16": _Storage("float16", 16),
    "FLOAT32": _Storage("float32", 32),
    "FLOAT64": _Storage("float64", 64),
    "INT8": _Storage("int8", 8),
    "INT16": _Storage("int16", 16),
    "INT32": _Storage("int32", 32),
    "INT64": _Storage("int64", 64),
    "UINT8": _Storage("uint8", 8),
    "UINT16": _Storage("uint16", 16),
    "UINT32": _Storage("uint32", 32),
    "UINT64": _Storage("uint64", 64),
    "BOOL": _Storage("bool", 8),
    "COMPLEX64": _Storage("complex64", 64),
    "COMPLEX128": _Storage("complex128", 128),
    "STRING": _Storage("object"),
    "RESOURCE": _Storage("object"),
    "VARIANT": _Storage("object"),
    "INT4": _Storage("int8", 4),
    "INT2": _Storage("int8", 2),
    "UINT4": _Storage("uint8", 4),
    "BFLOAT16": _Storage("bfloat16", 16, in_ml_dtypes=True),
    "FLOAT8_E4M3FN": _Storage("float8_e4m3fn", 8, in_ml_dtypes=True),
    "FLOAT8_E5M2": _Storage("float8_e5m2", 8, in_ml_dtypes=True),
    "GGML_Q4_0": _Storage("float32", 18 * 8, block=32),
    "GGML_Q4_1": _Storage("float32", 20 * 8, block=32),
    "GGML_Q8_0": _Storage("float32", 34 * 8, block=32),
    "GGML_Q8_1": _Storage("float32", 36 * 8, block=32),
}
PACKED_BITS = {name: storage.bits for name, storage in _STORAGE.items() if 0 < storage.bits < 8}


def _storage(type_name: str) -> _Storage:
    if type_name not in _STORAGE:
        raise UnsupportedError(f"tensors of type {type_name} are not supported")
    return _STORAGE[type_name]


@cache
def numpy_dtype(type_name: str) -> np.dtype:
    """The dtype of a tensor's values in memory. Strings are objects, each a `bytes`."""
    storage = _storage(type_name)
    if storage.in_ml_dtypes:
        return np.dtype(getattr(require("ml_dtypes", extra="dtypes"), storage.dtype))
    return np.dtype(storage.dtype)


def type_name(dtype: DTypeLike) -> str:
    """The schema's name for a NumPy dtype."""
    dtype = np.dtype(dtype)
    if dtype.kind in "SUT":
        return "STRING"
    wanted = dtype.name
    for name, storage in _STORAGE.items():
        if storage.dtype == wanted:
            return name
    raise UnsupportedError(f"no tensor type holds values of dtype {dtype}")


@cache
def integer_range(type_name: str) -> tuple[int, int]:
    """The lowest and the highest value of an integer type."""
    storage = _storage(type_name)
    if storage.dtype.startswith("uint"):
        return 0, 2**storage.bits - 1
    if storage.dtype.startswith("int"):
        return -(2 ** (storage.bits - 1)), 2 ** (storage.bits - 1) - 1
    raise UnsupportedError(f"{type_name} is not an integer type")


def byte_size(type_name: str, shape: Sequence[int]) -> int:
    """The bytes that a dense tensor takes in a file; 0 for strings and handles, whose size is not fixed."""
    storage = _storage(type_name)
    blocks = -(-math.prod(shape) // storage.block)
    return -(-blocks * storage.bits // 8)

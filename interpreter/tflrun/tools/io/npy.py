"""NumPy's .npy format. Nothing is unpickled, and no size in a header is believed."""

import io
import math
import tokenize
from typing import IO, Any, NamedTuple

import numpy as np

from tflparse import InputError, Limits
from tflparse.limits import enforce
from tflrun.engine.costs import MAX_RANK
from tflrun.prepare import Array, Shape
from tflrun.tools.io.files import refuse_other_kind

MAGIC = b"\x93NUMPY"
_MAX_HEADER_BYTES = 10_000  # NumPy's own bound
# A header is a Python literal, and NumPy passes on what evaluating it raises.
_BAD_HEADER = (ValueError, TypeError, IndexError, SyntaxError, RecursionError, tokenize.TokenError)


class Header(NamedTuple):
    shape: Shape
    is_fortran: bool
    dtype: np.dtype[Any]
    length: int  # of the header itself

    @property
    def data_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype.name} {list(self.shape)}"


def read_header(file: IO[bytes]) -> Header:
    """The header at the start of a file. It reads on into the data."""
    head = file.read(_MAX_HEADER_BYTES)
    if not head.startswith(MAGIC):
        refuse_other_kind(head, "a .npy array")
        raise InputError(f"this is not a .npy array: it starts with {head[:16]!r}")
    stream = io.BytesIO(head)
    try:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(stream)
    except _BAD_HEADER as error:
        raise InputError(f"the .npy header is truncated or damaged: {str(error)[:200]}") from None
    if dtype.hasobject:
        raise InputError(
            "the array holds pickled Python objects, which could run code and are never loaded; "
            "save it with a numeric or string dtype"
        )
    if dtype.kind not in "biufcSUV" or dtype.names is not None or dtype.shape or not dtype.itemsize:
        raise InputError(f"the array has dtype {dtype}, which no tensor holds")
    extent = math.prod(size or 1 for size in shape) * dtype.itemsize
    if len(shape) > MAX_RANK or min(shape, default=0) < 0 or extent >> 63:
        raise InputError(f"the .npy header declares the impossible shape {list(shape)}")
    return Header(tuple(map(int, shape)), is_fortran, dtype, stream.tell())


def view(data: bytes | memoryview) -> Array:
    """The array in a .npy file's bytes, laid out as it is stored."""
    header = read_header(io.BytesIO(data[:_MAX_HEADER_BYTES]))
    if (present := len(data) - header.length) < header.data_bytes:
        raise InputError(
            f"the file is truncated: {header} needs {header.data_bytes:,} bytes, and it has {present:,}"
        )
    values = np.frombuffer(data, header.dtype, math.prod(header.shape), header.length)
    return values.reshape(header.shape, order="F" if header.is_fortran else "C")


def native(array: Array) -> Array:
    """A copy in C order and this machine's byte order."""
    copy = array.astype(array.dtype.newbyteorder("="), order="C")
    if copy.dtype.kind == "U" and copy.size and copy.reshape(-1).view(np.uint32).max() > 0x10FFFF:
        raise InputError("the array's text is damaged: it is not Unicode")
    return copy


def read_npy(data: bytes | memoryview, limits: Limits) -> Array:
    array = view(data)
    enforce("tensor_bytes", array.nbytes, limits.tensor_bytes, f"bytes for {array.dtype} {list(array.shape)}")
    return native(array)


def widened(array: Array) -> Array:
    """As float32, if it has one of the float types that NumPy itself lacks."""
    return array if array.dtype.type.__module__ == "numpy" else array.astype(np.float32)


def storable(array: Array) -> Array:
    """Strings and the types that NumPy lacks, in a form that loads without pickle or plug-ins."""
    return array.astype(bytes) if array.dtype == object else widened(array)


def npy_bytes(array: Array) -> memoryview:
    file = io.BytesIO()
    np.save(file, storable(array), allow_pickle=False)
    return file.getbuffer()

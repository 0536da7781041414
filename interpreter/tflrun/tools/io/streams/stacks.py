"""Arrays of one sample a row, in blocks of rows."""

import io
from collections.abc import Iterator
from typing import IO

import numpy as np

from tflparse import InputError, Limits
from tflparse.limits import enforce
from tflrun.prepare import Array, Shape
from tflrun.tools.io import npy
from tflrun.tools.io.streams.pieces import PIECE_BYTES, pieces, size_of

_COLUMN_BYTES, _FORTRAN_BYTES = 1 << 9, 1 << 24  # the most of a column, and of all, that a block holds


def array_blocks(array: Array, shape: Shape) -> Iterator[Array]:
    """`shape` is the array's, but for axes of size 1."""
    rows = array.reshape(shape)
    count = max(PIECE_BYTES // rows[:1].nbytes, 1)
    return (npy.native(rows[at : at + count]) for at in range(0, len(rows), count))


def npy_blocks(file: IO[bytes], header: npy.Header, shape: Shape, limits: Limits) -> Iterator[Array]:
    """Of a file in C order."""
    count, row_bytes = shape[0], row_bytes_of(header, shape, limits)
    file.seek(header.length)
    present = 0
    for data in pieces(file, row_bytes, count):
        if len(data) >= row_bytes:
            present += len(data) // row_bytes
            yield npy.native(np.frombuffer(data, header.dtype).reshape(-1, *shape[1:]))
    if present < count:
        raise InputError(f"the file is truncated: it has {present:,} of {count:,} rows")


def fortran_blocks(
    file: io.BufferedReader, header: npy.Header, shape: Shape, limits: Limits
) -> Iterator[Array]:
    """Each row is spread over the whole file, so a block takes a read for each column."""
    count, row_bytes, width = shape[0], row_bytes_of(header, shape, limits), header.dtype.itemsize
    if (size_of(file) or 0) < header.length + header.data_bytes:
        raise InputError(f"the file is truncated: {header} needs {header.data_bytes:,} bytes")
    most = min(max(_COLUMN_BYTES // width, 1), max(_FORTRAN_BYTES // row_bytes, 1))
    for start in range(0, count, most):
        rows, data = min(most, count - start), bytearray()
        for column in range(row_bytes // width):
            file.raw.seek(header.length + (column * count + start) * width, io.SEEK_SET)
            data += file.raw.read(rows * width)
        yield npy.native(np.frombuffer(data, header.dtype).reshape(rows, *shape[1:], order="F"))


def row_bytes_of(header: npy.Header, shape: Shape, limits: Limits) -> int:
    size = header.data_bytes // shape[0]
    enforce("tensor_bytes", size, limits.tensor_bytes, f"bytes for one row of {header}")
    return size

"""Arrays of one sample a row, read from their files a little at a time."""

import io
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import IO, NamedTuple

import numpy as np

from tflparse import InputError, Limits
from tflparse.files import read_file
from tflparse.limits import enforce
from tflrun.prepare import Array, Shape
from tflrun.tools.io import npy
from tflrun.tools.io.files import naming
from tflrun.tools.io.npz import Npz

_BLOCK_BYTES = 1 << 16


class Stack(NamedTuple):
    source: str  # for messages
    size: int  # in rows
    rows: Callable[[], Iterator[Array]]
    notes: Sequence[str] = ()  # what was assumed in reading it


def array_stack(array: Array, source: str = "the array") -> Stack:
    _require_rows(array.shape)
    return Stack(source, len(array), lambda: (npy.native(array[at, ...]) for at in range(len(array))))


def npy_stack(path: str, limits: Limits) -> Stack:
    with naming(path):
        if not os.path.isfile(path):
            return array_stack(npy.view(read_file(path)), path)  # a pipe can be read only once
        return _streamed(path, lambda: open(path, "rb"), lambda: read_file(path), limits)


def npz_stack(archive: Npz, path: str, key: str, limits: Limits) -> Stack:
    source = f"{path}:{key}"
    with naming(source):
        member = archive.member(key)
        return _streamed(source, lambda: archive.stream(member), lambda: archive.read(member, limits), limits)


def _require_rows(shape: Shape) -> None:
    if not shape or not math.prod(shape):
        raise InputError(f"an array of shape {list(shape)} holds no samples")


def _streamed(
    source: str,
    opened: Callable[[], AbstractContextManager[IO[bytes]]],
    whole: Callable[[], bytes | memoryview],
    limits: Limits,
) -> Stack:
    with opened() as file:
        header = npy.read_header(file)
    _require_rows(header.shape)
    count, *row_shape = header.shape
    row_bytes = header.data_bytes // count
    enforce("tensor_bytes", row_bytes, limits.tensor_bytes, f"bytes for one sample of {header}")
    if header.is_fortran:  # each sample is spread over the whole file
        return array_stack(npy.view(whole()), source)

    def rows() -> Iterator[Array]:
        with naming(source), opened() as file:
            file.seek(header.length, io.SEEK_SET)
            per_block = max(_BLOCK_BYTES // row_bytes, 1)
            for start in range(0, count, per_block):
                wanted = min(per_block, count - start)
                data = file.read(wanted * row_bytes)
                present = len(data) // row_bytes
                block = np.frombuffer(data[: present * row_bytes], header.dtype).reshape(present, *row_shape)
                yield from (npy.native(block[at, ...]) for at in range(present))
                if present < wanted:
                    raise InputError(
                        f"the file is truncated: it has {start + present:,} of {count:,} samples"
                    )

    return Stack(source, count, rows)

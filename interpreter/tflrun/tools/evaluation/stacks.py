"""Arrays of one sample a row, read from their files a little at a time."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import IO, NamedTuple

from tflparse import InputError, Limits
from tflparse.files import read_file
from tflrun.prepare import Array, Shape
from tflrun.tools.io import npy
from tflrun.tools.io.files import naming
from tflrun.tools.io.npz import Npz
from tflrun.tools.io.streams.stacks import npy_blocks, row_bytes_of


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
    row_bytes_of(header, header.shape, limits)  # which must be within the limits
    if header.is_fortran:  # each sample is spread over the whole file
        return array_stack(npy.view(whole()), source)

    def rows() -> Iterator[Array]:
        with naming(source), opened() as file:
            for block in npy_blocks(file, header, header.shape, limits):
                yield from (block[at, ...].copy() for at in range(len(block)))

    return Stack(source, header.shape[0], rows)

"""Reads a file or a pipe from front to back."""

import io
import os
import stat
from collections.abc import Iterator
from typing import Any

from tflparse import InputError

PIECE_BYTES = 1 << 14
_HEADER_BYTES = 1 << 16


class _Pipe(io.RawIOBase):
    """Keeps its first bytes, so that a header can be read twice."""

    def __init__(self, file: io.FileIO) -> None:
        self._file, self._head = file, bytearray()
        self._position = self._taken = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (self._position if whence == os.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        while self._taken < self._position and self._take(min(self._position - self._taken, PIECE_BYTES)):
            pass
        if len(self._head) <= self._position < self._taken:
            raise InputError("a pipe cannot go back so far; save it as a file first")
        data = self._head[self._position : self._position + len(buffer)] or self._take(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _take(self, count: int) -> bytes:
        data = self._file.read(count)
        if self._taken < _HEADER_BYTES:
            self._head += data
        self._taken += len(data)
        return data

    def close(self) -> None:
        self._file.close()
        super().close()


def open_data(path: str) -> io.BufferedReader:
    try:
        file = io.FileIO(path)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the file: {getattr(error, 'strerror', error)}") from None
    mode = os.fstat(file.fileno()).st_mode
    if stat.S_ISCHR(mode):
        file.close()
        raise InputError("this is a device, not a file")
    return io.BufferedReader(file if stat.S_ISREG(mode) else _Pipe(file))


def size_of(file: io.BufferedReader) -> int | None:
    """None for a pipe."""
    return None if isinstance(file.raw, _Pipe) else os.fstat(file.fileno()).st_size


def pieces(file: Any, unit: int, count: int) -> Iterator[bytes]:
    """Up to `count` units of so many bytes, as they arrive. A last, incomplete one comes on its own."""
    remaining, most = count * unit, max(PIECE_BYTES // unit, 1) * unit
    while remaining and (data := file.read1(min(remaining, most))):
        data += file.read(-len(data) % unit)
        remaining -= len(data)
        whole = len(data) - len(data) % unit
        yield from filter(None, (data[:whole], data[whole:]))

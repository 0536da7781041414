"""The memory that compiled code works on."""

import ctypes
import math
import mmap
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tflparse.files import MappedFile
from tflrun.prepare.operand import Array

ALIGNMENT = 64
# Code may read this many bytes past the end of any buffer, and discard them. It never writes there.
SLACK = 256
_HUGE_PAGE, _SLAB = 2 << 20, 64 << 20


def aligned_zeros(shape: int | Sequence[int], dtype: Any) -> Array:
    """Aligned, with slack behind it. A large one takes memory only as it is written."""
    size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + ALIGNMENT + SLACK, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(raw.data))  # far quicker than `raw.ctypes.data`
    return np.ndarray(shape, dtype, raw, -address % ALIGNMENT)


def _fresh_pages(size: int) -> mmap.mmap:
    if sys.platform == "win32":  # its huge pages need a privilege
        return mmap.mmap(-1, size)
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # only Linux has them, and not every one
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


class Slabs:
    """Memory for many large arrays that live and die together. Huge pages make it a fifth quicker to read."""

    def __init__(self) -> None:
        self._free: Array = np.empty(0, np.uint8)

    def zeros(self, shape: Sequence[int]) -> Array:
        """Of bytes, like `aligned_zeros`. Each follows the one before, so reading ahead reaches the next."""
        size = math.prod(shape)
        if size + SLACK > self._free.size:
            whole = np.frombuffer(_fresh_pages(max(size + SLACK, _SLAB) + _HUGE_PAGE), np.uint8)
            self._free = whole[-whole.ctypes.data % _HUGE_PAGE :]
        taken, self._free = self._free[:size], self._free[size + -size % ALIGNMENT :]
        return taken.reshape(shape)


def release(array: Array) -> None:
    """If it is a view of a mapped model, stop holding its pages. For weights that have been packed."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, MappedFile):
        low, high = np.lib.array_utils.byte_bounds(array)
        if sys.platform == "win32":
            from tflparse.windows_files import drop_pages

            drop_pages(low, high - low)
        else:
            first = (low - np.frombuffer(owner, np.uint8).ctypes.data) // mmap.PAGESIZE * mmap.PAGESIZE
            with suppress(OSError):  # a process may have locked its memory
                owner.madvise(mmap.MADV_DONTNEED, first, high - low)

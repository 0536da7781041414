"""Executable memory."""

import ctypes
import mmap
import os
import sys
from collections.abc import Sequence
from functools import cache

import numpy as np


@cache
def libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


class Executable:
    """Functions' code, mapped while this object lives, and never writable and executable at once.

    Raises OSError where the host forbids it.
    """

    def __init__(self, codes: Sequence[bytes], alignment: int) -> None:
        padded = [code + bytes(-len(code) % alignment) for code in codes]
        self._mapping = mmap.mmap(-1, sum(map(len, padded)), flags=mmap.MAP_PRIVATE)
        start = np.frombuffer(self._mapping, np.uint8).ctypes.data
        self.addresses = []
        for code in padded:
            self.addresses.append(start + self._mapping.tell())
            self._mapping.write(code)
        extent = ctypes.c_void_p(start), ctypes.c_size_t(len(self._mapping))
        if libc().mprotect(*extent, mmap.PROT_READ | mmap.PROT_EXEC):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        if sys.platform == "darwin":  # Linux does this in mprotect
            libc().sys_icache_invalidate(*extent)


@cache
def allows_executable_memory() -> bool:
    try:
        Executable([b"\0"], 1)
    except OSError:
        return False
    return True

"""Linux, and other Unix-like systems."""

import ctypes
import mmap
import os
import sys

import numpy as np

assert sys.platform != "win32"

libc = ctypes.CDLL(None, use_errno=True)


class CodePages:
    """A copy of the code that can run while this object lives. Raises OSError where the host forbids it."""

    def __init__(self, code: bytes) -> None:
        self._mapping = mmap.mmap(-1, len(code), flags=mmap.MAP_PRIVATE)
        self.address: int = np.frombuffer(self._mapping, np.uint8).ctypes.data
        self._mapping.write(code)
        make_executable(self.address, len(code))  # Linux also flushes the instruction cache in this


def extent(address: int, size: int) -> tuple[ctypes.c_void_p, ctypes.c_size_t]:
    return ctypes.c_void_p(address), ctypes.c_size_t(size)


def make_executable(address: int, size: int) -> None:
    if libc.mprotect(*extent(address, size), mmap.PROT_READ | mmap.PROT_EXEC):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def give_way_address() -> int:
    """Of a C function without arguments that lets another thread have the core."""
    return ctypes.cast(libc.sched_yield, ctypes.c_void_p).value or 0


def cache_home() -> str:
    """Where the system keeps this user's caches. It may begin with `~`."""
    return os.environ.get("XDG_CACHE_HOME") or "~/.cache"


def is_trusted(descriptor: int) -> bool:
    """Whether an open file belongs to this user, or to one who could change any of this user's files."""
    return os.fstat(descriptor).st_uid in (os.geteuid(), 0)

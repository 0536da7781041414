"""macOS, where it differs from other Unix-like systems. This has never run on a Mac."""

import mmap
import sys

import numpy as np

from tflrun.native.host import posix

assert sys.platform != "win32"

_MAP_JIT = 0x800


class CodePages:
    """The hardened runtime kills a program that runs plain pages, but refuses this mapping with an error."""

    def __init__(self, code: bytes) -> None:
        rights = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
        self._mapping = mmap.mmap(-1, len(code), flags=mmap.MAP_PRIVATE | _MAP_JIT, prot=rights)
        self.address: int = np.frombuffer(self._mapping, np.uint8).ctypes.data
        # On Apple silicon each thread may either write such pages or run them. macOS 10 has no such call.
        if getattr(posix.libc, "pthread_jit_write_protect_supported_np", lambda: False)():
            try:
                posix.libc.pthread_jit_write_protect_np(0)
                self._mapping.write(code)
            finally:
                posix.libc.pthread_jit_write_protect_np(1)
        else:
            self._mapping.write(code)
            posix.make_executable(self.address, len(code))
        posix.libc.sys_icache_invalidate(*posix.extent(self.address, len(code)))


def cache_home() -> str:
    return "~/Library/Caches"

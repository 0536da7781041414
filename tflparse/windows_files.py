"""Windows' own ways with files: one that is open cannot be replaced, nor by default renamed."""

import ctypes
import errno
import msvcrt
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes.wintypes import DWORD, HANDLE
from functools import partial

from tflparse.termination import ending_with

assert sys.platform == "win32"

_READ, _SHARE_ALL, _INVALID = 0x80000000, 7, HANDLE(-1).value
_PAUSES = 0.01, 0.04, 0.15, 0.8  # seconds. A virus scanner holds each new file for a moment

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.ReOpenFile.restype, _kernel.ReOpenFile.argtypes = HANDLE, (HANDLE, DWORD, DWORD, DWORD)


@contextmanager
def renamable(descriptor: int) -> Iterator[int]:
    """The same file for reading, opened so that a mapping of it does not stand in the way of `replace`."""
    handle = _kernel.ReOpenFile(msvcrt.get_osfhandle(descriptor), _READ, _SHARE_ALL, 0)
    if handle == _INVALID:
        yield descriptor
        return
    with open(msvcrt.open_osfhandle(handle, os.O_RDONLY), "rb") as file:
        yield file.fileno()


def drop_pages(address: int, size: int) -> None:
    """Unlocking pages that are not locked takes them out of the working set."""
    _kernel.VirtualUnlock(ctypes.c_void_p(address), ctypes.c_size_t(size))


def replace(source: str, target: str, aside: str | None) -> None:
    """As `os.replace`. A target in use gets the name `aside`, if given, and goes when its readers do."""
    for path in source, target:
        if os.path.isfile(path) and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, "the file is read-only", path)
    for pause in _PAUSES:
        with suppress(PermissionError):
            return _replace_once(source, target, aside)
        time.sleep(pause)
    return _replace_once(source, target, aside)


def _replace_once(source: str, target: str, aside: str | None) -> None:
    try:
        os.replace(source, target)
    except PermissionError:
        if not aside:
            raise
        with ending_with(partial(_restore_or_drop, aside, target)):
            os.rename(target, aside)
            os.rename(source, target)


def _restore_or_drop(aside: str, target: str) -> None:
    if os.path.exists(aside) and not os.path.exists(target):
        os.rename(aside, target)
    with suppress(OSError):
        remove(aside)


def remove(path: str) -> None:
    """Unlike `unlink`, this works on a file that is mapped."""
    os.close(os.open(path, os.O_TEMPORARY))

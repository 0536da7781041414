"""Cleaning up that SIGTERM and SIGHUP do not skip. By default they end Python without running a `finally`."""

import ctypes
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

# SIGBREAK is Windows', for Ctrl-Break and for a console that closes.
_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
_pending: dict[Callable[[], object], int] = {}  # each with its process, since a fork copies them


@contextmanager
def ending_with(cleanup: Callable[[], object]) -> Iterator[None]:
    """Call `cleanup` after the block, or before one of those signals ends the process. It may run twice.

    A signal that the program ignores or handles is left to it, and only the main thread can catch one.
    """
    _pending[cleanup] = os.getpid()
    caught = []
    try:
        with suppress(AttributeError, ValueError):  # not CPython, or not the main thread
            for number in filter(_has_default_action, _SIGNALS):
                signal.signal(number, _end)
                caught.append(number)
        yield
    finally:
        try:
            cleanup()
        finally:
            del _pending[cleanup]
            for number in caught:
                if signal.getsignal(number) is _end:
                    signal.signal(number, signal.SIG_DFL)


def _has_default_action(number: int) -> bool:
    """`signal.getsignal` does not see a handler that C code has set."""
    return not ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))(number)


def _end(number: int, _: object) -> NoReturn:
    for cleanup, process in reversed(list(_pending.items())):
        if process == os.getpid():
            with suppress(Exception):
                cleanup()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise SystemExit(128 + number)  # a container's first process survives its own signal

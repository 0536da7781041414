"""Makes a fork wait until no other thread is parsing, preparing or compiling.

A child process has only the thread that forked. A lock that another one held, as on a module that it was
importing, would stay locked there for ever, and a pipe that it was using would stay open.
"""

import os
from _thread import LockType, RLock, allocate_lock, get_ident  # threading takes long to import
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

# Each gives a lock of another package, which a fork holds too.
foreign_locks: list[Callable[[], AbstractContextManager[object]]] = []


class _Forks:
    def __init__(self) -> None:
        self._forget()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._wait, after_in_parent=self._resume, after_in_child=self._restart)

    def _forget(self) -> None:
        self._gate = RLock()  # a fork holds it, so that no thread enters meanwhile
        self._inside: dict[int, LockType] = {}  # by thread, a lock that it holds until it leaves
        self._held: dict[int, ExitStack] = {}  # by forking thread

    @contextmanager
    def postponed(self) -> Iterator[None]:
        """Any number of threads may be inside at once. They must not wait there for one that is outside."""
        thread, inside, lock = get_ident(), self._inside, allocate_lock()
        if thread in inside:
            yield
            return
        with lock:
            try:
                with self._gate:
                    inside[thread] = lock
                yield
            finally:
                inside.pop(thread, None)

    def _wait(self) -> None:
        held = self._held[get_ident()] = ExitStack()
        held.enter_context(self._gate)
        for thread, lock in self._inside.copy().items():
            if thread != get_ident():
                with lock:
                    pass
        for find in foreign_locks:
            held.enter_context(find())

    def _resume(self) -> None:
        self._held.pop(get_ident(), ExitStack()).close()

    def _restart(self) -> None:
        self._resume()
        self._forget()


forks_postponed = _Forks().postponed

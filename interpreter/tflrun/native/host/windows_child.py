"""As posix_child.py, over a named pipe: here a pair of sockets opens a port, and may not be inherited."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from multiprocessing import connection
from threading import Timer

assert sys.platform == "win32"


class Channel:
    def __init__(
        self, end: connection.PipeConnection, watched: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._end, self._watched = end, watched

    def send(self, message: bytes) -> None:
        with self._watched():
            self._end.send_bytes(message)

    def receive(self) -> bytes:
        with self._watched():
            return self._end.recv_bytes()


def start_child(command: Callable[[int], list[str]], patience: float, stack: ExitStack) -> Channel:
    @contextmanager
    def watched() -> Iterator[None]:
        """A pipe has no time limit, but it breaks when the child ends."""
        timer = Timer(patience, child.kill)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    ours, theirs = connection.Pipe()
    stack.enter_context(ours)
    with theirs:
        os.set_handle_inheritable(number := theirs.fileno(), True)
        child = subprocess.Popen(
            command(number),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": [number]}),
            creationflags=subprocess.CREATE_NO_WINDOW,
        )
    stack.callback(child.wait)
    stack.callback(child.kill)
    return Channel(ours, watched)


def to_parent(number: int) -> Channel:
    return Channel(connection.PipeConnection(number), nullcontext)

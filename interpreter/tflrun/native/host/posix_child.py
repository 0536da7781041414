"""Messages between a process and its child, over a socket of their own."""

import socket
from collections.abc import Callable
from contextlib import ExitStack
from subprocess import DEVNULL, Popen


class Channel:
    """Raises OSError or EOFError if the other side has ended, or is silent for too long."""

    def __init__(self, end: socket.socket) -> None:
        self._end = end

    def send(self, message: bytes) -> None:
        self._end.sendall(len(message).to_bytes(4, "little") + message, getattr(socket, "MSG_NOSIGNAL", 0))

    def receive(self) -> bytes:
        return self._read(int.from_bytes(self._read(4), "little"))

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (piece := self._end.recv(min(size - len(data), 1 << 16))):
                raise EOFError
            data += piece
        return bytes(data)


def start_child(command: Callable[[int], list[str]], patience: float, stack: ExitStack) -> Channel:
    """`command` gets the number that the child gives to `to_parent`. It ends when the stack is closed."""
    ours, theirs = socket.socketpair()
    stack.enter_context(ours).settimeout(patience)
    with theirs:
        number = theirs.fileno()
        child = Popen(command(number), stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, pass_fds=[number])
    stack.callback(child.wait)
    stack.callback(child.kill)
    return Channel(ours)


def to_parent(number: int) -> Channel:
    end = socket.socket(fileno=number)
    end.setblocking(True)
    return Channel(end)

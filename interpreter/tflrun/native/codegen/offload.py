"""Runs LLVM in a child process, which takes its memory, several times a typical model's, away with it.

The two talk over a socket of their own, since anything may print. Nothing rests on that: code counts only
with a receipt, which repeats in full the versions that made it, the request that it answers, and itself.
"""

import marshal
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from tflrun.native.codegen.cache import generator_version
from tflrun.native.cpu import Cpu
from tflrun.native.host import handing_down

_PATIENCE = 20  # seconds of silence, after which the child is given up
_SCRIPT = (
    f"import sys; _, channel, *sys.path[:] = sys.argv; from {__name__} import serve; serve(int(channel))"
)


def _receipt(request: bytes, code: bytes) -> bytes:
    return generator_version() + request + code


def _send(channel: socket.socket, message: bytes) -> None:
    channel.sendall(len(message).to_bytes(4, "little") + message, getattr(socket, "MSG_NOSIGNAL", 0))


def _receive(channel: socket.socket) -> bytes:
    def read(size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (piece := channel.recv(min(size - len(data), 1 << 16))):
                raise EOFError
            data += piece
        return bytes(data)

    return read(int.from_bytes(read(4), "little"))


def serve(descriptor: int) -> None:
    from tflrun.native.codegen.toolchain import compile_text

    channel = socket.socket(fileno=descriptor)
    channel.setblocking(True)
    while True:
        text, cpu = marshal.loads(request := _receive(channel))
        code = compile_text(text, Cpu(*cpu))
        _send(channel, _receipt(request, code))
        _send(channel, code)


def _start_child(stack: ExitStack) -> socket.socket:
    """It ends when the stack is closed."""
    ours, theirs = socket.socketpair()
    stack.enter_context(ours).settimeout(_PATIENCE)
    with theirs:
        if ours.getpeername() != theirs.getsockname():  # on Windows, a pair meets at a local port
            raise ConnectionError
        command, null = [sys.executable, "-c", _SCRIPT, str(theirs.fileno()), *sys.path], subprocess.DEVNULL
        child = subprocess.Popen(
            command, stdin=null, stdout=null, stderr=null, **handing_down(theirs.fileno())
        )
    stack.callback(child.wait)
    stack.callback(child.kill)
    return ours


@contextmanager
def child_compiler() -> Iterator[Callable[[str, Cpu], bytes | None]]:
    """Gives `compile_text`, but with None for an answer where the child cannot start, or has once failed."""
    channel = None

    def compile_text(text: str, cpu: Cpu) -> bytes | None:
        nonlocal channel
        if channel:
            with suppress(OSError, EOFError):
                _send(channel, request := marshal.dumps((text, tuple(cpu))))
                receipt, code = _receive(channel), _receive(channel)
                if receipt == _receipt(request, code):
                    return code
        channel = None
        return None

    with ExitStack() as stack:
        # In a frozen or embedding program, sys.executable is not a Python.
        if os.path.basename(sys.executable or "").lower().startswith("python") and not hasattr(sys, "frozen"):
            with suppress(OSError, TypeError, ValueError):  # sys.path may hold anything
                channel = _start_child(stack)
        yield compile_text

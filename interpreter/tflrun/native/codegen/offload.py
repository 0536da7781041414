"""Runs LLVM in a child process, which takes its memory, several times a typical model's, away with it.

The two talk over a channel of their own, since anything may print. Nothing rests on that: code counts only
with a receipt, which repeats in full the versions that made it, the request that it answers, and itself.
"""

import marshal
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from tflrun.native.codegen.cache import generator_version
from tflrun.native.cpu import Cpu

if sys.platform == "win32":
    from tflrun.native.host.windows_child import start_child, to_parent
else:
    from tflrun.native.host.posix_child import start_child, to_parent

_PATIENCE = 20  # seconds of silence, after which the child is given up
_SCRIPT = (
    f"import sys; _, channel, *sys.path[:] = sys.argv; from {__name__} import serve; serve(int(channel))"
)


def _receipt(request: bytes, code: bytes) -> bytes:
    return generator_version() + request + code


def serve(number: int) -> None:
    from tflrun.native.codegen.toolchain import compile_text

    channel = to_parent(number)
    while True:
        text, cpu = marshal.loads(request := channel.receive())
        code = compile_text(text, Cpu(*cpu))
        channel.send(_receipt(request, code))
        channel.send(code)


def _command(channel: int) -> list[str]:
    return [sys.executable, "-c", _SCRIPT, str(channel), *sys.path]


@contextmanager
def child_compiler() -> Iterator[Callable[[str, Cpu], bytes | None]]:
    """Gives `compile_text`, but with None for an answer where the child cannot start, or has once failed."""
    channel = None

    def compile_text(text: str, cpu: Cpu) -> bytes | None:
        nonlocal channel
        if channel:
            with suppress(OSError, EOFError, RuntimeError):  # the last, if Windows has no thread for a timer
                channel.send(request := marshal.dumps((text, tuple(cpu))))
                receipt, code = channel.receive(), channel.receive()
                if receipt == _receipt(request, code):
                    return code
        channel = None
        return None

    with ExitStack() as stack:
        # In a frozen or embedding program, sys.executable is not a Python.
        if os.path.basename(sys.executable or "").lower().startswith("python") and not hasattr(sys, "frozen"):
            with suppress(OSError, TypeError, ValueError):  # sys.path may hold anything
                channel = start_child(_command, _PATIENCE, stack)
        yield compile_text

"""Runs LLVM in a child process, which takes its memory, several times a typical model's, away with it."""

import marshal
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tflrun.native.cpu import Cpu


def serve() -> None:
    from tflrun.native.codegen.toolchain import compile_text

    while True:
        text, cpu = marshal.load(sys.stdin.buffer)
        marshal.dump(compile_text(text, Cpu(*cpu)), sys.stdout.buffer)
        sys.stdout.buffer.flush()


@contextmanager
def child_compiler() -> Iterator[Callable[[str, Cpu], bytes | None]]:
    """Gives `compile_text`, but with None for an answer where the child cannot start, or fails."""
    child = None
    # In a frozen or embedding program, sys.executable is not a Python.
    if os.path.basename(sys.executable or "").startswith("python"):
        script = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
        with suppress(OSError):
            pipes = subprocess.PIPE, subprocess.PIPE, subprocess.DEVNULL
            child = subprocess.Popen([sys.executable, "-c", script, *sys.path], -1, None, *pipes)

    def compile_text(text: str, cpu: Cpu) -> bytes | None:
        with suppress(OSError, EOFError, ValueError):
            if child and child.stdin and child.stdout:
                marshal.dump((text, tuple(cpu)), child.stdin)
                child.stdin.flush()
                return marshal.load(child.stdout)
        return None

    try:
        yield compile_text
    finally:
        if child:
            child.kill()
            with suppress(OSError), child:
                pass

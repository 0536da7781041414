"""LiteRT for 64-bit Arm, in one child process under QEMU. Run as a script, this file is that child.

TFLRUN_ARM64 names the folder that `.ci/arm64` filled.
"""

import atexit
import functools
import itertools
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

ROOT = os.environ.get("TFLRUN_ARM64")
_numbers = itertools.count()
_dropped = []


class EmulatedInterpreter:
    """Stands for an `Interpreter` in the child, whose methods it calls."""

    def __init__(self, **options):
        self._number = next(_numbers)
        _call(self._number, None, **options)

    def __getattr__(self, method):
        return functools.partial(_call, self._number, method)

    def __del__(self):
        _dropped.append(self._number)  # a collection may come in the middle of another call


@functools.cache
def _child():
    (cpu,) = re.findall("model name: (.*)", Path(ROOT, "proc/cpuinfo").read_text())
    command = ["qemu-aarch64", "-cpu", cpu, "-L", ROOT, f"{ROOT}/usr/bin/python3", "-I", __file__]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(child.communicate)
    return child


def _call(number, method, /, *arguments, **options):
    child, dropped = _child(), [_dropped.pop() for _ in range(len(_dropped))]
    try:
        _send(child.stdin, (dropped, number, method, arguments, options))
        result = pickle.load(child.stdout)
    except (BrokenPipeError, EOFError):
        _child.cache_clear()
        raise ChildProcessError(f"LiteRT under QEMU ended with status {child.wait()}") from None
    if isinstance(result, Exception):
        raise result
    return result


def _send(stream, message):
    pickle.dump(message, stream)
    stream.flush()


def _serve():
    from ai_edge_litert.interpreter import Interpreter

    replies, interpreters = os.fdopen(os.dup(1), "wb"), {}
    os.dup2(2, 1)  # what LiteRT prints is no reply
    while sys.stdin.buffer.peek():
        dropped, number, method, arguments, options = pickle.load(sys.stdin.buffer)
        for each in dropped:
            interpreters.pop(each, None)
        try:
            if method:
                result = getattr(interpreters[number], method)(*arguments, **options)
            else:
                result, interpreters[number] = None, Interpreter(**options)
        except Exception as error:
            result = error
        _send(replies, result)


if __name__ == "__main__":
    _serve()

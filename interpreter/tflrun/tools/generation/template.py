"""Applies a model's chat template, which is a program from a stranger, in a process with limits."""

import json
import os
import pkgutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

from tflparse import InputError, UnsupportedError
from tflparse.extras import require

_CPU_SECONDS = 3
_SECONDS = 30  # by the clock, for a system that does not limit the CPU's time
_MEMORY = 512 << 20
_NO_WINDOW = getattr(subprocess, "CREATE_NO_WINDOW", 0)  # or Windows may open a console for it
_ADVICE = "write the turn out yourself, and pass --raw or raw=True"

Render = Callable[[str, dict[str, str], int], str]


@contextmanager
def started_template(source: str) -> Iterator[Render]:
    """A function for one call, from a prompt, variables and a greatest length to the text of a user's turn.

    The process imports Jinja while the caller does other work.
    """
    if hasattr(sys, "frozen") or not os.path.basename(sys.executable or "").lower().startswith("python"):
        raise UnsupportedError(f"a chat template needs a Python that can be started; {_ADVICE}")
    program = (pkgutil.get_data(__package__, "sandbox.py") or b"").decode()
    command = [sys.executable, "-I", "-c", program, *map(str, sys.path)]
    with Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, creationflags=_NO_WINDOW) as process:
        try:
            yield partial(_rendered, process, source)
        finally:
            process.kill()


def _rendered(process: Popen[bytes], source: str, prompt: str, variables: dict[str, str], length: int) -> str:
    request = {"source": source, "prompt": prompt, "variables": variables, "length": length}
    request |= {"seconds": _CPU_SECONDS, "memory": _MEMORY}
    try:
        output, _ = process.communicate(json.dumps(request).encode(), timeout=_SECONDS)
        answer = json.loads(output.rstrip().rpartition(b"\n")[2])  # a site's start-up files may print
    except (TimeoutExpired, ValueError):
        answer = {"error": f"it did not end within {_CPU_SECONDS} s of CPU time and {_MEMORY >> 20} MiB"}
    if "error" in answer:
        require("jinja2", extra="generate")  # slow to import, so only where its lack may be the cause
        raise InputError(f"the model's chat template failed: {answer['error']}; {_ADVICE}")
    return answer["text"]

"""A program of its own that renders one chat template: a request on stdin, an answer on stdout, both JSON.

Its arguments are the folders to import from.

Jinja's sandbox keeps a template from reaching Python, but not from looping or allocating without end. The
limits of this process do. It imports nothing of ours, to start quickly.
"""

import json
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

_PROBE = "tflrun0probe"


def _limit(seconds: int, memory: int) -> None:
    if sys.platform == "win32":
        import ctypes
        import struct

        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, which is class 9, with a process's time and memory.
        limits = struct.pack("qqI2NIN2I6Q4N", seconds * 10**7, 0, 0x102, *[0] * 12, memory, 0, 0, 0)
        kernel.SetInformationJobObject(job, 9, limits, len(limits))
        kernel.AssignProcessToJobObject(job, ctypes.c_void_p(-1))
    else:
        import resource

        limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_CPU: seconds, resource.RLIMIT_AS: memory}
        for kind, most in limits.items():
            with suppress(ValueError, OSError):  # it is lower already, or the system has no such limit
                resource.setrlimit(kind, (most, most))


def _refuse(message: object) -> NoReturn:
    raise ValueError(message)


def _compile(source: str) -> Any:
    """With what `transformers` and LiteRT-LM's minijinja add to Jinja."""
    import re

    from jinja2 import Undefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        extensions=["jinja2.ext.loopcontrols"],
    )
    environment.globals |= {"raise_exception": _refuse, "strftime_now": time.strftime}
    environment.filters |= {
        "tojson": lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options),
        **{name: getattr(str, name) for name in ("split", "lstrip", "rstrip")},
    }
    environment.tests |= {
        "startingwith": str.startswith,
        "endingwith": str.endswith,
        "none": lambda value: value is None or isinstance(value, Undefined),
    }
    # These mark the model's own turns, for training, and give their content unchanged.
    source = re.sub(r"(\{%[-+]?\s*)generation(?=\s*[-+]?%\})", r"\1if true", source)
    return environment.from_string(re.sub(r"(\{%[-+]?\s*)endgeneration\b", r"\1endif", source))


def _render(source: str, prompt: str, variables: dict[str, str]) -> str:
    template = _compile(source)

    def rendered(text: str, in_parts: bool) -> str:
        message = {"role": "user", "content": [{"type": "text", "text": text}] if in_parts else text}
        return template.render(messages=[message], add_generation_prompt=True, **variables)

    def shows_prompt(in_parts: bool) -> bool:
        with suppress(Exception):  # what it raises for the real prompt is reported
            return _PROBE in rendered(_PROBE, in_parts).lower()
        return False

    # Some templates for models that also see pictures take a message only as a list of parts.
    return rendered(prompt, in_parts=not shows_prompt(False) and shows_prompt(True))


def main() -> None:
    sys.path[:] = sys.argv[1:]
    with suppress(ImportError):  # which is reported later
        __import__("jinja2.sandbox")  # while the request is still being made
    request = json.load(sys.stdin)
    _limit(request["seconds"], request["memory"])
    try:
        text = _render(request["source"], request["prompt"], request["variables"])
        answer = {"text": text[: request["length"]].encode().decode()}
    except MemoryError:
        answer = {"error": f"it needs more than {request['memory'] >> 20} MiB of memory"}
    except Exception as error:
        line = f"line {error.lineno}: " if hasattr(error, "lineno") else ""
        answer = {"error": f"{line}{error}"[:500]}
    sys.stdout.write("\n" + json.dumps(answer))


if __name__ == "__main__":
    main()

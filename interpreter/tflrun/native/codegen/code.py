"""Machine code for generated functions, from the cache or from LLVM."""

import importlib
import sys
from collections.abc import Callable, Hashable, Sequence

from tflparse import Limits, UnsupportedError
from tflparse.limits import enforce
from tflrun.native.codegen.cache import CodeCache
from tflrun.native.codegen.emit import Function, Generator
from tflrun.native.cpu import Cpu

_TOOLCHAIN = "tflrun.native.codegen.toolchain"
_OFFLOADED_FROM = 16  # functions; fewer are not worth starting a process


class CodeSource:
    """Gives each distinct function once, and holds their total size to the limit."""

    def __init__(self, cpu: Cpu, limits: Limits, known: dict[str, bytes]) -> None:
        """`known` is looked in before the cache, and added to."""
        self.cpu = cpu
        self._cpu_text = repr(cpu)
        self._limits = limits
        self._cache, self._known = CodeCache(), known
        self._codes: dict[str, bytes] = {}
        self._size = 0

    def codes(self, functions: Sequence[tuple[Generator, Hashable]]) -> list[bytes]:
        keys = [
            f"{write.__module__}.{write.__qualname__} {spec!r} {self._cpu_text}" for write, spec in functions
        ]
        missing = {}
        for key, function in dict(zip(keys, functions, strict=True)).items():
            if key not in self._codes:
                if (code := self._known.get(key) or self._cache.get(key)) is None:
                    missing[key] = function
                else:
                    self._keep(key, code)
        if len(missing) >= _OFFLOADED_FROM and _TOOLCHAIN not in sys.modules:
            from tflrun.native.codegen.offload import child_compiler

            with child_compiler() as compile_text:
                self._compile(missing, compile_text)
        else:
            self._compile(missing, lambda *_: None)
        return [self._codes[key] for key in keys]

    def _keep(self, key: str, code: bytes) -> None:
        self._size += len(code)
        enforce("code_bytes", self._size, self._limits.code_bytes, "bytes of generated code")
        self._codes[key] = self._known[key] = code

    def _compile(
        self, functions: dict[str, tuple[Generator, Hashable]], offload: Callable[[str, Cpu], bytes | None]
    ) -> None:
        for key, (generator, spec) in functions.items():
            function = Function(self.cpu)
            generator(function, spec)
            # A line makes at least about a byte: refuse before LLVM spends time on it.
            enforce("code_bytes", len(function.lines), self._limits.code_bytes, "bytes of generated code")
            text = function.text()
            code = offload(text, self.cpu) or _compile_here(text, self.cpu)
            self._cache.put(key, code)
            self._keep(key, code)


def _compile_here(text: str, cpu: Cpu) -> bytes:
    try:
        toolchain = importlib.import_module(_TOOLCHAIN)
    except (ImportError, OSError, AttributeError) as error:  # the last, if the library is another version's
        raise UnsupportedError(
            f"llvmlite cannot load LLVM ({error}); install it again, or use the numpy backend"
        ) from error
    return toolchain.compile_text(text, cpu)

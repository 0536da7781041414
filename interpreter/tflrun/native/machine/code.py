"""Machine code for generated functions, from the cache or from LLVM."""

from __future__ import annotations

from collections.abc import Hashable

from tflparse import Limits
from tflparse.limits import enforce
from tflrun.native.cpu import Cpu
from tflrun.native.emit import Function
from tflrun.native.machine.cache import CodeCache
from tflrun.native.program import Generator


class CodeSource:
    """Gives each distinct function once, and holds their total size to the limit."""

    def __init__(self, cpu: Cpu, limits: Limits) -> None:
        self.cpu = cpu
        self._limits = limits
        self._cache = CodeCache()
        self._codes: dict[str, bytes] = {}
        self._size = 0

    def code(self, generator: Generator, spec: Hashable) -> bytes:
        key = f"{generator.__module__}.{generator.__qualname__} {spec!r} {self.cpu!r}"
        if key not in self._codes:
            code = self._cache.get(key)
            if code is None:
                code = self._compile(generator, spec)
                self._cache.put(key, code)
            self._size += len(code)
            enforce("code_bytes", self._size, self._limits.code_bytes, "bytes of generated code")
            self._codes[key] = code
        return self._codes[key]

    def _compile(self, generator: Generator, spec: Hashable) -> bytes:
        from tflrun.native.machine.toolchain import compile_text

        function = Function(self.cpu)
        generator(function, spec)
        # Each line becomes about one instruction of four bytes or more: refuse before LLVM spends time on it.
        enforce("code_bytes", len(function.lines), self._limits.code_bytes, "bytes of generated code")
        return compile_text(function.text(), self.cpu)

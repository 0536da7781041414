"""Decides which graphs are compiled, and for what."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import zip_longest
from typing import TYPE_CHECKING

from tflparse import UnsupportedError
from tflparse.extras import require
from tflrun.prepare import Shape

if TYPE_CHECKING:
    from tflrun.native.cpu import Cpu

BACKENDS = ("auto", "numpy", "native")


def cpu_for(backend: str) -> Cpu | None:
    """What to compile for; None to use NumPy alone."""
    if backend == "native":
        require("llvmlite", extra="fast")
    cpu = None if backend == "numpy" else _usable_cpu()
    if backend == "native" and cpu is None:
        raise UnsupportedError(
            "the compiled backend needs x86-64 or AArch64, a Unix-like system, and leave to map "
            "executable memory; use the numpy backend here"
        )
    return cpu


def _usable_cpu() -> Cpu | None:
    try:
        import llvmlite  # noqa: F401
    except ImportError:
        return None
    from tflrun.native.cpu import host_cpu
    from tflrun.native.runtime.memory import allows_executable_memory

    cpu = host_cpu()
    return cpu if cpu and allows_executable_memory() else None


def compiles(backend: str, shapes: Iterable[tuple[Shape, Shape | None]], is_foreseen: bool) -> bool:
    """Whether to compile a graph, given each input's declared and actual shape.

    Nothing else counts, neither earlier calls nor the cache, so the same inputs always give the same bits.
    Few shapes are regular, so those that keep changing seldom cost a compile. A subgraph's are not foreseen
    if only the data decides them; there `auto` would stall in mid-stream.
    """
    is_regular = all(
        shape is not None and (size == usual or size & (size - 1) == 0)
        for declared, shape in shapes
        for usual, size in zip_longest(declared, shape or (), fillvalue=0)
    )
    return (is_foreseen or is_regular) if backend == "native" else (is_foreseen and is_regular)

"""Decides which graphs are compiled, and has them compiled."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from itertools import zip_longest
from typing import TYPE_CHECKING
from weakref import WeakSet

from tflparse import LimitError, UnsupportedError
from tflparse.extras import require
from tflparse.forks import foreign_locks, forks_postponed
from tflrun.engine.budget import Budget
from tflrun.engine.collector import collection_paused
from tflrun.engine.costs import COMPILE_WORK
from tflrun.prepare import Shape
from tflrun.prepare.graph import Graph, all_graphs
from tflrun.prepare.kernel import GraphKey
from tflrun.prepare.node import Node
from tflrun.prepare.state import State
from tflrun.prepare.types import FLOATS
from tflrun.prepare.weights import WeightStore

if TYPE_CHECKING:
    from tflrun.native.cpu import Cpu

BACKENDS = ("auto", "numpy", "native")
_IRREGULAR_GRAPHS = 4
_LEAST_LLVMLITE = [0, 45]  # as the extra asks, but numba may hold an older one in place


def _llvm_lock() -> AbstractContextManager[object]:
    """Others use llvmlite too, such as numba. Nothing public takes its lock."""
    library = getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None)
    return getattr(library, "_lock", nullcontext())


foreign_locks.append(_llvm_lock)


def cpu_for(backend: str) -> Cpu | None:
    """What to compile for; None to use NumPy alone."""
    try:
        return None if backend == "numpy" else _usable_cpu()
    except UnsupportedError:
        if backend == "native":
            raise
    return None


@forks_postponed()
def _usable_cpu() -> Cpu | None:
    """Raises what stands in the way. Whether LLVM itself loads shows only when the cache misses."""
    from tflrun.native.cpu import available_cpus, host_cpu

    if not available_cpus():
        raise _needs("a 64-bit Python for x86-64 or AArch64")
    version = getattr(require("llvmlite", extra="fast"), "__version__", "one without a version")
    if [int(number) for number in re.findall(r"\d+", version)[:2]] < _LEAST_LLVMLITE:
        raise _needs("llvmlite {}.{} or later, not {}".format(*_LEAST_LLVMLITE, version))
    from tflrun.native.runtime.memory import allows_executable_memory

    if not allows_executable_memory():
        raise _needs("leave to map executable memory")
    return host_cpu()


def _needs(what: str) -> UnsupportedError:
    return UnsupportedError(f"the compiled backend needs {what}; use the numpy backend here")


class CompiledBackend:
    """`auto` goes by the shapes, never by the cache or the clock, so the same inputs give the same bits."""

    def __init__(
        self, is_auto: bool, cpu: Cpu, threads: int, state: State, weights: WeightStore, budget: Budget
    ) -> None:
        self._is_auto, self._cpu, self._threads = is_auto, cpu, min(threads, os.cpu_count() or 1)
        self._state, self._weights, self._budget = state, weights, budget
        self._irregular: set[object] = set()  # the shapes of those among `_offered` that were compiled
        self._offered: WeakSet[Graph] = WeakSet()
        self._code: dict[str, bytes] = {}  # so that a shape which comes back never waits for LLVM again

    def choose(
        self,
        key: GraphKey,
        declared: Iterable[Shape],
        is_foreseen: bool,
        prepare: Callable[[GraphKey], Graph],
    ) -> Graph:
        """The graph for NumPy or the one to compile. Shapes are not foreseen if the data has decided them."""
        plain = key._replace(compiled=False)
        is_regular = all(map(_is_regular, declared, (shape for _, shape in key.shapes)))
        if not self._is_auto:
            return prepare(key if is_foreseen or is_regular else plain)
        if not is_foreseen:  # compiling would stall a stream
            return prepare(plain)
        if not is_regular and (key.subgraph, key.shapes) not in self._irregular:
            # Where the backend cannot show in the bits, the order of the calls may decide.
            graph = prepare(plain)
            if len(self._irregular) >= _IRREGULAR_GRAPHS or not all(map(_is_exact, _nodes(graph))):
                return graph
        graph = prepare(key)
        if not is_regular:
            self._offered.add(graph)
        functions = {
            (node.op.place, *(x.shape for x in node.operands)) for node in _nodes(graph) if node.form
        }
        return graph if len(functions) * COMPILE_WORK <= self._budget.work_for_a_call else prepare(plain)

    @collection_paused()
    def compile(self, graph: Graph, observed: bool) -> Graph | None:
        """None where `auto` leaves it to NumPy, since compiling would pass a limit or LLVM does not load."""
        from tflrun.engine.partition import compile_each, compile_graph
        from tflrun.native.compiler import Compiler

        if graph in self._offered:
            self._irregular.add((graph.key.subgraph, graph.key.shapes))
        budget = self._budget
        budget.read_clock()
        code = self._code if self._is_auto else {}
        compiler = Compiler(
            self._cpu, self._threads, self._state, budget.limits, self._weights, code, budget.spend
        )
        try:
            with budget.off_the_clock() if self._is_auto else nullcontext():
                return (compile_each if observed else compile_graph)(graph, compiler, budget)
        except (LimitError, UnsupportedError):
            if not self._is_auto:
                raise
        return None


def _is_regular(declared: Shape, shape: Shape | None) -> bool:
    """Each size is the declared one or a power of two. Shapes that keep changing seldom are."""
    sizes = zip_longest(declared, shape or (), fillvalue=0)
    return all(size == usual or size & (size - 1) == 0 for usual, size in sizes)


def _nodes(graph: Graph) -> list[Node]:
    """Those that compute something in a run, in its callees too."""
    nodes = (node for each in all_graphs([graph]) for node in each.nodes)
    return [node for node in nodes if not node.is_folded and not node.kernel.callees]


def _is_exact(node: Node) -> bool:
    """Even NumPy's float sums are not: their order follows the layout that the node before gave."""
    return node.op.name == "QUANTIZE" or not any(x.type in FLOATS for x in node.operands)

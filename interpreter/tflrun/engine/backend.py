"""Decides whether and when a plan is compiled."""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING

from tflparse import LimitError, Limits, UnsupportedError
from tflparse.extras import require
from tflrun.engine.analysis import Analysis
from tflrun.engine.costs import COMPILE_WORK, tensor_bytes, work_of
from tflrun.engine.plan import Compiler, Plan, peak_bytes
from tflrun.engine.steps import Step
from tflrun.prepare.state import State
from tflrun.prepare.weights import WeightStore

if TYPE_CHECKING:
    from tflrun.native.cpu import Cpu
    from tflrun.native.runtime.run import CompiledLoop

BACKENDS = ("auto", "numpy", "native")
NEVER = -1
_LOADING_LLVM = 8_000_000  # steps of work
_EAGER_PLANS = 4  # of a called subgraph; a loop whose shapes keep changing must not compile each round


class Backend:
    def __init__(self, name: str, threads: int, state: State, limits: Limits, weights: WeightStore) -> None:
        self._name = name
        self._threads = min(threads, os.cpu_count() or 1)
        self._state = state
        self._limits = limits
        self._weights = weights
        self._is_eager = name == "native"
        if name == "native":
            require("llvmlite", extra="fast")
            if self._cpu is None:
                raise UnsupportedError(
                    "the compiled backend needs x86-64 or AArch64, a Unix-like system, and leave to map "
                    "executable memory; use the numpy backend here"
                )

    @cached_property
    def _cpu(self) -> Cpu | None:
        """What to compile for; None if compiled code cannot run here."""
        if self._name == "numpy":
            return None
        try:
            import llvmlite  # noqa: F401
        except ImportError:
            return None
        from tflrun.native.cpu import host_cpu
        from tflrun.native.runtime.memory import allows_executable_memory

        cpu = host_cpu()
        return cpu if cpu and allows_executable_memory() else None

    def expect_many_calls(self) -> None:
        """Have `auto` compile at once, if it ever would."""
        self._is_eager = True

    def calls_before_compiling(self, analysis: Analysis, plans_made: int, is_called: bool) -> int:
        """`auto` stays with NumPy until that has cost about as much as compiling will, so neither a one-off
        run nor changing shapes lose much. Code that is in the cache is used from the first call."""
        nodes = [node for _, node, folded in analysis.stages if node and not folded]
        compilable = sum(node.kernel.form is not None for node in nodes)
        if not compilable or self._cpu is None:
            return NEVER
        if self._is_eager and (plans_made <= _EAGER_PLANS or not is_called):
            return 0
        if plans_made == 1 and self._is_cached(analysis):
            return 0
        return 2 + (_LOADING_LLVM + compilable * COMPILE_WORK) // sum(map(work_of, nodes))

    def compiler(self, analysis: Analysis, fused: bool) -> Compiler:
        from tflrun.engine.partition import compile_steps
        from tflrun.native.codegen.cache import CodeCache
        from tflrun.native.compiler import Compiler
        from tflrun.native.runtime.run import CompiledRun

        def compile(steps: list[Step]) -> list[Step]:
            assert self._cpu is not None
            compiler = Compiler(self._cpu, self._threads, self._state, self._limits, self._weights)
            runtime = analysis.graph.runtime
            try:
                runtime.read_clock()
                runtime.spend(bytes=_weight_bytes(steps))
                compiled = compile_steps(steps, analysis, compiler, fused)
                for step in compiled:
                    if isinstance(step.run, CompiledRun):
                        runtime.keep(step.run, step.run.bytes)
                        for buffer in step.run.shared:
                            runtime.keep(buffer, buffer.size)
                runtime.spend(bytes=peak_bytes(compiled, analysis))
            except LimitError:
                if self._name == "native":
                    raise
                return steps
            if fused and not self._is_cached(analysis):
                CodeCache().put(self._outline(analysis), b"")
            return compiled

        return compile

    def loop(self, body: Plan, condition: Plan) -> CompiledLoop | None:
        """It only saves time, so it is done without if it would pass a limit."""
        from tflrun.engine.partition import compile_loop
        from tflrun.native.compiler import Compiler

        assert self._cpu is not None
        runtime = body.analysis.graph.runtime
        try:
            runtime.spend(bytes=body.bytes + sum(getattr(step.run, "bytes", 0) for step in body.steps))
            loop = compile_loop(
                body, condition, Compiler(self._cpu, self._threads, self._state, self._limits, self._weights)
            )
            if loop:
                runtime.keep(loop, loop.bytes)
        except LimitError:
            return None
        return loop

    def _is_cached(self, analysis: Analysis) -> bool:
        """A cheap guess, from the mark that compiling a plan with this outline left."""
        from tflrun.native.codegen.cache import CodeCache

        return CodeCache().get(self._outline(analysis)) is not None

    def _outline(self, analysis: Analysis) -> str:
        tensors = [
            (tensor.type, tensor.shape, tensor.quantization and tensor.quantization.scale[0].item())
            for tensor in analysis.tensors.values()
            if tensor
        ]
        return repr(
            ([site.operator.name for site, _, _ in analysis.stages], tensors, self._cpu, self._threads)
        )


def _weight_bytes(steps: list[Step]) -> int:
    """Each compiled layer packs its own copy, even of weights that are shared."""
    nodes = [step.node for step in steps if step.node and step.node.kernel.form is not None]
    return sum(tensor_bytes(x) for node in nodes for x in node.inputs if x and x.is_constant)

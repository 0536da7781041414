"""Compiles graphs of prepared operators."""

from collections.abc import Callable
from itertools import count

from tflparse import Limits
from tflrun.forms.control import Widened
from tflrun.forms.recurrent import WITH_STATE
from tflrun.native.codegen.code import CodeSource
from tflrun.native.cpu import Cpu
from tflrun.native.lower.movement.copying import copy_all
from tflrun.native.lower.program import Buffer, Program
from tflrun.native.lower.registry import has_lowering, lowering_of
from tflrun.native.runtime.run import CompiledRun
from tflrun.passes.widening import in_float32
from tflrun.prepare.graph import Graph
from tflrun.prepare.node import Node
from tflrun.prepare.state import State
from tflrun.prepare.weights import WeightStore


def can_compile(node: Node) -> bool:
    if node.compiles is None:  # every pass asks
        node.compiles = _can_compile(node)
    return node.compiles


def _can_compile(node: Node) -> bool:
    if isinstance(node.form, Widened):
        return all(map(can_compile, in_float32(node, count(-1, -1), {})))
    if not has_lowering(node) or None in node.kernel.shapes:
        return False
    tensors = [*node.operands, *node.outputs]
    if any((not x.size or x.dtype == object) and not x.is_constant for x in tensors):
        return False
    if not all(x.size for x in (node.outputs if lowering_of(node).skips_empty else tensors)):
        return False
    # A variable's copy in the arena would go stale, so only forms that work on the state itself may read one.
    copied = node.outputs if isinstance(node.form, WITH_STATE) else tensors
    return not any(x.is_variable for x in copied) and lowering_of(node).accepts(node, node.form)


class Compiler:
    """For the runs of one plan, which share functions and limits. It takes graphs whose nodes all compile."""

    def __init__(
        self,
        cpu: Cpu,
        threads: int,
        state: State,
        limits: Limits,
        weights: WeightStore,
        known: dict[str, bytes],
        spend: Callable[[int], None],
    ) -> None:
        self._code = CodeSource(cpu, limits, known)
        self._threads = threads
        self._state = state
        self._weights = weights
        self._spend = spend

    def compile(self, graph: Graph) -> CompiledRun:
        program = Program(self._code.cpu, self._threads, self._weights)
        inputs = [(Buffer.like(x), x) for x in graph.inputs]
        results = program.lower(graph, [buffer for buffer, _ in inputs])
        for position, x in enumerate(graph.outputs):
            if (lent := results[position]).variable:
                results[position] = Buffer.like(x)
                copy_all(program, x, lent, results[position])
        outputs = zip(results, graph.outputs, strict=True)
        return CompiledRun(program, inputs, outputs, self._code, self._state, self._spend)

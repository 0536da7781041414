"""Compiles runs of prepared operators."""

from __future__ import annotations

from collections.abc import Sequence

from tflparse import Limits
from tflrun.forms.recurrent import WITH_STATE
from tflrun.native.cpu import Cpu
from tflrun.native.loop import CompiledLoop, Part, lower_round
from tflrun.native.machine.code import CodeSource
from tflrun.native.program import LOWERINGS
from tflrun.native.rewrite import program_of
from tflrun.native.run import CompiledRun, Explain
from tflrun.prepare import Operand
from tflrun.prepare.discovery import import_until
from tflrun.prepare.node import Node
from tflrun.prepare.state import State


def can_compile(node: Node) -> bool:
    form = node.kernel.form
    if form is not None and type(form) not in LOWERINGS:
        import_until(
            lambda: type(form) in LOWERINGS, "tflrun.native.kernels", f"@lowers({type(form).__name__}"
        )
    if type(form) not in LOWERINGS or None in node.kernel.shapes:
        return False
    inputs = [tensor for tensor in node.inputs if tensor]
    if any(
        not tensor.size or (tensor.dtype == object and not tensor.is_constant)
        for tensor in [*inputs, *node.outputs]
    ):
        return False
    # A variable's copy in the arena would go stale, so only forms that work on the state itself may read one.
    variables = node.outputs if type(form) in WITH_STATE else [*inputs, *node.outputs]
    return not any(tensor.is_variable for tensor in variables) and LOWERINGS[type(form)].accepts(node, form)


def may_fault(node: Node) -> bool:
    """Whether the node can fail. That shows only once its whole run is done."""
    return LOWERINGS[type(node.kernel.form)].may_fault


class Compiler:
    """For the runs of one plan, which share functions and limits."""

    def __init__(self, cpu: Cpu, threads: int, state: State, limits: Limits) -> None:
        self._code = CodeSource(cpu, limits)
        self._threads = threads
        self._state = state

    def compile(
        self, nodes: Sequence[Node], inputs: Sequence[Operand], outputs: Sequence[Operand], explain: Explain
    ) -> CompiledRun:
        program = program_of(nodes, outputs, self._code.cpu, self._threads)
        program.lower()
        run = CompiledRun(program, inputs, outputs, self._code, self._state, explain)
        run.load()
        return run

    def compile_loop(self, body: Part, condition: Part, explain: Explain) -> CompiledLoop:
        program, verdict = lower_round(body, condition, self._code.cpu, self._threads)
        loop = CompiledLoop(program, body.inputs, [*body.inputs, verdict], self._code, self._state, explain)
        loop.load()
        return loop

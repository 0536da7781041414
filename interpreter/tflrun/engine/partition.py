"""Replaces each run of steps that the compiled backend can take with one step."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from tflrun.engine.analysis import Analysis
from tflrun.engine.plan import Plan
from tflrun.engine.steps import Step
from tflrun.forms.movement import Alias, AssignVariable
from tflrun.forms.pointwise import Compare, IntegerMap
from tflrun.native.compiler import Compiler, can_compile, may_fault
from tflrun.native.lower.operands import is_movable
from tflrun.native.runtime.run import CompiledLoop
from tflrun.passes.fusion import FUSIONS
from tflrun.prepare import Operand
from tflrun.prepare.graph import Graph
from tflrun.prepare.node import Node


def compile_steps(steps: list[Step], analysis: Analysis, compiler: Compiler, fused: bool) -> list[Step]:
    """Unless `fused`, each operator is a run of its own, and so all its outputs can be seen."""
    outputs = analysis.graph.subgraph.outputs
    last_read = {index: position for position, step in enumerate(steps) for index in step.inputs}
    last_read |= dict.fromkeys(outputs, len(steps))
    # In the graph's own order, so that a run of the whole graph can be called directly.
    input_order = {index: position for position, index in enumerate(analysis.fed)}
    output_order = {index: position for position, index in enumerate(outputs)}

    def compiled(run: list[Step], end: int) -> Step:
        nodes = [step.node for step in run if step.node]
        written = {tensor.index: tensor for node in nodes for tensor in node.outputs}
        read = {
            tensor.index: tensor
            for node in nodes
            for tensor in node.inputs
            if tensor and not tensor.is_constant and not tensor.is_variable and tensor.index not in written
        }
        taken = sorted(read, key=lambda index: input_order.get(index, -1))
        needed = [index for index in written if last_read.get(index, -1) >= end or not fused]
        given = sorted(needed, key=lambda index: output_order.get(index, -1)) if fused else needed
        function = compiler.compile(
            _fused([read[index] for index in taken], nodes, [written[index] for index in given])
        )
        return Step(run[0].site, run[0].node, "native", function, True, tuple(taken), tuple(given))

    def is_compilable(step: Step) -> bool:
        # An input that an operator overwrites is a variable in all but name.
        overwrites = fused and not analysis.fed.keys().isdisjoint(step.outputs)
        return step.backend == "numpy" and step.node is not None and not overwrites and can_compile(step.node)

    result: list[Step] = []
    end = 0
    for compilable, group in groupby(steps, is_compilable):
        for run in _runs(group) if fused and compilable else ([step] for step in group):
            end += len(run)
            # NumPy reshapes for free, where a compiled run would copy twice.
            pays = compilable and not (
                fused and all(step.node and type(step.node.kernel.form) is Alias for step in run)
            )
            result += [compiled(run, end)] if pays else run
    return result


def _fused(inputs: list[Operand], nodes: list[Node], outputs: list[Operand]) -> Graph:
    graph = Graph(inputs, nodes, outputs, can_compile)
    for fusion in FUSIONS:
        graph = fusion(graph)
    return graph


def _runs(steps: Iterator[Step]) -> Iterator[list[Step]]:
    """A run makes the variables that it assigns before it starts, which a fault could not undo."""
    run: list[Step] = []
    may_have_failed = False
    for step in steps:
        if may_have_failed and step.node and type(step.node.kernel.form) is AssignVariable:
            yield run
            run, may_have_failed = [], False
        run.append(step)
        may_have_failed |= step.node is not None and may_fault(step.node)
    yield run


def compile_loop(body: Plan, condition: Plan, compiler: Compiler) -> CompiledLoop | None:
    """Both as one, if they touch no state, keep their shapes, and that changes no result."""
    parts = []
    for plan in (body, condition):
        analysis, graph = plan.analysis, plan.analysis.graph.subgraph
        # Exact functions are the same in NumPy, where `auto` leaves a small condition for a long time.
        left = [step.node and step.node.kernel.form for step in plan.steps if step.backend != "native"]
        if plan.needs_initializing or not all(isinstance(x, Alias | Compare | IntegerMap) for x in left):
            return None
        steps = Plan(analysis, None, False).steps
        nodes = [step.node for step in steps if step.node and can_compile(step.node)]
        inputs, outputs = (
            [x for x in map(analysis.tensors.get, indices) if x and x.size and is_movable(x)]
            for indices in (analysis.fed, graph.outputs)
        )
        if (len(nodes), len(inputs), len(outputs)) != (len(steps), len(graph.inputs), len(graph.outputs)):
            return None
        if any(s.site.definition.stateful or analysis.fed.keys() & s.outputs for s in steps):
            return None
        parts.append(_fused(inputs, nodes, outputs))
    if [x.shape for x in parts[0].inputs] != [x.shape for x in parts[0].outputs]:
        return None
    return compiler.compile_loop(parts[0], parts[1])

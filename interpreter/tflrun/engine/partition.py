"""Hands a graph to the compiled backend: each run of nodes that it takes becomes one node."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby

from tflparse import TflError
from tflrun.engine.budget import Budget
from tflrun.engine.costs import graph_work, peak_bytes, tensor_bytes
from tflrun.forms.control import Block, Compiled
from tflrun.forms.movement import Alias
from tflrun.native.compiler import Compiler, can_compile
from tflrun.native.lower.operands import is_movable
from tflrun.native.runtime.run import CompiledRun
from tflrun.passes import OPTIMIZING, apply
from tflrun.passes.control import inline_control
from tflrun.passes.widening import expand_widened
from tflrun.prepare import Kernel, Operand
from tflrun.prepare.graph import Graph
from tflrun.prepare.node import Node


def compile_graph(graph: Graph, compiler: Compiler, budget: Budget) -> Graph:
    """If a callee's constants are invalid or too large, only a call that reaches it may fail."""
    graph = _optimized(graph, budget)
    with suppress(TflError):
        if (whole := inline_control(graph, partial(_block, budget))) is not graph:
            return _in_runs(whole, compiler, budget)
    return _in_runs(graph, compiler, budget)


def _in_runs(graph: Graph, compiler: Compiler, budget: Budget) -> Graph:
    changes: dict[Node, Sequence[Node]] = {}
    end = 0
    for compiles, group in groupby(graph.nodes, can_compile):
        nodes = list(group)
        end += len(nodes)
        # Between its own steps NumPy reshapes for free, where a compiled run would copy twice.
        is_free = len(nodes) < len(graph.nodes) and all(isinstance(node.form, Alias) for node in nodes)
        if compiles and not is_free:
            changes |= dict.fromkeys(nodes, ())
            changes[nodes[0]] = [_compiled(_part(graph, nodes, end), compiler, budget)]
    return graph.replace(changes)


def _block(budget: Budget, callee: Graph) -> Block:
    graph = _optimized(callee, budget)
    return Block(graph, graph_work(graph))


def compile_each(graph: Graph, compiler: Compiler, budget: Budget) -> Graph:
    """For an observer: each node is compiled alone, and keeps its operands, so that all can be seen."""

    def alone(node: Node) -> Node:
        taken = {x.id: at for at, x in enumerate(node.inputs) if x and _is_passed(x)}
        inputs = [x for at, x in enumerate(node.inputs) if x and taken.get(x.id) == at]
        run = _held(
            compiler.compile(expand_widened(Graph(inputs, [node], node.outputs, can_compile))), budget
        )
        positions = sorted(taken.values())
        kernel = node.kernel._replace(
            run=lambda *arrays: run.call(tuple([arrays[at] for at in positions])),
            returns_sequence=True,
            form=Compiled(run.call),
            scratch_bytes=0,
        )
        return node.replace(kernel=kernel)

    _check_room(graph, budget)
    return graph.replace({x: [alone(x)] for x in graph.nodes if not x.is_folded and can_compile(x)})


def _optimized(graph: Graph, budget: Budget) -> Graph:
    graph = apply(OPTIMIZING, graph.changed(can_compile=can_compile))
    _check_room(graph, budget)
    return graph


def _check_room(graph: Graph, budget: Budget) -> None:
    """For the tensors and the packed weights, before any are made."""
    weights = {x.constant: x for node in graph.nodes if node.form for x in node.read if x and x.constant}
    budget.spend(bytes=max(peak_bytes(graph, in_numpy=False), sum(map(tensor_bytes, weights.values()))))


def _is_passed(x: Operand) -> bool:
    return not x.is_constant and not x.is_variable


def _part(graph: Graph, nodes: Sequence[Node], end: int) -> Graph:
    """The nodes that come just before position `end`, as a graph."""
    if len(nodes) == len(graph.nodes):
        ends = [*graph.inputs, *graph.outputs]
        if all(x.size and is_movable(x) and _is_passed(x) and not x.is_dynamic for x in ends):
            return graph
    written = {x.id: x for node in nodes for x in node.outputs if not x.is_constant}
    read = {x.id: x for node in nodes for x in node.operands if _is_passed(x) and x.id not in written}
    return Graph([*read.values()], nodes, [x for x in written.values() if graph.lifetimes[x.id][1] >= end])


def _compiled(part: Graph, compiler: Compiler, budget: Budget) -> Node:
    run = _held(compiler.compile(part), budget)
    form = Compiled(run.call, run.jumps)
    kernel = Kernel(lambda *arrays: run.call(arrays), tuple(x.shape for x in part.outputs), True, form)
    return Node(part.nodes[0].op, part.inputs, part.outputs, kernel, part.nodes)


def _held(run: CompiledRun, budget: Budget) -> CompiledRun:
    budget.hold(run, run.bytes)
    for weights in run.shared:
        budget.hold(weights, weights.size)
    return run

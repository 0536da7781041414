"""Turns the carried inputs and outputs of an entry point into reads and writes of the state.

    takes x; y = UPDATE(x, row); gives y    ->    x = READ(name); y = UPDATE(x, row); ASSIGN(name, y)

A read lends the state's own memory if all that happens to it is updates in place whose result is the new
state; the write then has nothing to copy. Other writes come last, so a call that fails makes none of them.
"""

from functools import partial

from tflparse import ir
from tflrun.forms.movement import Alias, AssignVariable, ReadVariable
from tflrun.passes.in_place import is_in_place, viewed
from tflrun.prepare import Array, Kernel, Op, Operand
from tflrun.prepare.graph import Graph
from tflrun.prepare.node import Node


def carry_state(graph: Graph) -> Graph:
    if not (carry := graph.key.carry):
        return graph
    read, written = dict(carry.reads), {x.index: x for x in graph.outputs}
    results = {name: written[index] for index, name in carry.writes}
    positions = {node: position for position, node in enumerate(graph.nodes)}
    steps: list[list[Node]] = [[node] for node in graph.nodes] + [[]]  # the last is for the end
    for x in graph.inputs:
        if (name := read.get(x.index)) is not None:
            latest, result = _latest(graph, x), results.get(name)
            is_updated = latest.id != x.id
            lends = _is_alias(graph, result, latest) if result else not is_updated
            first = min(map(positions.__getitem__, graph.consumers(x)), default=len(graph.nodes))
            steps[first].insert(0, _read(graph, name, x, lends))
            if result and lends and is_updated:
                steps[graph.lifetimes[result.id][0]].append(_write(graph, name, results.pop(name), x))
    shapes = {read[x.index]: x for x in graph.inputs if x.index in read}
    steps[-1] += [_write(graph, name, x, shapes.get(name)) for name, x in results.items()]
    inputs = [x for x in graph.inputs if x.index not in read]
    outputs = [x for x in graph.outputs if x.index not in dict(carry.writes)]
    return graph.changed(inputs=inputs, nodes=[node for step in steps for node in step], outputs=outputs)


def _latest(graph: Graph, x: Operand) -> Operand:
    """The last value that is written into the memory of `x`."""
    sharing = [x]
    for value in sharing:
        for node in graph.consumers(value):
            if is_in_place(node) and node.operands[0].id == value.id:
                sharing.append(x := node.outputs[0])
            elif (source := viewed(node)) and source.id == value.id:
                sharing += node.outputs
    return x


def _is_alias(graph: Graph, x: Operand, of: Operand) -> bool:
    while x.id != of.id and (node := graph.producer(x)) and isinstance(node.form, Alias):
        x = node.operands[0]
    return x.id == of.id


def _op(graph: Graph, name: str) -> Op:
    assert graph.runtime
    return Op(graph.runtime, graph.key, -1, ir.Operator(name))


def _read(graph: Graph, name: str, x: Operand, lends: bool) -> Node:
    op = _op(graph, "READ_VARIABLE")
    state = op.runtime.state

    def run() -> Array:
        return state.variables[name] if lends else state.variables[name].copy()

    return Node(op, [], [x], Kernel(run, (x.shape,), False, ReadVariable(name, lends)))


def _write(graph: Graph, name: str, x: Operand, before: Operand | None) -> Node:
    op = _op(graph, "ASSIGN_VARIABLE")
    shape = before.shape if before else op.runtime.state.usual_shapes[name]
    form = AssignVariable(name) if shape == x.shape and not x.is_dynamic else None
    return Node(op, [x], [], Kernel(partial(_assign, op, name), (), True, form))


def _assign(op: Op, name: str, value: Array) -> list[Array]:
    op.runtime.state.assign(name, value)
    return []

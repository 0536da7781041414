"""What graphs say of their variables, and the values that variable tensors start with."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from tflparse import InputError, Limits, ir
from tflparse.references import callees
from tflparse.values import read_constant
from tflrun.engine.calls import needed_subgraphs
from tflrun.ops.control.variables import known_key
from tflrun.prepare import Array, Operand, Shape
from tflrun.prepare.graph import Graph, all_graphs
from tflrun.prepare.node import Node
from tflrun.prepare.state import State

_ACCESSES = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


def _nodes(graphs: Sequence[Graph]) -> list[Node]:
    return [node for graph in all_graphs(graphs) for node in graph.nodes]


def _accesses(nodes: Sequence[Node]) -> Iterator[tuple[Node, str | None, Operand | None]]:
    """Each node with a resource variable's handle, its name if known, and what it reads or assigns."""
    for node in nodes:
        if node.op.name in _ACCESSES and (tensors := [*node.operands, *node.outputs]):
            yield node, known_key(tensors[0]), tensors[1] if tensors[1:] else None


def _assigned(nodes: Sequence[Node]) -> list[tuple[str | None, Shape | None]]:
    assignments = ((key, value) for node, key, value in _accesses(nodes) if value and not node.outputs)
    return [(key, None if value.is_dynamic else value.shape) for key, value in assignments]


def learn(state: State, graphs: Sequence[Graph]) -> bool:
    """At load, note the resource variables' types and shapes. Says whether to prepare the graphs again.

    A shape that awaits the run may only be waiting for another variable's, so it counts last.
    """
    nodes, usual = _nodes(graphs), state.usual_shapes
    for _, key, value in _accesses(nodes):
        if key is not None:
            state.types[key] = value.type if value else state.types.get(key)
    news: dict[Hashable, Shape | None] = {
        key: shape for key, shape in _assigned(nodes) if None not in (key, shape) and key not in usual
    }
    if not news:
        settled = _nodes([graph for graph in graphs if _is_settled(graph)])
        news = {key: None for key, shape in _assigned(settled) if usual.get(key) not in (None, shape)}
    usual.update(news)
    return bool(news)


def _is_settled(graph: Graph) -> bool:
    """Whether what it leaves open is the data's doing, not that of unknown inputs or an invalid operator."""
    is_valid = all(node.is_prepared or node.is_late for node in _nodes([graph]))
    return is_valid and not any(x.is_dynamic for x in graph.inputs)


def at_risk(model: ir.Model, state: State, graph: Graph) -> set[Hashable]:
    """The variables whose usual shapes the graph counts on, though running it might change them."""
    usual = {
        key: x for key, x in state.usual_shapes.items() if x is not None and key not in graph.key.unsteady
    }
    if not usual:
        return set()
    nodes = _nodes([graph])
    # What these call is prepared only in the run, or again for other shapes.
    unforeseen = (node for node in nodes if node.is_late or any(x.is_dynamic for x in node.outputs))
    called = needed_subgraphs(model, (x for node in unforeseen for x in callees(node.op.operator)))
    if any(operator.name == "ASSIGN_VARIABLE" for x in called for operator in model.subgraphs[x].operators):
        return set(usual)
    found: set[Hashable] = set()
    for key, shape in set(_assigned(nodes)):
        found.update(x for x in (usual if key is None else [key]) if usual.get(x, shape) != shape)
    return found


def check_shapes(state: State, graph: Graph) -> None:
    """A variable tensor that is an input may be fed in another shape, and must then be fed each time."""
    fed = dict(graph.key.shapes)
    for x in (x for x in graph.tensors.values() if x and x.is_variable and x.index not in fed):
        if (shape := state.variables[graph.key.subgraph, x.index].shape) != x.tensor.shape:
            raise InputError(
                f"variable {x} was given shape {list(shape)}, unlike its declared one: "
                "give it again, or reset the model"
            )


def initial_value(model: ir.Model, x: Operand, limits: Limits) -> Array:
    """Of a variable tensor: its data if it has any, else a real zero."""
    if model.data(x.tensor):
        return read_constant(model, x.tensor, limits)
    value = np.full(x.shape, b"" if x.dtype == object else 0, x.dtype)
    # As LiteRT's ResetVariableTensor, only int8 starts from its zero point.
    if x.type == "INT8" and x.quantization:
        value[...] = x.quantization.zero_point[:1].astype(np.int8)[0]
    return value

"""What graphs say of their variables, and the values that variable tensors start with."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from tflparse import InputError, Limits, ir
from tflparse.values import read_constant
from tflrun.forms.movement import AssignVariable, ReadVariable
from tflrun.ops.control.variables import known_key
from tflrun.prepare import Array, Operand, Shape
from tflrun.prepare.graph import Graph, all_graphs
from tflrun.prepare.node import Node
from tflrun.prepare.state import State

_ACCESSES = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


def _accesses(graphs: Sequence[Graph]) -> Iterator[tuple[Node, str, Operand | None]]:
    """Each node that names a resource variable, with the name, and the value that it reads or assigns."""
    for node in (node for graph in all_graphs(graphs) for node in graph.nodes if node.op.name in _ACCESSES):
        tensors = [*node.operands, *node.outputs]
        if tensors and (key := known_key(tensors[0])) is not None:
            yield node, key, tensors[1] if tensors[1:] else None


def _assigned(graphs: Sequence[Graph]) -> list[tuple[str, Shape | None]]:
    return [
        (key, None if value.is_dynamic else value.shape)
        for node, key, value in _accesses(graphs)
        if value and not node.outputs
    ]


def learn(state: State, graphs: Sequence[Graph]) -> bool:
    """At load, note the resource variables' types and shapes. Says whether to prepare the graphs again.

    A shape that awaits the run may only be waiting for another variable's, so it counts last.
    """
    for _, key, value in _accesses(graphs):
        state.types[key] = value.type if value else state.types.get(key)
    usual, assigned = state.usual_shapes, _assigned(graphs)
    news: dict[Hashable, Shape | None] = {key: x for key, x in assigned if x is not None and key not in usual}
    if not news:
        settled = [graph for graph in graphs if not any(x.is_dynamic for x in graph.inputs)]
        news = {key: None for key, x in _assigned(settled) if usual.get(key) not in (None, x)}
    usual.update(news)
    return bool(news)


def keeps_shapes(state: State, graph: Graph) -> bool:
    """Whether the graph assigns its variables only in their usual shapes."""
    usual = state.usual_shapes
    return not usual or all(usual.get(key) in (None, shape) for key, shape in _assigned([graph]))


def trusted_shapes(state: State, graph: Graph) -> dict[Hashable, Shape]:
    """The variables that must have these shapes for the graph to run."""
    return {
        key: value.shape
        for node, key, value in (_accesses([graph]) if state.usual_shapes else ())
        if value and not value.is_dynamic and isinstance(node.form, ReadVariable | AssignVariable)
    }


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

"""The prepared graph: what passes rewrite, and what both backends run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from tflparse.lazy import cached_property
from tflrun.prepare.kernel import GraphKey
from tflrun.prepare.liveness import Lifetime, lifetimes
from tflrun.prepare.node import Node
from tflrun.prepare.op import Services
from tflrun.prepare.operand import Operand

_UNKEYED = GraphKey(0, ())  # for a part of a graph


class Graph:
    """Nodes in the order that they run. It is never changed: `replace` gives another.

    An operand's `id` names its value, which is written once, unless it is a variable.
    """

    def __init__(
        self,
        inputs: Sequence[Operand],
        nodes: Sequence[Node],
        outputs: Sequence[Operand],
        can_compile: Callable[[Node], bool] = lambda _: False,
        key: GraphKey = _UNKEYED,
        runtime: Services | None = None,
    ) -> None:
        self.inputs = inputs
        self.nodes = nodes
        self.outputs = outputs
        self.can_compile = can_compile  # whether the backend that will run the graph takes a node
        self.key = key
        self.runtime = runtime  # that it was prepared by, as a weak proxy

    @cached_property
    def _producers(self) -> dict[int, Node]:
        return {x.id: node for node in self.nodes for x in node.outputs}

    @cached_property
    def _consumers(self) -> dict[int, list[Node]]:
        consumers: dict[int, list[Node]] = {}
        for node in self.nodes:
            for value in {x.id for x in node.inputs if x}:
                consumers.setdefault(value, []).append(node)
        return consumers

    @cached_property
    def lifetimes(self) -> dict[int, Lifetime]:
        """By operand id, as positions among the nodes."""
        steps = ([x.id for x in (*node.inputs, *node.outputs) if x] for node in self.nodes)
        return lifetimes([x.id for x in self.inputs], steps, [x.id for x in self.outputs])

    @cached_property
    def tensors(self) -> dict[int, Operand | None]:
        """By the file's index, before any inlining. None where the shape awaits the run, or is not one."""
        found: dict[int, Operand | None] = {}
        touched = (x for node in self.nodes for x in (*node.inputs, *node.outputs) if x)
        for x in (*self.inputs, *touched, *self.outputs):
            first = found.setdefault(x.index, None if x.is_dynamic else x)
            if first and first.id != x.id and (x.is_dynamic or x.shape != first.shape):
                found[x.index] = None  # an input that is overwritten
        return found

    @cached_property
    def depth(self) -> int:
        """How deep its calls nest."""
        return max((1 + callee.depth for node in self.nodes for callee in callees(node)), default=0)

    def producer(self, x: Operand) -> Node | None:
        return self._producers.get(x.id)

    def consumers(self, x: Operand) -> list[Node]:
        return self._consumers.get(x.id, [])

    def is_output(self, x: Operand) -> bool:
        return self.lifetimes[x.id][1] == len(self.nodes)

    def sole_consumer(self, x: Operand) -> Node | None:
        """The one node that needs this value, if nothing else does, in the graph or after it."""
        consumers = self.consumers(x)
        return consumers[0] if len(consumers) == 1 and not self.is_output(x) else None

    def replace(self, changes: Mapping[Node, Sequence[Node]]) -> Graph:
        """The graph with other nodes, or none, in the place of each of these."""
        if not changes:
            return self
        nodes = [new for node in self.nodes for new in changes.get(node, (node,))]
        return self.changed(nodes=nodes)

    def changed(self, **parts: Any) -> Graph:
        names = "inputs", "nodes", "outputs", "can_compile", "key", "runtime"
        return Graph(**{name: getattr(self, name) for name in names} | parts)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(f"%{x.id}" for x in side) for side in (self.inputs, self.outputs))
        return "\n".join([f"takes {inputs}", *map(repr, self.nodes), f"gives {outputs}"])


def callees(node: Node) -> Sequence[Graph]:
    return cast("Sequence[Graph]", node.kernel.callees)


def all_graphs(graphs: Sequence[Graph]) -> list[Graph]:
    """These, and those that they call at any depth, each once."""
    found = list(dict.fromkeys(graphs))
    seen = set(found)
    for graph in found:
        called = dict.fromkeys(x for node in graph.nodes for x in callees(node) if x not in seen)
        seen.update(called)
        found += called
    return found

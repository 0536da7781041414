"""A subgraph as nodes that pass values, whatever its tensors' indices. It need not be valid.

An operand comes from the last operator before it that wrote the tensor, so a change of order that
matters is a change of wiring. Constants are no nodes: they are part of the operators that read them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tflparse import ir
from tflparse.lazy import cached_property
from tflparse.names import shortened
from tflrun.tools.diffing.changes import Place
from tflrun.tools.diffing.contents import Contents
from tflrun.tools.diffing.facts import companions

OPERATOR, INPUT, OUTPUT = "operator", "input", "output"
STATE, KEPT = "state", "kept"  # a tensor's value before anything writes it, and what it leaves the next call


class Value(NamedTuple):
    node: "Node"
    port: int


class Node:
    """The last seven attributes say what it is like, as hashes. They only guide the alignment."""

    __slots__ = (
        *("role", "index", "inputs", "outputs", "sources", "readers"),
        *("label", "outline", "own", "names", "above", "below", "around"),
    )
    label: str  # its operator's, or its role
    outline: int  # with its outputs' shapes
    own: int  # with its options, constants, and all of its outputs
    names: int  # of its outputs
    above: int  # `own` of it and all that it depends on
    below: int  # `own` of it and all that depends on it
    around: int  # what is above and below it, without itself

    def __init__(self, role: str, index: int, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        self.role, self.inputs, self.outputs = role, inputs, outputs
        self.index = index  # among the operators, inputs or outputs; or of the tensor
        self.sources: list[Value | None] = []  # None for a constant, or no tensor
        self.readers: list[tuple[int, Node, int]] = []  # the output's position, the reader, and its input's


class Flow:
    def __init__(self, contents: Contents, number: int) -> None:
        self.contents, self.number = contents, number
        self.graph: ir.Subgraph = contents.model.subgraphs[number]
        self.tensors = contents.tensors[number]
        self.nodes: list[Node] = []  # each after its sources
        self._connect()
        for node in self.nodes:
            self._describe(node)
        for node in reversed(self.nodes):
            readers = sorted((port, each.below, position) for port, each, position in node.readers)
            node.below = hash((node.own, *readers))
            node.around = hash((node.role, *_feeding(node), *readers))

    @cached_property
    def identities(self) -> list[tuple[int, str]]:
        return [(self.key(at), self.name(at)) for at in range(len(self.tensors))]

    @cached_property
    def unused(self) -> set[int]:
        graph = self.graph
        used = {*graph.inputs, *graph.outputs}
        used.update(at for x in graph.operators for at in (*x.inputs, *x.outputs, *x.intermediates))
        used.update(at for tensor in graph.tensors for at in companions(tensor).values())
        return set(range(len(graph.tensors))) - used

    def has(self, tensor: int) -> bool:
        return 0 <= tensor < len(self.tensors)

    def key(self, tensor: int) -> int:
        return self.tensors[tensor].key if self.has(tensor) else -1

    def name(self, tensor: int) -> str:
        return self.graph.tensors[tensor].name if self.has(tensor) else ""

    def name_of(self, node: Node) -> str:
        return node.label if node.role == OPERATOR else self.name((node.inputs or node.outputs)[0])

    def numbered(self, index: int) -> str:
        return f"{self.number}:{index}" if self.number else str(index)

    def tensor_title(self, tensor: int, width: int = 48) -> str:
        if not self.has(tensor):
            return "none" if tensor == -1 else f"the missing tensor {tensor}"
        name = self.name(tensor)
        return f"#{self.numbered(tensor)}" + f" {shortened(name, width)!r}" * bool(name)

    def place(self, node: Node) -> Place:
        if node.role == OPERATOR:
            return Place(self.number, node.index)
        return Place(self.number, tensor=(node.inputs or node.outputs)[0])

    def _is_fixed(self, index: int) -> bool:
        tensor = self.graph.tensors[index]
        has_values = self.tensors[index].digest or "external_buffer" in tensor.extra or 0 in tensor.shape
        return bool(has_values) and not tensor.is_variable

    def _connect(self) -> None:
        graph = self.graph
        written = {at for operator in graph.operators for at in operator.outputs}
        latest: dict[int, Value] = {}

        def source(tensor: int) -> Value | None:
            if (
                tensor not in latest
                and self.has(tensor)
                and (tensor in written or not self._is_fixed(tensor))
            ):
                add(Node(STATE, tensor, (), (tensor,)))
            return latest.get(tensor)

        def add(node: Node, *sources: Value) -> None:
            node.sources = [*sources, *map(source, node.inputs[len(sources) :])]
            for position, value in enumerate(node.sources):
                if value:
                    value.node.readers.append((value.port, node, position))
            latest.update((at, Value(node, port)) for port, at in enumerate(node.outputs) if self.has(at))
            self.nodes.append(node)

        for position, tensor in enumerate(graph.inputs):
            add(Node(INPUT, position, (), (tensor,)))
        for index, operator in enumerate(graph.operators):
            add(Node(OPERATOR, index, operator.inputs, operator.outputs))
        for position, tensor in enumerate(graph.outputs):
            add(Node(OUTPUT, position, (tensor,), ()))
        for state in [node for node in self.nodes if node.role == STATE]:
            add(Node(KEPT, state.index, (state.index, state.index), ()), Value(state, 0))

    def _describe(self, node: Node) -> None:
        node.label = node.role
        settings: tuple[int, ...] = ()
        if node.role == OPERATOR:
            operator = self.graph.operators[node.index]
            node.label = operator.label
            settings = self.contents.operators[self.number][node.index].key, len(node.inputs)
            settings += (*self.contents.callee_keys(operator), *map(self.key, operator.intermediates))
        operands = zip(node.inputs, node.sources, strict=True)
        constants = (-3 if value else self.key(tensor) for tensor, value in operands)
        shown = node.outputs or node.inputs[:1]
        shapes = (self.tensors[at].facts.get("shape") for at in shown if self.has(at))
        node.outline = hash((node.label, *shapes))
        node.own = hash((node.label, *settings, *constants, *map(self.key, node.outputs)))
        node.names = hash(tuple(map(self.name, shown)))
        node.above = hash((node.own, *_feeding(node)))


def _feeding(node: Node) -> list[tuple[int, int] | None]:
    return [value and (value.node.above, value.port) for value in node.sources]

"""Which operands of paired nodes come from the same place, past operators that only one side has."""

from collections import defaultdict
from collections.abc import Hashable
from itertools import islice

from tflrun.tools.diffing.alignment import Alignment
from tflrun.tools.diffing.flow import INPUT, OUTPUT, STATE, Flow, Node, Value

Origins = list[Value | int]  # values of the second flow's paired nodes, or the keys of constants
_MOST_ORIGINS = 8  # of one node; a wiring that goes past these is reported


class Routes:
    def __init__(self, first: Flow, second: Flow, alignment: Alignment) -> None:
        self._first, self._second, self._partners = first, second, alignment.partners
        self.ports = {one: self._paired_ports(one, other) for one, other in alignment.pairs}
        self.kept: set[tuple[Node, int]] = set()  # the first flow's operands that have kept their origin
        self.stand_ins: dict[Node, int] = {}  # for a removed node of several origins, what its readers take
        self._origins: dict[Node, Origins] = {}
        # What unpaired nodes give, by origin and name.
        self._heirs: set[tuple[Flow, Value | int, str]] = set()
        for flow in first, second:
            for node in flow.nodes:
                if node not in self._partners:
                    self._origins[node] = origins = self._gathered(flow, node)
                    self._heirs.update((flow, x, flow.name(at)) for x in origins for at in node.outputs)
        for one, other in alignment.pairs:
            for position in range(min(len(one.inputs), len(other.inputs))):
                self._follow(one, other, position)

    def passes_name_on(self, one: Node, port: int) -> bool:
        """Whether the name of this result on one side is, on the other, that of an unpaired node after it."""
        value = Value(self._partners[one], self.ports[one][port])
        first, second = self._first.name(one.outputs[port]), self._second.name(value.node.outputs[value.port])
        return (self._second, value, first) in self._heirs or (self._first, value, second) in self._heirs

    def is_held(self, one: Node, other: Node, position: int) -> bool:
        """Whether this operand is a constant: on both sides, or on one since its tensor was edited."""
        sources = [x.node for x in (one.sources[position], other.sources[position]) if x]
        if len(sources) != 1:
            return not sources
        is_edited = self._first.key(one.inputs[position]) != self._second.key(other.inputs[position])
        return is_edited and sources[0].role == STATE and sources[0] not in self._partners

    def moves_end(self, one: Node, other: Node) -> Node | None:
        """The unpaired operator that stands between this input or output and the tensor that it was."""
        if one.role == OUTPUT and (one, 0) in self.kept:
            writers = (value.node for value in (*other.sources, *one.sources) if value)
            return next((node for node in writers if node not in self._partners), None)
        if one.role == INPUT and self._first.has(one.outputs[0]) and self._second.has(other.outputs[0]):
            keys = self._first.key(one.outputs[0]), self._second.key(other.outputs[0])
            for flow, node, key in (self._second, other, keys[0]), (self._first, one, keys[1]):
                for _, reader, _ in node.readers:
                    if reader not in self._partners and key in map(flow.key, reader.outputs[:_MOST_ORIGINS]):
                        return reader
        return None

    def _paired_ports(self, one: Node, other: Node) -> dict[int, int]:
        """Outputs go by position, unless they have changed places along with their names and readers."""
        straight = {port: port for port in range(min(len(one.outputs), len(other.outputs)))}
        if len(straight) < 2:
            return straight

        def ports(flow: Flow, node: Node) -> dict[Hashable, int]:
            readers = defaultdict(set)
            for port, reader, position in node.readers:
                if reader in self._partners:
                    readers[port].add((self._partners[reader] if node is one else reader, position))
            return {(flow.name(node.outputs[port]), frozenset(x)): port for port, x in readers.items()}

        first, second = ports(self._first, one), ports(self._second, other)
        found = straight | {port: second[key] for key, port in first.items() if key in second}
        return found if set(found.values()) == found.keys() == straight.keys() else straight

    def _origins_of(self, flow: Flow, node: Node, position: int) -> Origins:
        tensor, value = node.inputs[position], node.sources[position]
        if value is None:
            return [flow.key(tensor)] * flow.has(tensor)
        if value.node not in self._partners:
            return self._origins[value.node]
        if flow is self._first:
            return [Value(self._partners[value.node], self.ports[value.node].get(value.port, -1))]
        return [value]

    def _gathered(self, flow: Flow, node: Node) -> Origins:
        """Constants count only for a node that is made of nothing else."""
        found = [each for at in range(len(node.inputs)) for each in self._origins_of(flow, node, at)]
        computed = [each for each in found if isinstance(each, Value)]
        return list(islice(dict.fromkeys(computed or found), _MOST_ORIGINS))

    def _follow(self, one: Node, other: Node, position: int) -> None:
        first, second = self._first, self._second
        origins = self._origins_of(first, one, position)
        if set(origins).isdisjoint(self._origins_of(second, other, position)):
            return
        self.kept.add((one, position))
        sources = one.sources[position], other.sources[position]
        removed, added = (x.node if x and x.node not in self._partners else None for x in sources)
        if removed and not added and len(origins) > 1:
            self.stand_ins[removed] = other.inputs[position]

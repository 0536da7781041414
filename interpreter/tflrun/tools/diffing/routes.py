"""Which operands of paired nodes come from the same place, past operators that only one side has."""

from collections import defaultdict
from collections.abc import Hashable
from itertools import islice

from tflrun.tools.diffing.alignment import Alignment
from tflrun.tools.diffing.flow import Flow, Node, Value

Origins = list[Value | int]  # values of the second flow's paired nodes, or the keys of constants
_MOST_ORIGINS = 8  # of one node; a wiring that goes past these is reported


class Routes:
    def __init__(self, first: Flow, second: Flow, alignment: Alignment) -> None:
        self._first, self._second, self._partners = first, second, alignment.partners
        self.ports = {one: self._paired_ports(one, other) for one, other in alignment.pairs}
        self.kept: set[tuple[Node, int]] = set()  # the first flow's operands that have kept their origin
        self.diverted: set[tuple[Node, int]] = set()  # those that pass an unpaired node on either side
        self.stand_ins: dict[Node, int] = {}  # for a removed node of several origins, what its readers take
        self._origins: dict[Node, Origins] = {}
        self._heirs: set[tuple[Flow, Value | int, str]] = (
            set()
        )  # what unpaired nodes give, by origin and name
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
        if removed or added:
            self.diverted.add((one, position))
            if removed and not added and len(origins) > 1:
                self.stand_ins[removed] = other.inputs[position]

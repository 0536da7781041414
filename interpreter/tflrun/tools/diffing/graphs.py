"""The changes between two subgraphs."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

from tflrun.tools.diffing.alignment import Alignment, alignments, surplus
from tflrun.tools.diffing.changes import Change, Place, Subject, listed, moved, pair_text
from tflrun.tools.diffing.facts import calls
from tflrun.tools.diffing.flow import INPUT, KEPT, OPERATOR, OUTPUT, STATE, Flow, Node
from tflrun.tools.diffing.order import reversals
from tflrun.tools.diffing.routes import Routes
from tflrun.tools.diffing.sides import Sides
from tflrun.tools.diffing.tensors import TensorDiff
from tflrun.tools.inspection.wording import shape_text


class Call(NamedTuple):
    """Where each model refers to a subgraph."""

    caller: Subject
    kind: str  # of the change, if these are different subgraphs
    field: str
    first: int | None
    second: int | None


class _Slot(NamedTuple):
    """One place among the tensors of paired nodes, with the tensor that each has there."""

    noun: str  # "input", "output" or "intermediate"
    position: int
    first: int | None
    second: int | None


def diff_graphs(sides: Sides, first: int, second: int) -> "GraphDiff":
    """By the alignment that leaves fewest changes, and then fewest new names."""
    flows = Flow(sides.first, first), Flow(sides.second, second)
    counts = surplus(*flows)
    fewest = max(1, (+counts).total(), (-counts).total())  # lines that any alignment needs, if it needs one
    tried = []
    for alignment in alignments(*flows):
        tried.append(found := GraphDiff(sides, *flows, alignment))
        if found.cost[0] == 0 or found.cost == (fewest, 0):
            break
    return min(tried, key=lambda each: each.cost)


class GraphDiff:
    def __init__(self, sides: Sides, first: Flow, second: Flow, alignment: Alignment) -> None:
        self.first, self.second, self.pairs = first, second, alignment.pairs
        self._partners = alignment.partners
        self._routes = Routes(first, second, alignment)
        self._tensors = TensorDiff(sides, first, second)
        self.calls: list[Call] = []
        self._effects: dict[Node, list[Change]] = defaultdict(list)  # of a lone operator, on the interface
        self.changes = [*self._of_nodes(), *self._of_order(sides.stateful), *self._tensors.of_unused()]
        renames = sum(change.kind == "name" for change in self.changes)
        # An operator that stands for several is told better as added, and they as removed.
        fusions = sum(
            one.label != other.label and not alignment.encloses(one, other) for one, other in self.pairs
        )
        self.cost = len(self.changes) - renames + fusions, renames
        outputs = {(one.inputs[0], other.inputs[0]) for one, other in self.pairs if one.role == OUTPUT}
        self.tensors = self._tensors.compared | outputs  # the pairs that stand for each other
        self.operators = [(one.index, other.index) for one, other in self.pairs if one.role == OPERATOR]
        self.is_reordered = _is_reordered(self.operators)

    def is_same_tensor(self, one: int, other: int) -> bool:
        """Tensors that nothing uses are known only by what they hold."""
        if (one, other) in self.tensors:
            return True
        is_unused = not self.first.has(one) or (one in self.first.unused and other in self.second.unused)
        is_alike = self._tensors.are_comparable(one, other) and self.first.key(one) == self.second.key(other)
        return is_unused and is_alike

    @property
    def subject(self) -> Subject:
        numbers = self.first.number, self.second.number
        return Subject(f"subgraph {moved(*numbers)}", self.first.graph.name, *map(Place, numbers))

    def _subject(self, one: Node, other: Node) -> Subject:
        if one.role in (STATE, KEPT):
            return self._tensors.subject(one.index, other.index)
        title = f"{one.role} {moved(self.first.numbered(one.index), self.second.numbered(other.index))}"
        title += f" {one.label}" * (one.role == OPERATOR)
        return Subject(title, self.first.name_of(one), self.first.place(one), self.second.place(other))

    def _of_nodes(self) -> Iterator[Change]:
        """In the first model's order. What was added follows the pair that it follows in the second."""
        paired = {pair[0]: [*self._of_settings(*pair), *self._of_tensors(*pair)] for pair in self.pairs}
        added: dict[Node | None, list[Node]] = defaultdict(list)
        previous = None
        for node in self.second.nodes:
            if node in self._partners:
                previous = self._partners[node]
            else:
                added[previous].append(node)
        for one in None, *self.first.nodes:
            if one in paired:
                yield from paired[one]
            elif one:
                yield from self._lone(self.first, one)
            for node in added.get(one, ()):
                yield from self._lone(self.second, node)

    def _lone(self, flow: Flow, node: Node) -> Iterator[Change]:
        """The line says how the node is wired, so its neighbours need none."""
        if node.role in (STATE, KEPT):
            return
        title = f"{node.role} {flow.numbered(node.index)}" + f" {node.label}" * (node.role == OPERATOR)
        subject, is_added = Subject(title, flow.name_of(node), flow.place(node)), flow is self.second
        if node.role != OPERATOR:
            (tensor,) = node.inputs or node.outputs
            yield subject.lone("interface", is_added, _typed(flow, tensor), **{node.role: node.index})
            return
        readers = [f"{x.role} {flow.numbered(x.index)}" for _, x, _ in node.readers if x.role != KEPT]
        text = listed([*map(flow.tensor_title, node.inputs)]) or "nothing"
        text += f" -> {listed([_typed(flow, at) for at in node.outputs]) or 'nothing'}"
        text += f", read by {listed(list(dict.fromkeys(readers)))}" * bool(readers)
        if node in self._routes.stand_ins:
            text += f"; B has {self.second.tensor_title(self._routes.stand_ins[node])} in its place"
        details: dict[str, Any] = {"inputs": tuple(node.inputs), "outputs": tuple(node.outputs)}
        if effects := self._effects.get(node):
            text += "".join(f"; so {effect.text}" for effect in effects)
            details["interface"] = effects
        yield subject.lone("operator", is_added, text, **details)

    def _of_settings(self, one: Node, other: Node) -> Iterator[Change]:
        if one.role != OPERATOR:
            return
        sides = (self.first, one), (self.second, other)
        first, second = (flow.contents.operators[flow.number][node.index] for flow, node in sides)
        if one.label != other.label:  # of which its options and version are part
            change = next(self._subject(one, other).changes(first.facts, second.facts, "operator"))
            yield self._subject(one, other).change("operator", change.details, f"replaced by {other.label}")
        elif first.key != second.key:
            yield from self._subject(one, other).changes(first.facts, second.facts)
        called = [calls(flow.graph.operators[node.index]) for flow, node in sides]
        for option in called[0] | called[1]:
            for callees in zip_longest(*(each.get(option, ()) for each in called)):
                self.calls.append(Call(self._subject(one, other), "options", option, *callees))

    def _of_tensors(self, one: Node, other: Node) -> Iterator[Change]:
        tensors, routes, rewired = self._tensors, self._routes, []
        cause = routes.moves_end(one, other)
        if cause:
            (old,), (new,) = one.inputs or one.outputs, other.inputs or other.outputs
            facts = self.first.tensors[old].facts, self.second.tensors[new].facts
            self._effects[cause] += self._subject(one, other).changes(*facts, "interface")
        for slot in self._slots(one, other):
            noun, position, a, b = slot
            if a is None or b is None:
                rewired.append(slot)
            elif noun == "input" and not routes.is_held(one, other, position):
                if (one, position) not in routes.kept:
                    rewired.append(slot)
            else:
                if noun == "output" and (port := routes.ports[one][position]) != position:
                    rewired.append(slot)
                    b = other.outputs[port]
                if not tensors.are_comparable(a, b) or (noun == "input" and tensors.is_exchange(a, b)):
                    rewired.append(slot)
                    continue
                covered = ["type", "shape", "quantization", "other"] if cause else []  # by its line
                covered += ["name"] * (noun == "output" and routes.passes_name_on(one, position))
                yield from (change for change in tensors.changes(a, b) if change.kind not in covered)
        if rewired:
            yield self._rewiring(one, other, rewired)

    def _slots(self, one: Node, other: Node) -> Iterator[_Slot]:
        lists = {"input": (one.inputs, other.inputs), "output": (one.outputs, other.outputs)}
        if one.role == OPERATOR:
            first, second = self.first.graph.operators[one.index], self.second.graph.operators[other.index]
            lists["intermediate"] = first.intermediates, second.intermediates
        for noun, both in lists.items():
            yield from (_Slot(noun, position, *pair) for position, pair in enumerate(zip_longest(*both)))

    def _rewiring(self, one: Node, other: Node, slots: list[_Slot]) -> Change:
        def title(flow: Flow, node: Node, slot: _Slot, tensor: int | None) -> str:
            if tensor is None:
                return "absent"
            value = node.sources[slot.position] if slot.noun == "input" else None
            if not value or value.node.role != STATE:
                return flow.tensor_title(tensor)
            remark = "a variable" if flow.graph.tensors[tensor].is_variable else "not yet written"
            return f"{flow.tensor_title(tensor)} ({remark})"

        details, texts = {}, []
        for slot in slots:
            field = f"{slot.noun} {slot.position}" if one.role == OPERATOR else "tensor"
            details[field] = slot.first, slot.second
            before, after = (
                title(self.first, one, slot, slot.first),
                title(self.second, other, slot, slot.second),
            )
            texts.append(f"{field} {before} -> {after}")
        kind = "interface" if one.role in (INPUT, OUTPUT) else "wiring"
        return self._subject(one, other).change(kind, details, listed(texts))

    def _of_order(self, stateful: set[int]) -> Iterator[Change]:
        for role in INPUT, OUTPUT:
            places = [(one.index, other.index) for one, other in self.pairs if one.role == role]
            if _is_reordered(places):
                moves = [place for place in places if place[0] != place[1]]
                text = f"its {role}s change places: {listed([pair_text(*move) for move in moves])}"
                yield self.subject.change("interface", {f"{role}s": tuple(zip(*moves, strict=True))}, text)
        for earlier, later in reversals(self.first, self.pairs, stateful):
            text = f"now runs after {self._subject(*later).title}, with which it shares state"
            yield self._subject(*earlier).change("order", {"after": (later[0].index, later[1].index)}, text)


def _is_reordered(places: list[tuple[int, int]]) -> bool:
    return any(before[1] > after[1] for before, after in pairwise(places))


def _typed(flow: Flow, tensor: int) -> str:
    if not flow.has(tensor):
        return flow.tensor_title(tensor)
    facts = flow.tensors[tensor].facts
    return f"{flow.tensor_title(tensor)} {facts['type'].lower()} {shape_text(facts.get('shape'))}"

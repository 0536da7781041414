"""Pairs the subgraphs of two models, by following signatures and calls, and compares each pair."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from tflparse import ir
from tflparse.references import reachable
from tflrun.tools.diffing.changes import Change, Place, Subject, listed, pair_text
from tflrun.tools.diffing.contents import Contents
from tflrun.tools.diffing.facts import callees, flattened
from tflrun.tools.diffing.graphs import Call, GraphDiff, diff_graphs
from tflrun.tools.diffing.matching import is_redirected, paired_by
from tflrun.tools.diffing.sides import Sides

_MOST_REPEATS = 4  # all pairs together hold at most so many times the models' parts


def _size(graph: ir.Subgraph) -> int:
    edges = sum(1 + len(operator.inputs) + len(operator.outputs) for operator in graph.operators)
    return 1 + edges + len(graph.tensors) + len(graph.inputs) + len(graph.outputs)


class SubgraphDiff:
    """A subgraph without state may be in several pairs: it makes no difference whether callers share it."""

    def __init__(self, sides: Sides) -> None:
        self._sides, self._models = sides, (sides.first.model, sides.second.model)
        self._sizes = [list(map(_size, model.subgraphs)) for model in self._models]
        self._allowance = _MOST_REPEATS * sum(map(sum, self._sizes))
        self._paired: tuple[set[int], set[int]] = set(), set()
        self.graphs: dict[tuple[int, int], GraphDiff] = {}
        self.changes: list[Change] = []
        signatures = [list(model.signatures) for model in self._models]
        namesakes = paired_by(signatures, lambda signature: signature.key)
        self._follow(Call(_subject(x), "signature", "subgraph", x.subgraph, y.subgraph) for x, y in namesakes)
        self._pair_main()
        self._pair_the_rest()
        partners = dict(self.graphs.keys())
        renamed = paired_by(signatures, lambda x: partners.get(x.subgraph), lambda y: y.subgraph)
        for pair in *namesakes, *renamed:
            self.changes += self._signature_changes(*pair)
        for is_added, lacking in enumerate(signatures):
            self.changes += (_subject(each).lone("signature", bool(is_added)) for each in lacking)

    def _follow(self, calls: Iterable[Call]) -> None:
        pending = deque(calls)
        while pending:
            caller, kind, field, first, second = pending.popleft()
            if (first, second) in self.graphs:
                continue
            exists = [
                at is not None and 0 <= at < len(x)
                for at, x in zip((first, second), self._sizes, strict=True)
            ]
            if first is not None and second is not None and all(exists) and self._may_pair(first, second):
                pending += self._compare(first, second)
            elif any(exists) or first != second:
                text = f"{field} {pair_text(first, second)}" + ", which is another one" * (first == second)
                self.changes.append(caller.change(kind, {field: (first, second)}, text))

    def _may_pair(self, first: int, second: int) -> bool:
        sides = self._sides
        if sides.is_exchange(sides.first.subgraphs[first], sides.second.subgraphs[second]):
            return False
        if is_redirected(sides.first.identities, sides.second.identities, first, second):
            return False
        if first not in self._paired[0] and second not in self._paired[1]:
            return True
        smaller, larger = sorted((self._sizes[0][first], self._sizes[1][second]))
        may_be_a_copy = larger <= 2 * smaller and first not in sides.stateful
        return may_be_a_copy and self._allowance > 0

    def _compare(self, first: int, second: int) -> list[Call]:
        self._paired[0].add(first)
        self._paired[1].add(second)
        self._allowance -= self._sizes[0][first] + self._sizes[1][second]
        found = self.graphs[first, second] = diff_graphs(self._sides, first, second)
        self.changes += found.subject.changes(flattened(found.first.graph), flattened(found.second.graph))
        self.changes += found.changes
        return found.calls

    def _pair_main(self) -> None:
        if (0, 0) in self.graphs or not all(self._sizes):
            return
        if any(0 in paired for paired in self._paired) or not self._may_pair(0, 0):
            subject = Subject("model", "", Place(0), Place(0))
            self.changes.append(subject.change("subgraph", {}, "another subgraph is the main one, number 0"))
        else:
            self._follow(self._compare(0, 0))

    def _pair_the_rest(self) -> None:
        """Those that nothing calls come first, and bring their callees with them."""
        both = self._sides.first, self._sides.second
        called = [{at for number in range(len(x.subgraphs)) for at in _called_by(x, number)} for x in both]
        for is_called in False, True:
            for by_content, by_name in (True, True), (True, False), (False, True):
                left = [
                    [at for at in self._left(side) if (at in called[side]) <= is_called] for side in (0, 1)
                ]
                keys = [_subgraph_key(contents, by_content, by_name) for contents in both]
                for first, second in paired_by(left, *keys):
                    if first not in self._paired[0] and second not in self._paired[1]:
                        self._follow(self._compare(first, second))
        for side, contents in enumerate(both):
            self.changes += self._lone_subgraphs(side, contents, called[side])

    def _left(self, side: int) -> list[int]:
        return [at for at in range(len(self._sizes[side])) if at not in self._paired[side]]

    def _lone_subgraphs(self, side: int, contents: Contents, called: set[int]) -> Iterator[Change]:
        """One that is called goes with its caller's line."""
        left = self._left(side)
        roots = [*self._paired[side], *(at for at in left if at not in called)]
        reached = reachable(roots, lambda number: _called_by(contents, number))
        for number in left:
            if number not in called or number not in reached:
                graph = contents.model.subgraphs[number]
                count = len(graph.operators)
                subject = Subject(f"subgraph {number} {graph.name!r}", graph.name, Place(number))
                yield subject.lone("subgraph", bool(side), f"{count:,} operator{'s' * (count != 1)}")

    def _signature_changes(self, first: ir.Signature, second: ir.Signature) -> Iterator[Change]:
        subject, graphs = _subject(first), self.graphs.get((first.subgraph, second.subgraph))
        yield from subject.changes(flattened(first), flattened(second), "signature")
        if not graphs:
            if not 0 <= first.subgraph < len(self._sizes[0]):  # then indices are all that there is
                aliases = [
                    flattened({"input": each.inputs, "output": each.outputs}) for each in (first, second)
                ]
                yield from subject.changes(aliases[0], aliases[1], "signature")
            return
        for noun, one, other in (
            ("input", first.inputs, second.inputs),
            ("output", first.outputs, second.outputs),
        ):
            details, texts = dict[str, Any](), []
            for name in one | other:
                a, b = one.get(name), other.get(name)
                if a is None or b is None or not graphs.is_same_tensor(a, b):
                    details[f"{noun} {name}"] = a, b
                    before = "absent" if a is None else graphs.first.tensor_title(a)
                    after = "absent" if b is None else graphs.second.tensor_title(b)
                    texts.append(f"{noun} {name!r} {before} -> {after}")
            orders = (
                tuple(name for name in one if name in other),
                tuple(name for name in other if name in one),
            )
            if orders[0] != orders[1]:
                details[f"{noun}s"] = orders
                texts.append(f"the order of its {noun}s {pair_text(*orders)}")
            if details:
                yield subject.change("signature", details, listed(texts))


def _subject(signature: ir.Signature) -> Subject:
    return Subject(f"signature {signature.key!r}", signature.key)


def _called_by(contents: Contents, number: int) -> list[int]:
    called = (at for operator in contents.model.subgraphs[number].operators for at in callees(operator))
    return [at for at in called if 0 <= at < len(contents.subgraphs)]


def _subgraph_key(contents: Contents, by_content: bool, by_name: bool) -> Callable[[int], Hashable]:
    return lambda at: (by_content and contents.subgraphs[at], by_name and contents.model.subgraphs[at].name)

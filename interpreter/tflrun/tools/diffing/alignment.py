"""Pairs the nodes of two flows, in time linear in their edges.

A *pool* holds candidates from each side: the nodes in one role beside a pair, or all nodes. A *rule* pairs
those of a pool that are alike in some respect. Rules are ranked, and after any new pair the best one that
has a pool left goes next. Each rule sees each pool once.

Any pairing gives a true diff, since all that is paired is then compared. A good one gives a short diff.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from operator import attrgetter
from typing import NamedTuple, TypeVar

from tflrun.tools.diffing.flow import INPUT, OPERATOR, OUTPUT, Flow, Node

Pair = tuple[Node, Node]
Pool = tuple[list[Node], list[Node]]
Key = Callable[[Node], Hashable]
Batches = Iterator[list[Pair]]
T = TypeVar("T")

_REACH = 4  # how many unpaired nodes in a row a search steps over, and how many searches may pass each


class Alignment(NamedTuple):
    partners: dict[Node, Node]  # both ways
    pairs: list[Pair]  # in the first flow's order

    def encloses(self, *nodes: Node) -> bool:
        return _are_enclosed(nodes, self.partners)


class _Trust(NamedTuple):
    """Keys by which to pair nodes anywhere: before all else, once the certain ones are paired, and late."""

    first: tuple[str, ...]
    early: tuple[str, ...]
    late: tuple[str, ...]
    position: str = "index"  # how the place of an input or output counts, if it does
    substitutes: bool = False  # whether unlike operators beside a pair were rather replaced than inserted


# Names mislead if they were dealt anew, places if one was inserted, and what lies above or below a node may
# by chance lie at another.
_TRUSTS = (
    _Trust(("label names",), ("above", "below", "own"), ("around",)),
    _Trust((), ("below", "above", "own"), ("around", "label names")),
    _Trust((), ("above", "below"), ("around", "own", "label names"), position="", substitutes=True),
)


def alignments(first: Flow, second: Flow) -> Iterator[Alignment]:
    """One for each order of trust. The caller takes the one that explains most."""
    earlier = None
    for trust in _TRUSTS:
        partners = _Aligner(first, second).run(trust)
        if partners != earlier:
            yield Alignment(partners, [(node, partners[node]) for node in first.nodes if node in partners])
        earlier = partners


def surplus(first: Flow, second: Flow) -> Counter[str]:
    """How many more operators of each type the first has."""
    counts = Counter(node.label for node in first.nodes if node.role == OPERATOR)
    counts.subtract(node.label for node in second.nodes if node.role == OPERATOR)
    return counts


def _neighbours(node: Node) -> Iterator[tuple[tuple[int, int], Node]]:
    """With the role of each: which of its outputs they read, and as which input; or which input they give."""
    yield from (((port, position), reader) for port, reader, position in node.readers)
    yield from (((-1, position), value.node) for position, value in enumerate(node.sources) if value)


def _are_enclosed(nodes: Iterable[Node], partners: dict[Node, Node]) -> bool:
    return all(neighbour in partners for node in nodes for _, neighbour in _neighbours(node))


class _Aligner:
    def __init__(self, first: Flow, second: Flow) -> None:
        self.everywhere: list[Pool] = [(first.nodes, second.nodes)]
        self.near: list[Pool] = []
        self.gaps: list[Pair] = []  # pairs with unpaired neighbours on both sides
        self.partners: dict[Node, Node] = {}
        self.contexts: Counter[Node] = Counter()  # a hash of the paired neighbours
        self.visits: Counter[tuple[Node, bool]] = Counter()
        self.surplus = surplus(first, second)
        self.random = random.Random(0)

    def run(self, trust: _Trust) -> dict[Node, Node]:
        near, everywhere, unique, in_order = self.near, self.everywhere, self.unique, self.in_order
        first, second = ([x for x in nodes if x.role in (INPUT, OUTPUT)] for nodes in everywhere[0])
        ends, alike, position = [(first, second)], "above below", trust.position

        def by(pools: list[Pool], find: Callable[..., Batches], *keys: str) -> list[Iterator[bool]]:
            return [self.rule(pools, partial(find, key=self.key(words))) for words in keys]

        # Certain pairs, likely ones, free choices among like nodes, and last the guesses.
        rules = [
            *by(everywhere, unique, *trust.first, alike),
            *by(ends, unique, f"{alike} {position}"),
            *by(near, unique, f"{alike} context", alike),
            *by(everywhere, unique, *trust.early),
            *by(near, unique, "own context", "above", "below", "own"),
            *by(ends, in_order, f"own {position or alike}", f"{alike} names", alike),
            *by(near, unique, "outline context", "outline", "label"),
            *by(everywhere, unique, *trust.late),
            self.rule(near if trust.substitutes else [], self.substituted),
            *by(near, in_order, f"{alike} context names", f"{alike} context", "own context", "own"),
            *by(ends, in_order, "outline", f"label {position}", "label"),
            self.rule(self.gaps, self.across),
            *by(near, in_order, "label"),
            *by(everywhere, in_order, f"{alike} names", alike, "above", "below"),
            self.rule(everywhere, self.replaced),
        ]
        rank = 0
        while rank < len(rules):
            rank = 0 if next(rules[rank]) else rank + 1
        return self.partners

    def key(self, words: str) -> Key:
        """Of attributes of a node, and its context."""
        static = attrgetter(*(word for word in words.split() if word != "context"))
        return (lambda node: (static(node), self.contexts[node])) if "context" in words else static

    def rule(self, queue: list[T], find: Callable[[T], Batches]) -> Iterator[bool]:
        """Pauses after each batch of pairs, and says False whenever it has nothing to do."""
        done = 0
        while True:
            while done < len(queue):
                for batch in find(queue[done]):
                    if self.pair(batch):
                        yield True
                done += 1
            yield False

    def pair(self, batch: list[Pair]) -> bool:
        partners = self.partners
        batch = [(one, other) for one, other in batch if one not in partners and other not in partners]
        for one, other in batch:
            partners[one], partners[other] = other, one
        for pair in batch:
            token = self.random.getrandbits(60)
            pools: dict[tuple[int, int], Pool] = defaultdict(lambda: ([], []))
            for side, node in enumerate(pair):
                for role, neighbour in _neighbours(node):
                    if neighbour not in partners:
                        pools[role][side].append(neighbour)
                        self.contexts[neighbour] += token * hash(role)
            self.near += filter(all, pools.values())
            if all(any(pool[side] for pool in pools.values()) for side in (0, 1)):
                self.gaps.append(pair)
        return bool(batch)

    def groups(self, pool: Pool, key: Key) -> Iterator[Pool]:
        """The unpaired nodes that are alike."""
        groups: dict[Hashable, Pool] = {}
        for side, nodes in enumerate(pool):
            for node in nodes:
                if node not in self.partners:
                    groups.setdefault(key(node), ([], []))[side].append(node)
        return filter(all, groups.values())

    def unique(self, pool: Pool, key: Key) -> Batches:
        yield [(one[0], other[0]) for one, other in self.groups(pool, key) if len(one) == len(other) == 1]

    def in_order(self, pool: Pool, key: Key) -> Batches:
        """Where nothing tells nodes apart. One at a time, since each choice may settle others."""
        for group in self.groups(pool, key):
            free = ((node for node in nodes if node not in self.partners) for nodes in group)
            yield from ([pair] for pair in zip(*free, strict=False))

    def substituted(self, pool: Pool) -> Batches:
        """An operator of a type that has become rarer, and one of a type that has become more common."""
        first = [node for node in pool[0] if self.surplus[node.label] > 0]
        second = [node for node in pool[1] if self.surplus[node.label] < 0]
        return self.unique((first, second), lambda node: len(node.inputs))

    def across(self, pair: Pair) -> Batches:
        """The nearest like nodes beyond those that were inserted or removed beside a pair."""
        for is_down in True, False:
            first, second = (self.within_reach(node, is_down) for node in pair)
            if not (first and second):
                continue
            steps = first | second
            for key in map(attrgetter, ("own", "outline", "label")):
                nearest = [(x[0], y[0]) for x, y in self.groups((list(first), list(second)), key)]
                if nearest:
                    yield [min(nearest, key=lambda pair: steps[pair[0]] + steps[pair[1]])]
                    break

    def within_reach(self, start: Node, is_down: bool) -> dict[Node, int]:
        """Unpaired nodes and their distances, the nearest first."""
        steps: dict[Node, int] = {}
        front = [start]
        for step in range(_REACH + 1):
            if is_down:
                beyond = [reader for node in front for _, reader, _ in node.readers]
            else:
                beyond = [value.node for node in front for value in node.sources if value]
            front = []
            for node in beyond:
                if node not in self.partners and node not in steps:
                    steps[node] = step
                    self.visits[node, is_down] += 1
                    if self.visits[node, is_down] <= _REACH:
                        front.append(node)
            if not front:
                break
        return steps

    def replaced(self, pool: Pool) -> Batches:
        """Operators of different types that stand between the same paired nodes."""

        def is_enclosed(node: Node) -> bool:
            return node.role == OPERATOR and _are_enclosed([node], self.partners)

        first, second = ([x for x in nodes if self.contexts[x] and is_enclosed(x)] for nodes in pool)
        return self.unique((first, second), self.contexts.__getitem__)

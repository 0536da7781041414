"""Places a graph's nodes on a grid, so that no edge passes through a node."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

_MOST_LANES = 24  # beside one column; further edges share the last

Links = Sequence[Collection[int]]


class Cell(NamedTuple):
    """Edges turn only between two rows. Those that skip rows run down a lane left of their source."""

    row: int
    column: int
    lane: int  # counted from 1, outwards; 0 if the node needs none


def place(parents: Links, inputs: Collection[int]) -> list[Cell]:
    """`parents` lists the earlier nodes that lead to each.

    The input with the longest way to go is on top, and that way is straight. What does not descend from it,
    such as a layer's cache or its dequantised weights, sits right above where it is used.
    """
    children: list[list[int]] = [[] for _ in parents]
    remaining = [0] * len(parents)  # the length of the longest way on
    for node in reversed(range(len(parents))):
        for parent in parents[node]:
            children[parent].append(node)
            remaining[parent] = max(remaining[parent], remaining[node] + 1)
    trunk = set(sorted(inputs, key=lambda node: -remaining[node])[:1])
    for node, sources in enumerate(parents):
        if not trunk.isdisjoint(sources):
            trunk.add(node)

    rows: list[int] = []
    for sources in parents:
        rows.append(max((rows[source] + 1 for source in sources), default=0))
    loose = [node for node in reversed(range(len(parents))) if node not in trunk]
    for node in loose:
        rows[node] = min((rows[child] - 1 for child in children[node]), default=rows[node])

    order = sorted(trunk, key=lambda node: (rows[node], -remaining[node])) + loose
    columns = _columns(order, rows, [parents[x] if x in trunk else children[x] for x in range(len(rows))])
    return list(map(Cell, rows, columns, _lanes(rows, columns, children)))


def _columns(order: list[int], rows: list[int], guides: Links) -> list[int]:
    """The first of a row goes leftmost; the others in line with a guide, or at its nearest free right."""
    columns = [0] * len(rows)
    taken: dict[int, dict[int, int]] = defaultdict(dict)  # by row: where to look on from each taken column
    for node in order:
        row = taken[rows[node]]
        near = [columns[guide] for guide in guides[node] if abs(rows[guide] - rows[node]) == 1]
        wish = column = min(near, default=0) if row else 0
        while column in row:
            column = row[column]
        columns[node] = column
        row[wish] = row[column] = column + 1
    return columns


def _lanes(rows: list[int], columns: list[int], children: Links) -> list[int]:
    """Short edges get the inner lanes, so that nested ones do not cross."""
    skipped = [
        max((rows[x] - row - 1 for x in each), default=0) for row, each in zip(rows, children, strict=True)
    ]
    lanes = [0] * len(rows)
    busy: dict[tuple[int, int], int] = defaultdict(int)  # by column and lane: a bit for each row
    for node in sorted(range(len(rows)), key=skipped.__getitem__):
        if skipped[node]:
            span = (1 << skipped[node]) - 1 << rows[node] + 1
            free = (lane for lane in range(1, _MOST_LANES) if not busy[columns[node], lane] & span)
            lanes[node] = next(free, _MOST_LANES)
            busy[columns[node], lanes[node]] |= span
    return lanes

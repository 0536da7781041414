"""Places a graph's nodes on a grid, so that no edge passes through a node."""

from bisect import bisect_left, insort
from collections.abc import Collection, Sequence


def place(parents: Sequence[Collection[int]], anchored: Collection[int]) -> list[tuple[int, int]]:
    """The row and column of each node. `parents` lists the earlier nodes that lead to each.

    A node keeps its column clear down to the row of its last child, so its edges run straight down there and
    turn only between two rows. Nodes that descend from none of the `anchored` sit right above their children.
    """
    rows = _rows(parents, anchored)
    held_until = [row + 1 for row in rows]
    for node, sources in enumerate(parents):
        for source in sources:
            held_until[source] = max(held_until[source], rows[node])
    height = max(held_until, default=0) + 1
    arriving: list[list[int]] = [[] for _ in range(height)]
    leaving: list[list[int]] = [[] for _ in range(height)]
    for node, row in enumerate(rows):
        arriving[row].append(node)
        leaving[held_until[node]].append(node)

    columns = [0] * len(rows)
    free = list(range(-len(rows), len(rows) + 1))
    for entering, left in zip(arriving, leaving, strict=True):
        for node in left:
            insort(free, columns[node])
        wishes = {node: min((columns[p] for p in parents[node]), key=abs, default=0) for node in entering}
        # Those in the middle choose first, which keeps the trunk straight.
        for node in sorted(entering, key=lambda node: (not parents[node], abs(wishes[node]))):
            columns[node] = _take_nearest(free, wishes[node])
    leftmost = min(columns, default=0)
    return [(row, column - leftmost) for row, column in zip(rows, columns, strict=True)]


def _rows(parents: Sequence[Collection[int]], anchored: Collection[int]) -> list[int]:
    rows: list[int] = []
    fixed = set(anchored)
    for node, sources in enumerate(parents):
        rows.append(max((rows[source] + 1 for source in sources), default=0))
        if not fixed.isdisjoint(sources):
            fixed.add(node)
    lowest: dict[int, int] = {}
    for node in reversed(range(len(parents))):
        if node not in fixed:
            rows[node] = lowest.get(node, rows[node])
        for source in parents[node]:
            lowest[source] = min(lowest.get(source, rows[node]), rows[node] - 1)
    return rows


def _take_nearest(free: list[int], wish: int) -> int:
    right = bisect_left(free, wish)
    return free.pop(right if free[right] - wish <= wish - free[right - 1] else right - 1)

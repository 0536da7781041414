"""When each buffer is alive, and where TFLite Micro's greedy planner puts it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tflparse import ir
from tflrun.tools.checking.arena.layout import NoArena

UNPLACED = -1  # in an offline plan
NEVER = -1  # all buffers that subgraph 0 never reaches are alive together, at this time
_MOST_BUFFERS = 20_000  # placing them takes quadratic time
_MOST_BYTES = 1 << 31  # the planner counts in C's int
_MOST_STEPS = 300_000  # a subgraph is walked again for each call
_DEEPEST = 100
_CALLEES = {
    "CALL_ONCE": ("init_subgraph_index",),
    "IF": ("then_subgraph_index", "else_subgraph_index"),
    "WHILE": ("cond_subgraph_index", "body_subgraph_index"),
}

Place = tuple[int, int]  # a subgraph, and a tensor or operator of it


class Life(NamedTuple):
    first: int = NEVER
    last: int = NEVER


class Buffer(NamedTuple):
    size: int
    life: Life
    offset: int = UNPLACED


class Timeline:
    """One clock runs through subgraph 0 and into each call. Operators' lives are those of their scratch."""

    def __init__(self, model: ir.Model) -> None:
        self.tensors: dict[Place, Life] = {}
        self.operators: dict[Place, Life] = {}
        self.starts: dict[int, Place] = {}  # the operator that starts at each time
        self._model, self._now, self._steps = model, 0, 0
        self._walk(0, 0)

    def _walk(self, number: int, depth: int) -> None:
        if not 0 <= number < len(self._model.subgraphs):
            raise NoArena(f"there is no subgraph {number}")
        if depth > _DEEPEST:
            raise NoArena(f"its calls of subgraphs nest over {_DEEPEST} deep")
        subgraph = self._model.subgraphs[number]
        self._mark(self.tensors, number, subgraph.inputs)
        for index, operator in enumerate(subgraph.operators):
            self._now += 1
            self.starts[self._now] = number, index
            self._mark(self.operators, number, [index])
            self._mark(self.tensors, number, operator.outputs)
            for option in _CALLEES.get(operator.name, ()):
                self._now += 1
                self._walk(operator.options.get(option) or 0, depth + 1)
            self._mark(self.operators, number, [index])
            self._mark(self.tensors, number, operator.inputs + operator.outputs, creates=False)
        self._mark(self.tensors, number, subgraph.outputs)

    def _mark(self, lives: dict[Place, Life], number: int, used: Sequence[int], creates: bool = True) -> None:
        self._steps += len(used)
        if self._steps > _MOST_STEPS:
            raise NoArena("it has too many operators to plan, counting those of each call")
        for index in used:
            first = lives.get((number, index), Life()).first
            lives[number, index] = Life(self._now if creates and first == NEVER else first, self._now)

    def busiest(self, buffers: Iterable[Buffer]) -> list[int]:
        """The times at which the most bytes are alive, if operators start at them."""
        changes = np.zeros(self._now + 3, np.int64)
        for size, life, _ in buffers:
            changes[life.first - NEVER] += size
            changes[life.last - NEVER + 1] -= size
        alive = np.cumsum(changes)
        times = np.flatnonzero(alive == alive.max()) + NEVER
        return [time for time in times.tolist() if time in self.starts]


def planned_bytes(buffers: list[Buffer]) -> int:
    """After those of an offline plan, the largest goes first, into the lowest gap; of equals, the last."""
    if len(buffers) > _MOST_BUFFERS:
        raise NoArena(f"it has over {_MOST_BUFFERS:,} tensors to plan")
    if any(buffer.size >= _MOST_BYTES for buffer in buffers):
        raise NoArena("TFLite Micro cannot plan a tensor or scratch buffer of 2 GiB")
    ordered = sorted(buffers, key=lambda buffer: (buffer.offset != UNPLACED, buffer.size))[::-1]
    placed = np.zeros((4, len(buffers)), np.int64)  # by offset
    starts, ends, firsts, lasts = placed
    for count, (size, life, offset) in enumerate(ordered):
        if offset == UNPLACED:
            rivals = np.flatnonzero((firsts[:count] <= life.last) & (lasts[:count] >= life.first))
            floors = np.maximum.accumulate(np.append(0, ends[rivals]))
            offset = floors[np.append(starts[rivals] - floors[:-1] >= size, True).argmax()]
        position = starts[:count].searchsorted(offset, "right")
        placed[:, position + 1 : count + 1] = placed[:, position:count]
        placed[:, position] = offset, offset + size, *life
    return int(ends.max(initial=0))

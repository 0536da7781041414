"""How much memory tensors take while a graph runs, if each is freed after its last use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate


def live_bytes(
    steps: Sequence[tuple[Sequence[int], Sequence[int]]], sizes: Mapping[int, int], kept: Iterable[int]
) -> list[int]:
    """The bytes alive during each step, given as the tensors that it reads and those that it writes.

    Only tensors in `sizes` count. Those that no step writes are there from the start; the `kept` never go.
    """
    born = {index: position for position, (_, written) in enumerate(steps) for index in written}
    last_use = {index: position for position, (read, _) in enumerate(steps) for index in read}
    last_use.update(dict.fromkeys(kept, len(steps)))
    change = [0] * (len(steps) + 2)
    for index, size in sizes.items():
        start = born.get(index, 0)
        change[start] += size
        change[max(start, last_use.get(index, start)) + 1] -= size
    return list(accumulate(change[: len(steps)]))

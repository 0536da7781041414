"""Finds which items of two lists stand for each other."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from typing import TypeVar

T = TypeVar("T")


def paired_by(both: list[list[T]], *keys: Callable[[T], Hashable]) -> list[tuple[T, T]]:
    """Takes those with equal keys out of the lists, in order. There is one key for both, or one for each."""
    first, second = both
    waiting: dict[Hashable, deque[int]] = defaultdict(deque)
    for position, item in enumerate(second):
        waiting[keys[-1](item)].append(position)
    found = {at: waiting[key].popleft() for at, item in enumerate(first) if waiting[key := keys[0](item)]}
    pairs = [(first[one], second[other]) for one, other in found.items()]
    for items, taken in (first, found.keys()), (second, set(found.values())):
        items[:] = [item for at, item in enumerate(items) if at not in taken]
    return pairs


def is_redirected(first: list[T], second: list[T], one: int, other: int) -> bool:
    """Whether a reference has gone from one item to another, while both stand as and where they stood."""
    are_kept = len(first) == len(second) and all(first[at] == second[at] for at in (one, other))
    return are_kept and first[one] != second[other]

"""How long values live: the one notion that plans, passes, the arena and `inspect` share."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import accumulate
from typing import TypeVar

V = TypeVar("V", bound=Hashable)
Lifetime = tuple[int, int]  # the first and the last step, both included


def lifetimes(given: Iterable[V], steps: Iterable[Iterable[V]], kept: Iterable[V]) -> dict[V, Lifetime]:
    """A value lives from the first step that reads or writes it to the last.

    Those `given` are there from step -1, and those `kept` stay until one after the last step.
    """
    found: dict[V, Lifetime] = {}
    for step, values in enumerate([given, *steps, kept], -1):
        for value in values:
            found[value] = (found[value][0] if value in found else step), step
    return found


def live_bytes(lives: Mapping[V, Lifetime], size: Callable[[V], int], steps: int) -> list[int]:
    """The bytes alive during each step."""
    change = [0] * (steps + 2)
    for value, (first, last) in lives.items():
        change[max(first, 0)] += size(value)
        change[max(last, 0) + 1] -= size(value)
    return list(accumulate(change[:steps]))

"""Gathers tensors that differ only in a number in their names, such as a language model's caches."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from tflparse.listing import listed
from tflparse.names import shortened

T = TypeVar("T")

_LONGEST_UNGROUPED = 16
_SMALLEST_GROUP = 3
_NUMBER = re.compile("([0-9]{1,9})")


def grouped(
    items: Sequence[T], name: Callable[[T], str], likeness: Callable[[T], Hashable]
) -> list[tuple[str, list[T]]]:
    """Each group's name, such as "cache_{0..29}", and its members. A short list keeps its items apart."""
    if len(items) <= _LONGEST_UNGROUPED:
        return [(name(item), [item]) for item in items]
    families: dict[Hashable, list[int]] = {}
    for position, item in enumerate(items):
        families.setdefault((*_NUMBER.split(name(item))[::2], likeness(item)), []).append(position)
    groups = []
    for family in families.values():
        groups += [family] if len(family) >= _SMALLEST_GROUP else [[position] for position in family]
    members = [[items[position] for position in group] for group in sorted(groups)]
    return [(_pattern(map(name, each)), each) for each in members]


def _pattern(names: Iterable[str]) -> str:
    """Numbers that leave a gap become a star."""
    parts: list[str] = []
    for column in map(set, zip(*map(_NUMBER.split, names), strict=True)):
        if len(column) == 1:
            parts += column
        else:
            low, high = min(column, key=int), max(column, key=int)
            parts.append(f"{{{low}..{high}}}" if int(high) - int(low) + 1 == len(column) else "*")
    return "".join(parts)


def listing(tensors: Iterable[tuple[int, str, str]], side: str) -> str:
    """For a message: inputs or outputs, from the index, name, and type and shape of each."""
    texts = [
        f"{side} #{members[0][0]} {name!r} ({members[0][2]})"
        if len(members) == 1
        else f"{len(members)} {side}s {shortened(name)!r} ({members[0][2]})"
        for name, members in grouped(list(tensors), lambda each: each[1], lambda each: each[2])
    ]
    return listed(texts, _LONGEST_UNGROUPED)

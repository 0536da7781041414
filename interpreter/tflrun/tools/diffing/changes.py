"""The result of a diff, and the wording of facts that differ."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tflrun.tools.diffing.facts import Facts, differing
from tflrun.tools.inspection.wording import option_text

_MOST_ITEMS = 6  # of a vector, or of the fields in one line
_LONGEST_VALUE = 80
_KIND_OF_FIELD = {
    "operator": "operator",
    "version": "version",
    "options": "options",
    "options_type": "options",
    "custom_options": "options",
    "type": "type",
    "shape": "shape",
    "shape_signature": "shape",
    "quantization": "quantization",
    "name": "name",
}


class Place(NamedTuple):
    """Indices in one of the models."""

    subgraph: int
    operator: int | None = None
    tensor: int | None = None


class Change(NamedTuple):
    """One line of a diff; docs/diff.md lists the kinds."""

    kind: str
    action: str  # "added", "removed" or "changed"
    a: Place | None  # None where that model lacks the part, or it is in no subgraph
    b: Place | None
    details: dict[str, Any]  # mostly the two values of each field that differs
    text: str


class ModelDiff(NamedTuple):
    same: bool
    changes: list[Change]
    notes: list[str]  # what could not be compared


class Subject(NamedTuple):
    """A part that both models have."""

    title: str
    a: Place | None = None
    b: Place | None = None

    def change(self, kind: str, details: dict[str, Any], text: str) -> Change:
        return Change(kind, "changed", self.a, self.b, details, f"{self.title}: {text}")

    def changes(self, first: Facts, second: Facts, kind: str | None = None) -> Iterator[Change]:
        """One for each kind of fact that differs, or one of the given kind for all."""
        kinds: dict[str, dict[str, Any]] = {}
        for path, pair in differing(first, second).items():
            own = _KIND_OF_FIELD.get(path.partition(".")[0], "other")
            kinds.setdefault(kind or own, {})[path] = pair
        for each, pairs in kinds.items():
            texts = [_field_text(path, *pair) for path, pair in pairs.items()]
            details = {path: tuple(map(_without_bytes, pair)) for path, pair in pairs.items()}
            yield self.change(each, details, listed(texts))


def lone(
    kind: str, is_added: bool, text: str, place: Place | None = None, details: dict[str, Any] | None = None
) -> Change:
    """A part that one model has."""
    if is_added:
        return Change(kind, "added", None, place, details or {}, text)
    return Change(kind, "removed", place, None, details or {}, text)


def listed(texts: list[str]) -> str:
    more = len(texts) - _MOST_ITEMS
    return ", ".join(texts[:_MOST_ITEMS]) + f" and {more:,} more" * (more > 0)


def moved(first: object, second: object) -> str:
    return str(first) if first == second else f"{first} (B: {second})"


def pair_text(first: Any, second: Any) -> str:
    are_long = (
        isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second) > _MOST_ITEMS
    )
    if are_long or (isinstance(first, bytes) and isinstance(second, bytes)):
        return _first_difference(first, second)
    return f"{_value_text(first)} -> {_value_text(second)}"


def _first_difference(first: Any, second: Any) -> str:
    noun = "bytes" if isinstance(first, bytes) else "values"
    if len(first) != len(second):
        return f"{len(first):,} -> {len(second):,} {noun}"
    one, other = (np.frombuffer(x, "B") if noun == "bytes" else np.array(x, object) for x in (first, second))
    differs = one != other
    at, count = int(differs.argmax()), int(differs.sum())
    example = f"[{at}] {_value_text(first[at])} -> {_value_text(second[at])}"
    return f"differs in {count:,} of {len(first):,} {noun} ({'first ' * (count > 1)}{example})"


def _value_text(value: Any) -> str:
    if isinstance(value, tuple) and len(value) > _MOST_ITEMS:
        return f"{option_text(value[:2])[:-1]}, ... {len(value):,} values]"
    is_prose = isinstance(value, str) and not re.fullmatch(r"[\w.+-]+", value)
    text = option_text([value])[1:-1] if is_prose else option_text(value)
    if len(text) > _LONGEST_VALUE:
        text = f"{text[: _LONGEST_VALUE // 2]}...{text[-_LONGEST_VALUE // 2 :]}"
    return text


def _field_text(path: str, *pair: Any) -> str:
    name = re.sub(r"^(options|quantization|extra)\.(details\.)?", "", path)
    if path.startswith("quantization."):  # one scale is a number to its readers
        pair = tuple(value[0] if isinstance(value, tuple) and len(value) == 1 else value for value in pair)
    return f"{name} {pair_text(*pair)}"


def _without_bytes(value: Any) -> Any:
    return option_text(value) if isinstance(value, bytes) else value

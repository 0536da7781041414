"""The result of a diff, and the wording of facts that differ."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tflparse import listing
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
    name: str  # of the part, in full: an operator's type, a tensor's name, a signature's key
    a: Place | None  # None where that model lacks the part, or it is in no subgraph
    b: Place | None
    details: dict[str, Any]  # mostly the two values of each field that differs
    text: str


class ModelDiff(NamedTuple):
    same: bool
    changes: list[Change]
    notes: list[str]  # what could not be compared, and what may matter although it is no change


class Subject(NamedTuple):
    """What a line is about. A part that only one model has keeps its place there in `a`."""

    title: str
    name: str = ""
    a: Place | None = None
    b: Place | None = None

    def change(self, kind: str, details: dict[str, Any], text: str) -> Change:
        return Change(kind, "changed", self.name, self.a, self.b, details, f"{self.title}: {text}")

    def lone(self, kind: str, is_added: bool, text: str = "", **details: Any) -> Change:
        action, a, b = ("added", None, self.a) if is_added else ("removed", self.a, None)
        return Change(kind, action, self.name, a, b, details, self.title + f": {text}" * bool(text))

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


def listed(texts: list[str]) -> str:
    return listing.listed(texts, _MOST_ITEMS)


def moved(first: object, second: object) -> str:
    return str(first) if first == second else f"{first} (B: {second})"


def pair_text(first: Any, second: Any) -> str:
    """Both values, or where they differ if they are too long to show that."""
    texts = _value_text(first), _value_text(second)
    if isinstance(first, str) and isinstance(second, str) and texts[0] == texts[1]:
        return _first_difference(*(text.encode("utf-8", "surrogatepass") for text in (first, second)))
    if isinstance(first, bytes) and isinstance(second, bytes):
        if texts[0] == texts[1] or not (_text_in(first) and _text_in(second)):
            return _first_difference(first, second)
    elif isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second) > _MOST_ITEMS:
        return _first_difference(first, second)
    return " -> ".join(texts)


def data_text(data: bytes) -> str:
    return _value_text(data) if _text_in(data) else f"{len(data):,} bytes"


def _text_in(data: bytes) -> str:
    """A short line, such as a version, without its padding. Of other data, nothing."""
    text = data.rstrip(b"\0").decode("latin-1") if len(data) <= _LONGEST_VALUE else ""
    return text if text.isascii() and text.isprintable() else ""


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
    if isinstance(value, bytes):
        value = _text_in(value) or value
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
    return (_text_in(value) or option_text(value)) if isinstance(value, bytes) else value

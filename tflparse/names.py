"""Finds the tensor that a user names, alike for running, tracing and editing, and shows names safely."""

import operator
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from tflparse.errors import InputError
from tflparse.ir import Model
from tflparse.lazy import cached_property

TensorId = tuple[int, int]  # subgraph, index
TensorKey = int | str | TensorId


class UnknownTensor(InputError, KeyError):
    """A KeyError too, so that `in` and `get` work on tables."""

    __str__ = Exception.__str__


class TensorNames:
    """Resolves a tensor's name, its index in the entry subgraph, (subgraph, index), "#12" or "#1:12".

    It keeps nothing of the model but the names, `by_id`; those of another instance may stand for the model.
    `aliases` are other names for the entry's tensors, and come first. By default they are its signatures'.
    """

    def __init__(
        self, model: Model | Mapping[TensorId, str], entry: int = 0, aliases: Mapping[str, int] | None = None
    ) -> None:
        self.entry = entry
        self.aliases = list(aliases.items()) if aliases else []
        if isinstance(model, Model):
            for signature in model.signatures if aliases is None else ():
                if signature.subgraph == entry:
                    self.aliases += [*signature.inputs.items(), *signature.outputs.items()]
            model = {
                (number, index): tensor.name
                for number, subgraph in enumerate(model.subgraphs)
                for index, tensor in enumerate(subgraph.tensors)
            }
        self.by_id = model

    def name(self, tensor: TensorId) -> str:
        return self.by_id[tensor]

    def label(self, tensor: TensorId) -> str:
        """The form that the command line takes."""
        return f"#{tensor[1]}" if tensor[0] == self.entry else f"#{tensor[0]}:{tensor[1]}"

    def resolve(self, key: TensorKey, among: Collection[TensorId] | None = None) -> TensorId:
        """`among` narrows the choice, which may settle a repeated name."""
        found = [x for x in self._candidates(key) if x in self.by_id and (among is None or x in among)]
        found = [tensor for tensor in found if tensor[0] == self.entry] or found
        if len(found) > 1:
            choices = ", ".join(map(self.label, found[:9]))
            raise UnknownTensor(f"{len(found)} tensors are named {key!r}; take one of {choices}")
        if not found:
            raise UnknownTensor(f"there is no tensor {key!r}{self._hint(key, among)}")
        return found[0]

    @cached_property
    def _by_name(self) -> dict[str, list[TensorId]]:
        named: dict[str, list[TensorId]] = {}
        for tensor, name in self.by_id.items():
            named.setdefault(name, []).append(tensor)
        aliased: dict[str, list[TensorId]] = {}
        for name, index in sorted(set(self.aliases)):
            aliased.setdefault(name, []).append((self.entry, index))
        return named | aliased

    def _candidates(self, key: Any) -> list[TensorId]:
        if isinstance(key, str):
            if key in self._by_name or not (label := re.fullmatch(r"#(?:(\d{1,18}):)?(\d{1,18})", key)):
                return self._by_name.get(key, [])
            key = int(label[1] or self.entry), int(label[2])
        try:
            subgraph, index = map(operator.index, key if isinstance(key, tuple) else (self.entry, key))
        except (TypeError, ValueError):
            return []
        return [(subgraph, index)]

    def _hint(self, key: TensorKey, among: Collection[TensorId] | None) -> str:
        if among is None or len(among) > 10:
            return suggestion(key, self._by_name) if isinstance(key, str) else ""
        aliases = {(self.entry, index): name for name, index in self.aliases}
        choices = [f"{self.label(tensor)} {aliases.get(tensor, self.name(tensor))!r}" for tensor in among]
        return f" here; choose from {', '.join(choices)}" if choices else " here"


def printable(text: object) -> str:
    """Text with its control characters, line breaks and stray bytes spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: those known ones that come closest."""
    import difflib

    spellings = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word[:100].lower(), spellings)
    return f"; did you mean {' or '.join(repr(spellings[name]) for name in close)}?" if close else ""

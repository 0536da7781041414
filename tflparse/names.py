"""Finds the tensor that a user names, alike for running, tracing and editing, and shows names safely."""

import operator
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from tflparse.errors import InputError, ValidationError
from tflparse.ir import Model, Signature
from tflparse.lazy import cached_property
from tflparse.listing import listed

TensorId = tuple[int, int]  # subgraph, index
TensorKey = int | str | TensorId


class UnknownTensor(InputError, KeyError):
    """A KeyError too, so that `in` and `get` work on tables."""

    __str__ = Exception.__str__


class UnknownSignature(InputError, KeyError):
    __str__ = Exception.__str__


def find_signature(model: Model, key: str) -> Signature:
    """Of several with one key, the last."""
    known = {signature.key: signature for signature in model.signatures}
    if key not in known:
        raise UnknownSignature(f"there is no signature {key!r}; the model has {list(known)}")
    if not 0 <= (subgraph := known[key].subgraph) < len(model.subgraphs):
        raise ValidationError(f"signature {key!r} is for subgraph {subgraph}, which does not exist")
    return known[key]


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
            choices = listed(map(self.label, found))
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


def shortened(name: str, width: int = 64) -> str:
    """A long name loses its front, since a path ends in its layer.

    Converters join the names of all that they fuse with semicolons, and the first is the tensor's own. A
    number after the last one tells namesakes apart. PyTorch's paths give each class its whole package.
    """
    if len(name) <= width:
        return name
    own, *others = name.split(";")
    number = f";{others[-1]}" if others and others[-1].isdecimal() else ""
    kept = re.sub(r"(?<![^/])(?:[a-z_]\w*\.)+(?=[A-Z])", "", own or name) + number * bool(own)
    return f"...{kept[3 - width :]}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: those known ones that come closest."""
    import difflib

    spellings = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word[:100].lower(), spellings)
    return f"; did you mean {' or '.join(repr(spellings[name]) for name in close)}?" if close else ""

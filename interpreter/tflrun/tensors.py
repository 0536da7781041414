"""How callers see tensors: descriptions, results and tables, each addressed by position or name."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tflparse import InputError, ir
from tflrun.prepare import Array, Shape
from tflrun.prepare.operand import Quantization

V = TypeVar("V")
TensorId = tuple[int, int]  # subgraph, index
TensorKey = int | str | TensorId


class UnknownTensor(InputError, KeyError):
    """A KeyError too, so that `in` and `get` work on tables."""

    __str__ = Exception.__str__


class TensorInfo(NamedTuple):
    name: str
    index: int  # type: ignore[assignment]
    shape: Shape  # -1 for a dynamic size
    dtype: np.dtype[Any]
    quantization: Quantization | None


class TensorNames:
    """Resolves a tensor's name, its index in the entry subgraph, (subgraph, index), "#12" or "#1:12"."""

    def __init__(self, model: ir.Model, entry: int = 0, aliases: Mapping[str, int] | None = None) -> None:
        self.model = model
        self.entry = entry
        self._aliases = aliases or {}
        self._named: dict[str, list[TensorId]] = {}

    def name(self, tensor: TensorId) -> str:
        return self.model.subgraphs[tensor[0]].tensors[tensor[1]].name

    def label(self, tensor: TensorId) -> str:
        """The form that the command line takes."""
        return f"#{tensor[1]}" if tensor[0] == self.entry else f"#{tensor[0]}:{tensor[1]}"

    def resolve(self, key: TensorKey, among: Collection[TensorId] | None = None) -> TensorId:
        """`among` narrows the choice, which may settle a repeated name."""
        found = self._candidates(key)
        if among is not None:
            found = [tensor for tensor in found if tensor in among]
        found = [tensor for tensor in found if tensor[0] == self.entry] or found
        if len(found) > 1:
            raise UnknownTensor(
                f"{len(found)} tensors are named {key!r}; take one of {', '.join(map(self.label, found[:9]))}"
            )
        if not found:
            raise UnknownTensor(f"there is no tensor {key!r}{self._suggestion(key, among)}")
        return found[0]

    def _candidates(self, key: Any) -> list[TensorId]:
        if isinstance(key, str):
            if not self._named:
                self._named = self._index_names()
            own = self._named.get(key, [])
            if key in self._aliases:
                return [(self.entry, self._aliases[key])]
            numbers = key[1:].split(":")
            if own or not key.startswith("#") or not all(n.isdecimal() and len(n) < 12 for n in numbers):
                return own
            key = int(numbers[0]) if len(numbers) == 1 else tuple(map(int, numbers))
        pair = key if isinstance(key, tuple) else (self.entry, key)
        if len(pair) != 2 or not all(isinstance(number, int | np.integer) for number in pair):
            return []
        subgraph, index = map(int, pair)
        return [(subgraph, index)] if self._exists(subgraph, index) else []

    def _exists(self, subgraph: int, index: int) -> bool:
        subgraphs = self.model.subgraphs
        return 0 <= subgraph < len(subgraphs) and 0 <= index < len(subgraphs[subgraph].tensors)

    def _index_names(self) -> dict[str, list[TensorId]]:
        named: dict[str, list[TensorId]] = {}
        for number, subgraph in enumerate(self.model.subgraphs):
            for index, tensor in enumerate(subgraph.tensors):
                named.setdefault(tensor.name, []).append((number, index))
        return named

    def _suggestion(self, key: TensorKey, allowed: Collection[TensorId] | None) -> str:
        if allowed is not None and len(allowed) <= 10:
            aliases = {(self.entry, index): name for name, index in self._aliases.items()}
            choices = [
                f"{self.label(tensor)} {aliases.get(tensor, self.name(tensor))!r}" for tensor in allowed
            ]
            return f" here; choose from {', '.join(choices)}" if choices else " here"
        import difflib

        close = (
            difflib.get_close_matches(key, [*self._aliases, *self._named], 3) if isinstance(key, str) else []
        )
        return f"; did you mean {' or '.join(map(repr, close))}?" if close else ""


class TensorTable(Mapping[TensorId, V]):
    """A value for each tensor. It iterates over (subgraph, index), and takes any way to name a tensor."""

    def __init__(self, names: TensorNames, values: dict[TensorId, V]) -> None:
        self._names = names
        self._values = values

    def __getitem__(self, key: TensorKey) -> V:
        tensor = self._names.resolve(key)
        if tensor not in self._values:
            raise UnknownTensor(
                f"the table has nothing for tensor {self._names.label(tensor)} {self.name(tensor)!r}"
            )
        return self._values[tensor]

    def __iter__(self) -> Iterator[TensorId]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} tensors>"

    def name(self, key: TensorKey) -> str:
        return self._names.name(self._names.resolve(key))


class Outputs(tuple[Array, ...]):
    """A call's results, by position or name."""

    _positions: Mapping[str, int | None]  # None for a name that several share

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self._positions:
            raise UnknownTensor(
                f"there is no output {key!r}; choose from {', '.join(map(repr, self._positions))}"
            )
        if (position := self._positions[key]) is None:
            raise UnknownTensor(f"several outputs are named {key!r}; take them by position")
        return super().__getitem__(position)

    def __contains__(self, item: object) -> bool:
        return item in self._positions if isinstance(item, str) else super().__contains__(item)

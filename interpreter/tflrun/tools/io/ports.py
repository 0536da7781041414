"""A model's inputs and outputs, each with what the model's metadata says of it."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

from tflparse import Limits, ParseError, ir
from tflparse.names import TensorKey, TensorNames
from tflrun.engine.feeds import open_shape
from tflrun.entry import EntryPoint
from tflrun.grouping import listing


class Port:
    def __init__(self, ports: Ports, position: int) -> None:
        self.side, self._described = ports.side, ports.described  # not `ports`, which would be a cycle
        self.subgraph, self.position = ports.subgraph, position
        self.tensor = ports.tensors[position]
        self.index = self.tensor.index
        self._listed_at = ports.listed_at[position]
        self.shape = open_shape(self.tensor)  # as declared, with -1 for each dynamic size
        self.model, self.limits = ports.model, ports.limits
        aliases = (name for name, index in ports.aliases.items() if index == self.index)
        self.name = next(aliases, self.tensor.tensor.name)
        self.is_optional = self.tensor.is_constant or self.tensor.is_variable

    def __str__(self) -> str:
        return f"{self.side} #{self.index} {self.name!r} ({self.type_text})"

    @property
    def type_text(self) -> str:
        return f"{self.tensor.type.lower()} {list(self.shape)}"

    @property
    def is_plain_integer(self) -> bool:
        return self.tensor.dtype.kind in "iu" and not self.tensor.quantization

    @property
    def metadata(self) -> dict[str, Any]:
        described = self._described()
        return described[self._listed_at] if self._listed_at < len(described) else {}

    def content(self, kind: str) -> dict[str, Any]:
        """The metadata's properties of that kind, such as "AudioProperties"; empty if it has none."""
        content = self.metadata.get("content") or {}
        return (content.get("content_properties_type") == kind and content["content_properties"]) or {}

    def processing(self, kind: str) -> dict[str, Any]:
        """The metadata's options of that kind, such as "NormalizationOptions"; empty if it has none."""
        units = self.metadata.get("process_units") or ()
        return next((unit["options"] for unit in units if unit["options_type"] == kind), None) or {}

    def file_names(self, *kinds: str) -> list[str]:
        """The packed files of those kinds that the metadata ties to it, such as "TENSOR_AXIS_LABELS"."""
        files = self.metadata.get("associated_files") or ()
        return [file["name"] for file in files if file["type"] in kinds and file["name"]]


class Ports:
    """One side of an entry point: "input" or "output"."""

    def __init__(self, entry: EntryPoint, side: str) -> None:
        self.side = side
        self.model, self.limits = entry.ir, entry.limits
        self.tensors = getattr(entry, f"{side}_operands")
        self.aliases: dict[str, int] = getattr(entry.signature, f"{side}s")
        self.subgraph = entry.signature.subgraph
        self._names = TensorNames(entry.names.by_id, self.subgraph, self.aliases)
        self.described = cache(partial(_described, self.model, self.limits, self.subgraph, side))
        listed = getattr(self.model.subgraphs[self.subgraph], f"{side}s")  # the carried too, as in metadata
        kept = {x.index for x in self.tensors}
        self.listed_at = [at for at, index in enumerate(listed) if index in kept]
        self.all = [Port(self, position) for position in range(len(self.tensors))]
        self.required = [port for port in self.all if not port.is_optional]

    def listing(self, ports: Iterable[Port]) -> str:
        return listing(((port.index, port.name, port.type_text) for port in ports), self.side)

    def find(self, key: TensorKey) -> Port:
        _, index = self._names.resolve(key, [(self.subgraph, port.index) for port in self.all])
        return next(port for port in self.all if port.index == index)


def _described(model: ir.Model, limits: Limits, subgraph: int, side: str) -> list[dict[str, Any]]:
    from tflparse.metadata import read_metadata

    try:
        subgraphs = (read_metadata(model, limits) or {}).get("subgraph_metadata") or ()
    except ParseError as error:  # the model itself still runs
        warnings.warn(f"the metadata is ignored: {error}", stacklevel=2)
        return []
    described = subgraphs[subgraph] if subgraph < len(subgraphs) else {}
    return list(described.get(f"{side}_tensor_metadata") or ())

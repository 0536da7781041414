"""The manifest, which says what a saved trace's files hold. Every version must stay readable."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tflparse import InputError
from tflrun.engine.costs import MAX_RANK
from tflrun.prepare.operand import Quantization

FOLDER_NAME = "manifest.json"
NPZ_KEY = "manifest"
_FORMAT = "tflrun-trace"
_VERSION = 1
# All that a file may be called. No text of a model's gets into it, and it cannot lead out of a folder.
_STEM = re.compile(r"[0-9]+(_[0-9]+)?(\.[0-9]+)?(\.[a-z]+)?")


class StoredArray(NamedTuple):
    """An array in `STEM.bin`, or under the key `STEM`."""

    stem: str
    type: str
    shape: tuple[int, ...]

    def to_json(self, suffix: str) -> dict[str, Any]:
        return {"file": self.stem + suffix, "type": self.type.lower(), "shape": self.shape}


class ManifestEntry(NamedTuple):
    subgraph: int
    index: int  # type: ignore[assignment]
    name: str
    origin: str
    operator: str | None
    operator_index: int | None
    quantization: Quantization | None
    array: StoredArray
    internals: Mapping[str, StoredArray]

    def to_json(self, suffix: str) -> dict[str, Any]:
        fields = self._asdict()
        fields |= fields.pop("array").to_json(suffix)
        fields["internals"] = {name: stored.to_json(suffix) for name, stored in self.internals.items()}
        if self.quantization:
            scale, zero_point, axis = self.quantization
            fields["quantization"] = {
                "scale": scale.tolist(),
                "zero_point": zero_point.tolist(),
                "axis": axis,
            }
        return fields


class Manifest(NamedTuple):
    subgraph: int  # the one that was called
    aliases: Mapping[str, int]  # the signature's names for its tensors
    entries: list[ManifestEntry]

    def arrays(self) -> Iterator[StoredArray]:
        for entry in self.entries:
            yield from (entry.array, *entry.internals.values())

    def encode(self, suffix: str) -> bytes:
        """JSON, with a line for each tensor."""
        head = {"format": _FORMAT, "version": _VERSION, "subgraph": self.subgraph, "aliases": self.aliases}
        lines = ",\n".join(json.dumps(entry.to_json(suffix)) for entry in self.entries)
        return f'{json.dumps(head)[:-1]}, "tensors": [\n{lines}\n]}}\n'.encode()


def decode_manifest(data: bytes, suffix: str) -> Manifest:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the manifest is not JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise InputError(f'the manifest is not a trace\'s: it lacks "format": "{_FORMAT}"')
    if (version := _field(document, "version", int)) != _VERSION:
        raise InputError(f"the trace has version {version}, and this tflrun reads only version {_VERSION}")
    aliases = _field(document, "aliases", dict)
    return Manifest(
        _field(document, "subgraph", int),
        {name: _field(aliases, name, int) for name in aliases},
        [_entry(item, suffix) for item in _field(document, "tensors", list)],
    )


def _field(holder: Any, key: str, *types: type) -> Any:
    value = holder.get(key) if isinstance(holder, dict) else None
    if type(value) not in types:
        raise InputError(
            f"the manifest is damaged: {key[:60]!r} must be {types[0].__name__}, not {value!r:.60}"
        )
    return value


def _numbers(holder: Any, key: str, *also: type) -> list[Any]:
    values = _field(holder, key, list)
    if not all(type(value) in also or _is_int64(value) for value in values):
        raise InputError(f"the manifest is damaged: {key!r} cannot be {values!r:.60}")
    return values


def _is_int64(value: Any) -> bool:
    return type(value) is int and -(1 << 63) <= value < 1 << 63


def _entry(item: Any, suffix: str) -> ManifestEntry:
    absent = type(None)
    quantization = _field(item, "quantization", dict, absent)
    return ManifestEntry(
        _field(item, "subgraph", int),
        _field(item, "index", int),
        _field(item, "name", str),
        _field(item, "origin", str),
        _field(item, "operator", str, absent),
        _field(item, "operator_index", int, absent),
        None if quantization is None else _quantization(quantization),
        _stored(item, suffix),
        {name: _stored(stored, suffix) for name, stored in _field(item, "internals", dict).items()},
    )


def _quantization(item: Any) -> Quantization:
    with np.errstate(over="ignore"):
        scale = np.array(_numbers(item, "scale", float), np.float32)
    zero_point = np.array(_numbers(item, "zero_point"), np.int64)
    if not 0 < scale.size == zero_point.size:
        raise InputError(
            f"the manifest is damaged: it gives {scale.size} scales and {zero_point.size} zero points"
        )
    return Quantization(scale, zero_point, _field(item, "axis", int))


def _stored(item: Any, suffix: str) -> StoredArray:
    file, shape = _field(item, "file", str), _numbers(item, "shape")
    stem = file.removesuffix(suffix)
    if not file.endswith(suffix) or len(stem) > 100 or not _STEM.fullmatch(stem):
        raise InputError(
            f"the manifest names the file {file[:100]!r}; a trace's files are named by index, as 12{suffix}"
        )
    if len(shape) > MAX_RANK or min(shape, default=0) < 0:
        raise InputError(f"the manifest is damaged: {file} has the shape {shape!r:.60}")
    return StoredArray(stem, _field(item, "type", str).upper(), tuple(shape))

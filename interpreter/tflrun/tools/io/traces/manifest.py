"""The manifest, which says what a saved trace's files hold. Every version must stay readable."""

import json
import re
from collections import Counter
from collections.abc import Callable
from types import NoneType
from typing import Any

import numpy as np

from tflparse import InputError
from tflparse.dtypes import type_name
from tflparse.names import TensorId, TensorNames
from tflrun.engine.costs import MAX_RANK
from tflrun.prepare import Array, Shape
from tflrun.prepare.operand import Quantization
from tflrun.tracing import Record, Trace

FOLDER_NAME = "manifest.json"
NPZ_KEY = "manifest"
_FORMAT = "tflrun-trace"
_VERSION = 1
# All that a file may be called. No text of a model's gets into it, and it cannot lead out of a folder.
_STEM = re.compile(r"[0-9]+(_[0-9]+)?(\.[0-9]+)?(\.[a-z]+)?")


# Gives the array in a file, from the file's name and the array's type and shape.
ArrayReader = Callable[[str, str, Shape], Array]


def encode_manifest(trace: Trace, suffix: str) -> tuple[bytes, dict[str, Array]]:
    """JSON with a line for each value, and the arrays that it lists: each goes in the file `key + suffix`."""
    arrays: dict[str, Array] = {}

    def listed(stem: str, array: Array) -> dict[str, Any]:
        arrays[stem] = array
        type = "STRING" if array.dtype == object else type_name(array.dtype)
        return {"file": stem + suffix, "type": type.lower(), "shape": array.shape}

    entry = trace.names.entry
    records = [record for record in trace.records if record.is_data]
    totals = Counter(record.tensor for record in records)
    seen: Counter[TensorId] = Counter()
    lines = []
    for record in records:
        subgraph, index = record.tensor
        stem = f"{index}" if subgraph == entry else f"{subgraph}_{index}"
        if seen[record.tensor] < totals[record.tensor] - 1:
            stem += f".{seen[record.tensor]}"
        seen[record.tensor] += 1
        value = listed(stem, record.value)
        item: dict[str, Any] = {"subgraph": subgraph, "index": index}
        item |= {name: getattr(record, name) for name in ("name", "origin", "operator", "operator_index")}
        item["quantization"] = record.quantization and record.quantization._asdict()
        item["internals"] = {name: listed(f"{stem}.{name}", x) for name, x in record.internals.items()}
        lines.append(json.dumps(item | value, default=np.ndarray.tolist))
    head = {"format": _FORMAT, "version": _VERSION, "subgraph": entry, "aliases": dict(trace.names.aliases)}
    tensors = ",\n".join(lines)
    return f'{json.dumps(head)[:-1]}, "tensors": [\n{tensors}\n]}}\n'.encode(), arrays


def is_manifest(data: bytes) -> bool:
    """A trace's, sound or not, rather than something else of that name."""
    return f'"{_FORMAT}"'.encode() in data


def decode_manifest(data: bytes, suffix: str, read: ArrayReader) -> Trace:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the manifest is not JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise InputError(f'the manifest is not a trace\'s: it lacks "format": "{_FORMAT}"')
    if (version := _field(document, "version", int)) != _VERSION:
        raise InputError(f"the trace has version {version}, and this tflrun reads only version {_VERSION}")
    entry, named = _field(document, "subgraph", int), _field(document, "aliases", dict)
    records = [_record(item, suffix, read) for item in _field(document, "tensors", list)]
    known = {record.tensor: record.name for record in records}  # without the model, there are no others
    aliases = {name: named[name] for name in named if (entry, _field(named, name, int)) in known}
    return Trace(TensorNames(known, entry, aliases), records)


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


def _record(item: Any, suffix: str, read: ArrayReader) -> Record:
    quantization = _field(item, "quantization", dict, NoneType)
    return Record(
        tensor=(_field(item, "subgraph", int), _field(item, "index", int)),
        name=_field(item, "name", str),
        origin=_field(item, "origin", str),
        operator=_field(item, "operator", str, NoneType),
        operator_index=_field(item, "operator_index", int, NoneType),
        quantization=None if quantization is None else _quantization(quantization),
        value=read(*_file(item, suffix)),
        internals={name: read(*_file(x, suffix)) for name, x in _field(item, "internals", dict).items()},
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


def _file(item: Any, suffix: str) -> tuple[str, str, Shape]:
    file, shape = _field(item, "file", str), _numbers(item, "shape")
    stem = file.removesuffix(suffix)
    if not file.endswith(suffix) or len(stem) > 100 or not _STEM.fullmatch(stem):
        raise InputError(
            f"the manifest names the file {file[:100]!r}; a trace's files are named by index, as 12{suffix}"
        )
    if len(shape) > MAX_RANK or min(shape, default=0) < 0:
        raise InputError(f"the manifest is damaged: {file} has the shape {shape!r:.60}")
    return file, _field(item, "type", str).upper(), tuple(shape)

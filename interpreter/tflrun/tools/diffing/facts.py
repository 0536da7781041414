"""What each part of the IR means, as a flat table in which equal meanings are equal values.

Every field of a dataclass is a fact unless `FOLLOWED` lists it, so a new one is compared from the start.
"""

from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np

from tflparse import ParseError, ir
from tflparse.formats.flexbuffer import decode_flexbuffer
from tflparse.formats.lifting import UNKNOWN_PREFIX
from tflparse.formats.lowering import VERSIONS
from tflparse.options import default_options, options_type, stated_type
from tflparse.references import TABLE_FIELDS, callee_options

Facts = dict[str, Any]  # by path, such as "quantization.scale". What is absent or empty has no entry

# These refer to other parts, or hold them. It is those parts that are compared, not their indices.
FOLLOWED = {
    ir.Model: {"subgraphs", "buffers", "signatures", "metadata", "packed_files"},
    ir.Subgraph: {"tensors", "operators", "inputs", "outputs"},
    ir.Operator: {"inputs", "outputs", "intermediates"},
    ir.Tensor: {"buffer"},
    ir.Signature: {"subgraph", "inputs", "outputs"},
}
_FLEXBUFFERS = "custom_options", "options.composite_attributes"


@cache
def _stated_fields(kind: type) -> list[str]:
    return [each.name for each in fields(kind) if each.compare and each.name not in FOLLOWED.get(kind, ())]


def _members(part: Any) -> dict[str, Any]:
    return {name: getattr(part, name) for name in _stated_fields(part.__class__)}


def flattened(value: Any, path: str = "", facts: Facts | None = None) -> Facts:
    facts = {} if facts is None else facts
    if isinstance(value, dict):
        for name, item in value.items():
            flattened(item, f"{path}.{name}" if path else name, facts)
    elif isinstance(value, str | int | None):
        if value or value == 0:
            facts[path] = value
    elif is_dataclass(value):
        flattened(_members(value), path, facts)
    elif isinstance(value, bytes | bytearray | memoryview):
        if len(value):
            facts[path] = bytes(value)
    elif not isinstance(value, list | tuple | np.ndarray):
        (facts[path],) = _as_stored([value])
    elif len(value) and (isinstance(value[0], dict) or is_dataclass(value[0])):
        facts[f"{path}.count"] = len(value)
        for position, item in enumerate(value):
            flattened(item, f"{path}[{position}]", facts)
    elif len(value):
        facts[path] = _as_stored(value)
    return facts


def _as_stored(items: Any) -> tuple[Any, ...]:
    """The schemas' floats are all float32. A NaN is spelled out, so that it equals another."""
    if all(type(item) in (int, str) for item in items):
        return tuple(items)
    array = np.asarray(items)
    if array.dtype.kind != "f":
        return tuple(array.tolist())
    with np.errstate(over="ignore"):
        return tuple(item if item == item else "nan" for item in array.astype(np.float32).tolist())


def model_facts(model: ir.Model) -> Facts:
    members = _members(model)
    is_tflite = members.pop("format") == "tflite"
    members["version"] = model.version if is_tflite else VERSIONS["tflite"]  # Circle's means nothing
    listed = dict.fromkeys(model.extra.get("metadata_buffer") or ())
    contents = [{"data": model.buffers[at] if 0 <= at < len(model.buffers) else at} for at in listed]
    members["extra"] = model.extra | {"metadata_buffer": contents}
    return flattened(members)


def companions(tensor: ir.Tensor) -> dict[str, int]:
    """The tensors in which blockwise quantisation keeps its numbers."""
    details = tensor.quantization.details if tensor.quantization else {}
    return {name: details[name] for name in TABLE_FIELDS if name in details}


def tensor_facts(tensor: ir.Tensor, has_data: bool) -> Facts:
    """All but its name, values and companions."""
    members = _members(tensor)
    del members["name"]
    if tuple(tensor.shape_signature or ()) == tuple(tensor.shape):
        del members["shape_signature"]
    is_known = members.pop("has_rank") or has_data
    facts = flattened(members)
    if is_known:
        facts.setdefault("shape", ())
    if tensor.quantization:
        for name in companions(tensor):
            del facts[f"quantization.details.{name}"]
        stored = tensor.quantization
        is_per_axis = max(map(len, (stored.scale, stored.zero_point, stored.min, stored.max))) > 1
        if not (is_per_axis or stored.details_type or (stored.scale and stored.quantized_dimension)):
            del facts["quantization.quantized_dimension"]
    return facts


def operator_facts(operator: ir.Operator, format: str, gives_int16: bool) -> Facts:
    """All but its tensors and the subgraphs that it calls."""
    members = _members(operator)
    members["operator"] = operator.label
    if members.pop("name") == "CUSTOM":
        del members["custom_code"]
    if operator.name.startswith(UNKNOWN_PREFIX):
        members["operator"] += f" of {format}"  # the formats number their operators differently
    options, proper = dict(operator.options), options_type(operator.name)
    if operator.options_type in ("", proper):
        options = default_options(proper) | options
        del members["options_type"]
    if gives_int16 and "pot_scale_int16" in options and not stated_type(operator):
        options["pot_scale_int16"] = False  # what LiteRT takes without a table, against the schema's default
    members["options"] = options | dict.fromkeys(calls(operator))
    if not any(operator.extra.get("mutating_variable_inputs") or ()):
        members["extra"] = operator.extra | {"mutating_variable_inputs": None}
    return flattened(members)


def calls(operator: ir.Operator) -> dict[str, tuple[int, ...]]:
    """The subgraphs that each option names."""
    named = _default_calls(operator.name) | callee_options(operator)
    return {name: tuple(at) if isinstance(at, list | tuple) else (at,) for name, at in named.items()}


def callees(operator: ir.Operator) -> list[int]:
    return [at for indices in calls(operator).values() for at in indices]


@cache
def _default_calls(name: str) -> dict[str, Any]:
    return callee_options(ir.Operator(name, options=default_options(options_type(name))))


def differing(first: Facts, second: Facts) -> dict[str, tuple[Any, Any]]:
    """Flexbuffer maps go by their keys, if those account for the difference."""
    found: dict[str, tuple[Any, Any]] = {}
    for path in first | second:
        if (one := first.get(path)) != (other := second.get(path)):
            maps = [_attributes(path, data) for data in (one, other) if path in _FLEXBUFFERS]
            by_key = differing(maps[0], maps[1]) if maps and maps[0] and maps[1] else {}
            found.update(by_key or {path: (one, other)})
    return found


def _attributes(path: str, data: Any) -> Facts:
    """Empty unless the data is a flexbuffer map."""
    try:
        value = decode_flexbuffer(data) if isinstance(data, bytes) else None
    except ParseError:
        return {}
    items = value.items() if isinstance(value, dict) else ()
    return {f"{path}.{key}": _attribute(item) for key, item in items}


def _attribute(value: Any) -> Any:
    if isinstance(value, str) and not value.isprintable():  # as the Edge TPU's code is stored
        return value.encode("utf-8", "surrogateescape")
    return value if isinstance(value, int | str | bytes) else repr(value)

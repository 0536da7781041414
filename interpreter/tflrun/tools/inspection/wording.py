"""An inspection's facts as short texts, the same in the terminal and on the page."""

import re
from collections.abc import Iterator
from typing import Any

from tflparse.formats.fields import FORMAT_TITLES
from tflparse.names import printable
from tflparse.references import TABLE_FIELDS
from tflrun.prepare import Shape
from tflrun.tools.inspection.summary import Memory, ModelSummary, TensorSummary
from tflrun.tools.survey.parts import value_text

_LONGEST_TEXT = 2000
_MOST_ITEMS = 64
_BINARY = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")  # surrogates stand for stray bytes
_CALLEE_ROLES = {"cond": "condition", "init": "initialiser", "subgraph": "body", "called": "computation"}


def bounded(text: str) -> str:
    """A model's text, with what would not show spelled out, and of a length that can be read."""
    kept = text[:_LONGEST_TEXT]
    rest = f"... ({len(text):,} characters)" if len(text) > len(kept) else ""
    return (kept if kept.isprintable() else printable(kept)) + rest


def option_text(value: Any) -> str:
    """Binary data is told by its size, even where the file calls it a string."""
    return bounded(_nested_text(value, is_inner=False))


def _nested_text(value: Any, is_inner: bool = True) -> str:
    if isinstance(value, str):
        if _BINARY.search(value):
            return _nested_text(re.sub("[\ud800-\udfff]", "?", value).encode())
        return f'"{value}"' if is_inner and not re.fullmatch(r"<[\d,]+ bytes>", value) else value
    if isinstance(value, bytes | memoryview):
        return f"<{len(value):,} bytes>"
    if not isinstance(value, dict | list | tuple):
        return "none" if value is None else value_text(value)
    rest = [f"... ({len(value):,} items)"] * (len(value) > _MOST_ITEMS)
    if isinstance(value, dict):
        pairs = [f"{key}: {_nested_text(item)}" for key, item in list(value.items())[:_MOST_ITEMS]]
        return f"{{{', '.join(pairs + rest)}}}"
    return f"[{', '.join([*map(_nested_text, value[:_MOST_ITEMS]), *rest])}]"


def calls(options: dict[str, int | tuple[int, ...]]) -> Iterator[tuple[str, int]]:
    """The part that each called subgraph plays, from the options that name them."""
    for name, value in options.items():
        word = name.partition("_")[0]
        role = _CALLEE_ROLES.get(word, word)
        if isinstance(value, tuple):
            yield from ((f"{role} {position}", index) for position, index in enumerate(value))
        else:
            yield role, value


def count_text(count: int | None) -> str:
    if count is None:
        return "?"
    power = min((len(str(count)) - 1) // 3, 4)
    whole, tenths = divmod((count * 20 // 1000**power + 1) // 2, 10)
    return f"{whole:,}.{tenths} {' kMGT'[power]}" if power else str(count)


def size_text(count: int | None) -> str:
    if count is None:
        return "?"
    power = min(max(count.bit_length() - 1, 0) // 10, 3)
    whole, tenths = divmod(count * 10 >> 10 * power, 10)
    return f"{whole:,}.{tenths} {' KMG'[power]}iB" if power else f"{count} B"


def shape_text(shape: Shape | None) -> str:
    return "?" if shape is None else f"[{','.join(map(str, shape))}]"


def type_text(tensor: TensorSummary) -> str:
    declared = tensor.shape_signature or ()
    dynamic = f", declared {shape_text(declared)}" if -1 in declared else ""
    return f"{tensor.type.lower()} {shape_text(tensor.shape)}{dynamic}" + ", sparse" * tensor.sparse


def quantization_text(tensor: TensorSummary) -> str:
    details = dict(tensor.quantization or {})
    scales, zero_points, axis = (details.pop(key, ()) for key in ("scale", "zero_point", "axis"))
    parts = [_details_text(kind, fields) for kind, fields in details.items()]
    if scales:
        along = f" ({len(scales)} along axis {axis})" if len(scales) > 1 else ""
        parts += [f"scale {_span(scales)}{along}", f"zero point {_span(zero_points or (0,))}"]
    return ", ".join(parts)


def _details_text(kind: str, fields: dict[str, Any]) -> str:
    """Blockwise scales and zero points are tensors of their own."""
    parts = [kind.removesuffix("Quantization").lower()]
    for name, value in fields.items():
        if name not in TABLE_FIELDS:
            parts.append(f"{name} {option_text(value)}")
        elif value != -1:
            parts.append(f"{name} #{value}")
    return ", ".join(parts).replace("_", " ")


def _span(values: tuple[float, ...]) -> str:
    return " to ".join(dict.fromkeys([value_text(min(values)), value_text(max(values))]))


def memory_text(memory: Memory) -> str:
    text = size_text(memory.peak_bytes) + f" ({memory.peak_bytes:,} bytes)" * (memory.peak_bytes >= 1024)
    if memory.operator is not None:
        text += f", at operator {memory.operator}"
    if memory.unknown_tensors:
        text += f", and {memory.unknown_tensors} tensors whose size only a run gives"
    return text + (f"; variables take {size_text(memory.variable_bytes)}" if memory.variable_bytes else "")


def overview(inspection: ModelSummary) -> Iterator[tuple[str, str]]:
    yield "format", f"{FORMAT_TITLES[inspection.format]}, version {inspection.version}"
    if inspection.member is not None:
        yield "member", inspection.member
    if inspection.file_bytes:
        yield "size", size_text(inspection.file_bytes)
    if inspection.description:
        yield "description", inspection.description
    if inspection.min_runtime_version:
        yield "minimum runtime", inspection.min_runtime_version
    operators = [operator for subgraph in inspection.subgraphs for operator in subgraph.operators]
    several = f" in {len(inspection.subgraphs)} subgraphs" * (len(inspection.subgraphs) != 1)
    yield "operators", f"{len(operators):,}{several}"
    yield "parameters", f"{inspection.parameters:,}"
    uncounted = sum(operator.macs is None for operator in operators)
    notes = ", each subgraph once" * bool(several)
    notes += f", without {uncounted:,} operator{'s' * (uncounted > 1)}" * bool(uncounted)
    yield "multiply-accumulates", f"{inspection.macs:,}{notes}"
    for subgraph in inspection.subgraphs[:1]:
        yield "peak activation memory", memory_text(subgraph.memory)
        yield "that leaves out", subgraph.memory.leaves_out
        yield "TFLite Micro's arena", "is not this peak: `tflrun check --for micro` gives it"


def members(inspection: ModelSummary) -> list[tuple[str, str]]:
    """Models come first."""
    rows = []
    for name, kind, size, properties in sorted(inspection.members, key=lambda each: each.kind != "model"):
        facts = [f"{key} {value_text(value)}" for key, value in properties.items() if key != "model_type"]
        rows.append((name, ", ".join([kind, size_text(size), *facts])))
    return rows


def extras(inspection: ModelSummary) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """Titled lists of what the model carries beside its graphs."""
    for signature in inspection.signatures:
        rows = [
            (f"{side[:-1]} {name}", f"#{index}")
            for side in ("inputs", "outputs")
            for name, index in signature[side].items()
        ]
        yield f"signature {signature['key']!r} (subgraph {signature['subgraph']})", rows
    for title, rows in (
        ("members", members(inspection)),
        ("metadata entries", [(name, size_text(size)) for name, size in inspection.metadata_entries.items()]),
        ("TFLITE_METADATA", list(_flattened("", inspection.metadata))),
        ("packed files", [(name, size_text(size)) for name, size in inspection.packed_files.items()]),
    ):
        if rows:
            yield title, rows


def _flattened(path: str, data: Any) -> Iterator[tuple[str, str]]:
    if isinstance(data, dict):
        for key, value in data.items():
            yield from _flattened(f"{path}.{key}".lstrip("."), value)
    elif isinstance(data, list | tuple) and any(isinstance(item, dict) for item in data):
        for position, item in enumerate(data):
            yield from _flattened(f"{path}[{position}]", item)
    elif data not in (None, "", "NONE"):
        yield path.replace("_metadata", ""), value_text(data)

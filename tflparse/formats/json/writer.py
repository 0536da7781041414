"""From a document (see `tflparse.formats.schema`) to strict JSON that flatc compiles."""

import json
import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tflparse.errors import UnsupportedError
from tflparse.formats.fields import pack, present_fields
from tflparse.formats.json.syntax import with_stand_ins
from tflparse.formats.schema import Document, Field, Schema

_INDENT = "  "
_BYTES_PER_LINE = 32
_BYTES_PER_PIECE = _BYTES_PER_LINE << 12
_BYTE_TEXTS = np.array([b"%d," % byte for byte in range(256)], "S4").view(np.uint32)  # padded with zeros
_QUIET_NAN = 0x7FC00000


def write_json(document: Document, schema: Schema) -> Iterator[bytes]:
    """The text, piece by piece."""
    for piece in _JsonWriter(schema).table(schema.root, document, "\n"):
        yield piece.encode() if isinstance(piece, str) else piece
    yield b"\n"


def _worth_stating(field: Field) -> bool:
    """Defaults that are written all the same: they tell the format, or help whoever reads the text."""
    return field.name in ("version", "opcode_index") or bool(field.names and field.default != "NONE")


class _JsonWriter:
    """`margin` is a line break with the indentation of the value being written."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def table(self, table: str, values: Document, margin: str) -> Iterator[str | bytes]:
        present = present_fields(self.schema, table, values, _worth_stating)
        inner = margin + _INDENT
        for index, (field, value) in enumerate(present):
            yield f'{"," if index else "{"}{inner}"{field.name}": '
            if field.holds_bytes:
                yield from _byte_vector(value, inner)
            elif field.kind == "union":
                yield from self.table(_member(field, values), value, inner)
            elif field.kind == "table":
                yield from (self.tables if field.vector else self.table)(field.type, value, inner)
            elif field.vector:
                yield f"[{', '.join(self.texts(field, value))}]"
            else:
                yield from self.texts(field, [value])
        yield margin + "}" if present else "{}"

    def tables(self, table: str, elements: list[Document], margin: str) -> Iterator[str | bytes]:
        for index, element in enumerate(elements):
            yield f"{',' if index else '['}{margin}{_INDENT}"
            yield from self.table(table, element, margin + _INDENT)
        yield margin + "]" if elements else "[]"

    def texts(self, field: Field, values: Sequence[Any]) -> list[str]:
        if field.kind == "string":
            return [json.dumps(with_stand_ins(value), ensure_ascii=False) for value in values]
        stored = np.frombuffer(pack(self.schema, field, values), f"<{field.code}")
        if field.code == "f":
            return [_float_text(value) for value in stored]
        if field.code == "?":
            return ["true" if value else "false" for value in stored]
        return [f'"{field.names[n]}"' if n in field.names else str(n) for n in stored.tolist()]


def _member(union: Field, siblings: Document) -> str:
    member = siblings[f"{union.name}_type"]
    if not isinstance(member, str):
        raise UnsupportedError(
            f"JSON cannot hold member {member} of {union.type}, which is newer than our tables"
        )
    return member


def _float_text(value: np.float32) -> str:
    """The shortest text that gives the same bits. Strict JSON has no NaN or infinity, but flatc unquotes."""
    if math.isinf(value):
        return '"inf"' if value > 0 else '"-inf"'
    if math.isnan(value):
        sign, bits = divmod(int(value.view(np.uint32)), 1 << 31)
        payload = bits & ~_QUIET_NAN
        return '"' + "-" * sign + (f'nan({payload:#x})"' if payload else 'nan"')
    text = np.format_float_scientific(value) if value and not 1e-4 <= abs(value) < 1e7 else _positional(value)
    # A reader that goes through float64 rounds twice, which on rare occasions needs more digits.
    survives = abs(value) < 3e38 and struct.pack("=f", float(text)) == value.tobytes()
    return text.replace(".e", "e") if survives else repr(float(value))


def _positional(value: np.float32) -> str:
    return np.format_float_positional(value, trim="0")


def _byte_vector(data: bytes | memoryview, margin: str) -> Iterator[str | bytes]:
    if len(data) <= _BYTES_PER_LINE:
        yield str(list(data))
        return
    yield "["
    line_start = np.frombuffer((margin + _INDENT).encode().ljust(64, b"\0"), np.uint32)
    line_start = line_start[line_start != 0]
    values = np.frombuffer(data, np.uint8)
    for start in range(0, len(values), _BYTES_PER_PIECE):
        piece = values[start : start + _BYTES_PER_PIECE]
        texts = np.pad(_BYTE_TEXTS[piece], (0, -len(piece) % _BYTES_PER_LINE)).reshape(-1, _BYTES_PER_LINE)
        lines = np.hstack([np.tile(line_start, (len(texts), 1)), texts]).tobytes().translate(None, b"\0")
        yield lines if start + len(piece) < len(values) else lines.removesuffix(b",")
    yield margin + "]"

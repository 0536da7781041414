"""From flatc's JSON to a document (see `tflparse.formats.schema`)."""

import math
import re
import struct
from typing import Any

from tflparse.errors import ParseError
from tflparse.formats.json.former_names import FORMER_NAMES
from tflparse.formats.json.syntax import Node, Word, place, read_tree
from tflparse.formats.schema import Document, Field, Schema, comparable, load_schema
from tflparse.limits import Limits
from tflparse.names import suggestion

_INTEGER = re.compile(r"[-+]?(?:0[xX](?P<hexadecimal>[0-9a-fA-F]{1,40})|[0-9]{1,40})")
_NAN_WITH_PAYLOAD = re.compile(r"(-?)nan\(0x([0-3]?[0-9a-f]{1,5})\)")
_TRUTHS = {"false": 0, "true": 1}
_RANGES = {"?": range(2)}
_RANGES |= {code: range(1 << 8 * struct.calcsize(code)) for code in "BHIQ"}
_RANGES |= {code.lower(): range(-_RANGES[code].stop // 2, _RANGES[code].stop // 2) for code in "BHIQ"}


class _Mismatch(Exception):
    """The text does not fit the schema."""

    def __init__(self, position: int, message: str) -> None:
        self.position = position
        self.message = message


def read_json(text: memoryview, format: str | None, limits: Limits) -> tuple[Document, Schema, set[str]]:
    """The document of a model in UTF-8 JSON, the schema that it follows, and the fields left out of it."""
    root = read_tree(text, limits)
    mismatches = []
    for candidate in [format] if format else _likely_formats(root):
        binder = _Binder(schema := load_schema(candidate))
        try:
            return binder.table(schema.root, root), schema, binder.unknown_fields
        except _Mismatch as mismatch:
            mismatches.append(mismatch)
    furthest = max(mismatches, key=lambda mismatch: mismatch.position)
    raise ParseError(f"{place(text, furthest.position)}: {furthest.message}")


def _likely_formats(root: Node) -> list[str]:
    """Circle's version is 0, which flatc leaves out. A name that only one format has overrules this."""
    version = root[0].get("version", ("0",))[0] if isinstance(root[0], dict) else None
    return ["circle", "tflite"] if version == "0" else ["tflite", "circle"]


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return repr(value[:80])
    return "an object" if isinstance(value, dict) else "an array"


def _is_null(value: Any) -> bool:
    return isinstance(value, Word) and value == "null"


def _float32(text: str) -> float:
    if nan := _NAN_WITH_PAYLOAD.fullmatch(text):
        bits = bool(nan[1]) << 31 | 0x7FC00000 | int(nan[2], 16)
        return comparable(struct.unpack("<f", struct.pack("<I", bits))[0])
    try:
        value = float.fromhex(text) if "x" in text.lower() else float(text)
        return comparable(struct.unpack("<f", struct.pack("<f", value))[0])
    except OverflowError:
        return -math.inf if text.startswith("-") else math.inf


class _Binder:
    """Gives each node the type that the schema has for it."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.former_names = FORMER_NAMES[schema.name]
        self.unknown_fields: set[str] = set()  # as the binary reader gives them

    def table(self, table: str, node: Node) -> Document:
        members, position = node
        if not isinstance(members, dict):
            raise _Mismatch(position, f"expected an object for {table}, found {_shown(members)}")
        fields = self.schema.fields(table)
        values = self.schema.defaults(table).copy()
        dropped_slots = []
        for name, member in members.items():
            if name == "$schema":
                continue
            field = fields.get(name) or self.former_field(table, name, member[1], members)
            if _is_null(member[0]):
                continue
            value = self.field(fields, field, member, members)
            if field.name not in values and value == field.default:
                continue  # deprecated or dropped, and flatc stores no default
            if field.name in fields:
                values[field.name] = value
            else:
                dropped_slots.append(field.slot)
        if dropped_slots:
            self.unknown_fields.add(f"field {min(dropped_slots)} of {table}")
        return values

    def former_field(self, table: str, name: str, position: int, siblings: dict[str, Node]) -> Field:
        fields, today = self.schema.fields(table), self.former_names.get(table, {}).get(name)
        if today is None:
            raise _Mismatch(position, f"{table} has no field {_shown(name)}{suggestion(name, fields)}")
        if isinstance(today, tuple):
            return Field(self.schema, today[0], (name, *today[1:]))
        if today in siblings:
            raise _Mismatch(position, f"field {today!r} is given twice: {name!r} is its former name")
        return fields[today]

    def field(self, fields: dict[str, Field], field: Field, node: Node, siblings: dict[str, Node]) -> Any:
        if field.vector:
            return self.vector(field, node)
        if field.kind != "union":
            return self.element(field, node)
        tag = fields[f"{field.name}_type"]
        if tag.name not in siblings:
            raise _Mismatch(node[1], f"{field.name} needs {tag.name} beside it")
        member = self.element(tag, siblings[tag.name])
        if member == "NONE" and not node[0]:
            return None
        if member not in self.schema.tables:
            raise _Mismatch(node[1], f"{field.name} cannot be read, since {tag.name} is {member}")
        return self.table(member, node)

    def vector(self, field: Field, node: Node) -> Any:
        elements, position = node
        if not isinstance(elements, list):
            raise _Mismatch(position, f"expected an array for {field.name}, found {_shown(elements)}")
        if field.holds_bytes:
            return b"".join(
                element[0] if isinstance(element[0], bytes) else bytes([self.element(field, element)])
                for element in elements
            )
        values = []
        for value, position in elements:
            for item in map(Word, value) if isinstance(value, bytes) else (value,):
                values.append(self.element(field, (item, position)))
        return values if field.kind == "table" else tuple(values)

    def element(self, field: Field, node: Node) -> Any:
        if field.kind == "table":
            return self.table(field.type, node)
        text, position = node
        if not isinstance(text, str) or (field.kind == "string" and isinstance(text, Word)):
            wanted = "a quoted string" if field.kind == "string" else "a single value"
            raise _Mismatch(position, f"expected {wanted} for {field.name}, found {_shown(text)}")
        if field.kind == "string":
            return text
        if field.code != "f":
            return self.integer(field, text.strip(), position)
        try:
            return _float32(text)
        except ValueError:
            raise _Mismatch(position, f"expected a number for {field.name}, found {_shown(text)}") from None

    def integer(self, field: Field, text: str, position: int) -> Any:
        if literal := _INTEGER.fullmatch(text):
            number = int(text, 16 if literal["hexadecimal"] else 10)
        else:
            number = self.named_number(field, text, position)
        allowed = _RANGES[field.code]
        if number not in allowed:
            raise _Mismatch(
                position, f"{field.name} takes {allowed.start} to {allowed.stop - 1}, not {number}"
            )
        return bool(number) if field.code == "?" else field.names.get(number, number)

    def named_number(self, field: Field, text: str, position: int) -> int:
        enum, _, name = text.rpartition(".")
        if enum not in self.schema.enums or (field.names and enum != field.type):
            enum, name = field.type, text
        numbers = self.schema.numbers(enum) if enum in self.schema.enums else _TRUTHS
        if (today := self.former_names.get(enum, {}).get(name, name)) in numbers:
            return numbers[today]
        if numbers is _TRUTHS:
            wanted = "true or false" if field.code == "?" else "an integer"
            raise _Mismatch(position, f"expected {wanted} for {field.name}, found {_shown(text)}")
        raise _Mismatch(position, f"{_shown(text)} is not a value of {field.name}{suggestion(name, numbers)}")

"""Derive one of tflparse's format tables from an upstream FlatBuffers schema.

python schema/derive_tables.py tflite path/to/schema.fbs
"""

import argparse
import re
import runpy
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tflparse.formats.json.former_names import FORMER_NAMES
from tflparse.formats.schema import amended, load_tables

TABLES_FOLDER = Path(__file__).resolve().parent.parent / "tflparse" / "formats" / "tables"

SCALAR_CODES = {
    "bool": "?", "byte": "b", "ubyte": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I",
    "long": "q", "ulong": "Q", "float": "f", "int8": "b", "uint8": "B", "int16": "h", "uint16": "H",
    "int32": "i", "uint32": "I", "int64": "q", "uint64": "Q", "float32": "f",
}  # fmt: skip

DECLARATION = re.compile(r"(enum|union|table|struct)\s+(\w+)\s*(?::\s*(\w+))?\s*(?:\(.*?\))?\s*\{([^}]*)\}")
MEMBER = re.compile(r"(\w+)\s*(?:=\s*(-?\d+))?\s*(?:\(deprecated\))?")
FIELD = re.compile(r"(\w+)\s*:\s*(\[?)\s*(\w+)\s*\]?\s*(?:=\s*([-+.\w]+))?\s*(?:\((.*)\))?")
ATTRIBUTE = re.compile(r"deprecated|force_align\s*:\s*(4|8|16)")  # the writer aligns every vector enough

Members = dict[str, dict[int, str]]  # of each enum or union
Tables = dict[str, Any]  # of one format; see README.md


def items(pattern: re.Pattern[str], body: str, separator: str) -> list[re.Match[str]]:
    """Split a declaration's body. Syntax that the tables cannot express stops the script."""
    matches = []
    for item in filter(None, map(str.strip, body.split(separator))):
        match = pattern.fullmatch(item)
        if not match:
            raise SystemExit(f"unsupported schema syntax: {item}")
        matches.append(match)
    return matches


def members(body: str, number: int) -> dict[int, str]:
    names = {}
    for member in items(MEMBER, body, ","):
        number = int(member[2] or number)
        names[number] = member[1]
        number += 1
    return names


def default_of(kind: str, text: str | None, enums: Members) -> Any:
    if kind in enums:
        return text if text and text.isidentifier() else enums[kind][int(text or 0)]
    if kind == "?":
        return text in ("true", "1")
    if kind == "f":
        return float(text or 0)
    return int(text or 0) if kind in SCALAR_CODES.values() else None


def slots(body: str, enums: Members, unions: Members, known: set[str]) -> tuple[tuple[Any, ...], ...]:
    rows: list[tuple[Any, ...]] = []
    for field in items(FIELD, body, ";"):
        name, vector, kind, default, attributes = field.groups()
        if kind not in known or (vector and kind in unions):
            raise SystemExit(f"unsupported field type: {field[0]}")
        kind = SCALAR_CODES.get(kind, kind)
        if kind in unions:
            rows.append((f"{name}_type", f"{kind}.tag", "NONE"))
        row = (name, f"[{kind}]", None) if vector else (name, kind, default_of(kind, default, enums))
        deprecated = any(match[0] == "deprecated" for match in items(ATTRIBUTE, attributes or "", ","))
        rows.append((*row, True) if deprecated else row)
    return tuple(rows)


def derive(schema: str) -> Tables:
    schema = re.sub(r"//[^\n]*|/\*.*?\*/", "", schema, flags=re.DOTALL)
    declared = DECLARATION.findall(schema)
    known = {name for kind, name, _, _ in declared if kind != "struct"} | {"string", *SCALAR_CODES}
    storage = {name: SCALAR_CODES[base] for kind, name, base, _ in declared if kind == "enum"}
    enums = {name: members(body, 0) for kind, name, _, body in declared if kind == "enum"}
    unions = {name: members(body, 1) for kind, name, _, body in declared if kind == "union"}
    tables = {name: slots(body, enums, unions, known) for kind, name, _, body in declared if kind == "table"}
    (identifier,) = re.findall(r'file_identifier\s+"(.{4})"', schema)
    (root,) = re.findall(r"root_type\s+(\w+)", schema)
    header = {"identifier": identifier, "root": root}
    return {"HEADER": header, "STORAGE": storage, "ENUMS": enums, "UNIONS": unions, "TABLES": tables}


def changes(old: dict[Any, Any], new: dict[Any, Any]) -> dict[Any, Any]:
    """What `amended` needs to make `new` of `old`."""
    return {
        key: changes(old[key], new[key]) if isinstance(old.get(key), dict) and key in new else new.get(key)
        for key in new | old
        if old.get(key) != new.get(key)
    }


def names(tables: Tables) -> dict[str, list[str]]:
    """What JSON may say in each table, enum and union."""
    return (
        {table: [row[0] for row in rows] for table, rows in tables["TABLES"].items()}
        | {enum: list(values.values()) for enum, values in tables["ENUMS"].items()}
        | {f"{union}.tag": list(tags.values()) for union, tags in tables["UNIONS"].items()}
    )


def lost_names(old: Tables, new: Tables, former: dict[str, dict[str, Any]]) -> Iterator[str]:
    """The names of `old` that are neither in `new` nor listed as former."""
    kept = names(new)
    renamed = {
        name: today for union in new["UNIONS"] for name, today in former.get(f"{union}.tag", {}).items()
    }
    for owner, listed in names(old).items():
        owner = renamed.get(owner, owner)
        if owner in kept:  # JSON does not name the others, except as members of a union
            known = {*kept[owner], *former.get(owner, ())}
            yield from (f"{name} in {owner}" for name in listed if name not in known)


def render(parts: Tables) -> str:
    """The text of a module."""
    lines = [
        '"""Written by schema/derive_tables.py; schema/README.md explains the layout."""',
        "",
        "# fmt: off",
    ]
    for name, entries in parts.items():
        lines.append(f"{name} = {{")
        for key, value in entries.items():
            # A number stays on the line of its name: the space between them is hidden from the wrapper.
            text = f"{key!r}: {value!r},".replace(": ", ":\0")
            lines += textwrap.wrap(text, 110, initial_indent=" " * 4, subsequent_indent=" " * 8)
        lines += ["}", ""]
    return "\n".join(lines).replace("\0", " ").replace("'", '"')


def update(format: str, tables: Tables, folder: Path = TABLES_FOLDER) -> None:
    """Circle is stored as its changes to TFLite, so an update of either restates the other."""
    path = folder / ("metadata.py" if format == "metadata" else "models.py")
    if format != "metadata":
        stored = runpy.run_path(str(path))
        tflite = {part: stored[part] for part in tables}
        circle = amended(tflite, {part: stored[f"CIRCLE_{part}"] for part in tables})
        tflite, circle = (tables, circle) if format == "tflite" else (tflite, tables)
        tables = tflite | {f"CIRCLE_{part}": changes(tflite[part], circle[part]) for part in tables}
    path.write_text(render(tables), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format", choices=["tflite", "circle", "metadata"])
    parser.add_argument("schema", type=Path, help="the upstream .fbs file")
    arguments = parser.parse_args()
    format, tables = arguments.format, derive(arguments.schema.read_text(encoding="utf-8"))
    if format in FORMER_NAMES and (
        lost := list(lost_names(load_tables(format), tables, FORMER_NAMES[format]))
    ):
        raise SystemExit(f"first list these in tflparse/formats/json/former_names.py: {'; '.join(lost)}")
    update(format, tables)


if __name__ == "__main__":
    main()

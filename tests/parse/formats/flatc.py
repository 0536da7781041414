"""The FlatBuffers compiler, and schemas for it."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from schema.derive_tables import SCALAR_CODES
from tflparse.formats.schema import load_tables

TYPE_NAMES = {code: name for name, code in SCALAR_CODES.items()}


def current_schema(format):
    """Upstream's, if the environment names it. It is not in the repository, so else our tables stand in."""
    path = os.environ.get(f"TFLRUN_{format.upper()}_FBS")
    return Path(path).read_text("utf-8") if path else schema_text(load_tables(format))


def schema_text(tables):
    def members(names):
        return ", ".join(f"{name} = {number}" for number, name in sorted(names.items()))

    def field(name, type, default, deprecated=False):
        element = type.strip("[]")
        text = f"{name}: {type.replace(element, TYPE_NAMES.get(element, element))}"
        if default is not None:
            text += f" = {str(default).lower() if type == '?' else default}"
        return text + " (deprecated)" * deprecated + ";"

    lines = [
        f"enum {enum}: {TYPE_NAMES[tables['STORAGE'][enum]]} {{ {members(names)} }}"
        for enum, names in tables["ENUMS"].items()
    ]
    lines += [f"union {union} {{ {members(names)} }}" for union, names in tables["UNIONS"].items()]
    lines += [
        f"table {table} {{ {' '.join(field(*row) for row in rows if not row[1].endswith('.tag'))} }}"
        for table, rows in tables["TABLES"].items()
    ]
    return "\n".join([*lines, 'file_identifier "{identifier}"; root_type {root};'.format(**tables["HEADER"])])


def flatc(schema, source, *flags):
    """What flatc makes of a file under the schema's text: the binary of JSON, or the JSON of a binary."""
    if not shutil.which("flatc"):
        pytest.skip("flatc is not on the path")
    (fbs := source.with_name("schema.fbs")).write_text(schema, "utf-8")
    folder = source.with_name("out")
    shutil.rmtree(folder, ignore_errors=True)
    job = ["--binary", fbs, source] if source.suffix == ".json" else ["--json", fbs, "--", source]
    subprocess.run(["flatc", "--no-warnings", "-o", folder, *flags, *job], check=True)
    (made,) = folder.iterdir()
    return made.read_bytes()

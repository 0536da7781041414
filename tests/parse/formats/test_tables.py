import importlib
import inspect
import re
import runpy
import shutil
from unittest.mock import Mock

import pytest

from schema.derive_tables import TABLES_FOLDER, derive, update
from tests.parse.formats.flatc import current_schema
from tflparse.formats.schema import amended, load_schema, load_tables

GENERATED = {"tflite": "ai_edge_litert.schema_py_generated", "circle": "circle_schema.v0_10.circle"}
SLOT_CODES = {
    "Bool": "?", "Int8": "b", "Uint8": "B", "Int32": "i", "Uint32": "I", "Int64": "q", "Uint64": "Q",
    "Float32": "f", "UOffsetTRelative": "offset",
}  # fmt: skip


def generated_module(format, name):
    package = GENERATED[format]
    return importlib.import_module(package if format == "tflite" else f"{package}.{name}")


@pytest.mark.parametrize("format", GENERATED)
def test_fields_equal_the_generated_bindings(format):
    schema = load_schema(format)
    for table in schema.tables:
        module = generated_module(format, table)
        for field in schema.fields(table).values():
            if field.deprecated:
                continue
            add = getattr(module, f"{table}Add{re.sub('(?:^|_)(.)', lambda m: m[1].upper(), field.name)}")
            builder = Mock()
            add(builder, 0)
            ((method, (slot, _, default), _),) = builder.method_calls
            inline = field.kind == "scalar" and not field.vector
            assert slot == field.slot, (table, field.name)
            assert SLOT_CODES[method[len("Prepend") : -len("Slot")]] == (field.code if inline else "offset")
            assert not inline or field.names.get(default, default) == field.default, (table, field.name)


@pytest.mark.parametrize("format", GENERATED)
def test_enums_and_unions_equal_the_generated_bindings(format):
    for enum, (_, names) in load_schema(format).enums.items():
        name = enum.removesuffix(".tag")
        members = inspect.getmembers(getattr(generated_module(format, name), name))
        theirs = {number: member for member, number in members if not member.startswith("_")}
        assert names.items() <= theirs.items(), enum
        assert all(number > max(names) for number in theirs.keys() - names.keys()), enum


@pytest.mark.parametrize("format", ["tflite", "circle", "metadata"])
def test_tables_are_what_the_script_derives(format):
    assert derive(current_schema(format)) == load_tables(format)


@pytest.mark.parametrize("format", ["tflite", "circle", "metadata"])
def test_an_update_with_the_same_tables_changes_nothing(tmp_path, format):
    folder = shutil.copytree(TABLES_FOLDER, tmp_path / "tables")
    update(format, load_tables(format), folder)
    for name in ("models.py", "metadata.py"):
        assert (folder / name).read_text("utf-8") == (TABLES_FOLDER / name).read_text("utf-8")


def test_an_update_of_tflite_leaves_circle_as_it_was(tmp_path):
    folder = shutil.copytree(TABLES_FOLDER, tmp_path / "tables")
    news = {"ENUMS": {"Padding": {1: "OTHER", 2: "NEW"}}, "TABLES": {"NewOptions": (), "AbsOptions": None}}
    update("tflite", newer := amended(load_tables("tflite"), news), folder)
    stored = runpy.run_path(str(folder / "models.py"))
    assert {part: stored[part] for part in newer} == newer
    assert amended(newer, {part: stored[f"CIRCLE_{part}"] for part in newer}) == load_tables("circle")


SAMPLE = """file_identifier "TEST"; root_type Root;
enum Mode : byte { OLD = -1, PLAIN, FAST }  // a comment
table Leaf {} union Choice { Leaf = 7 }
table Root { gone: int (deprecated); choice: Choice; mode: Mode = FAST; sizes: [long]; FIELD }"""


def test_derives_slots_and_defaults():
    module = derive(SAMPLE.replace("FIELD", "on: bool = true;"))
    assert module["STORAGE"] == {"Mode": "b"}
    assert module["ENUMS"] == {"Mode": {-1: "OLD", 0: "PLAIN", 1: "FAST"}}
    assert module["UNIONS"] == {"Choice": {7: "Leaf"}}
    assert module["TABLES"]["Root"] == (
        ("gone", "i", 0, True),
        ("choice_type", "Choice.tag", "NONE"),
        ("choice", "Choice", None),
        ("mode", "Mode", "FAST"),
        ("sizes", "[q]", None),
        ("on", "?", True),
    )


@pytest.mark.parametrize("field", ["a: int (id: 9);", "a: [Choice];", "a: double;", "a: [int:3];"])
def test_refuses_a_schema_that_the_tables_cannot_express(field):
    with pytest.raises(SystemExit, match="unsupported"):
        derive(SAMPLE.replace("FIELD", field))

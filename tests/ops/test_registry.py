"""The registry is complete and imports little, and the manual's list of operators is the registry."""

import os
import subprocess
import sys
import zipfile

import ai_edge_litert.schema_py_generated as schema
import pytest

from tests.generated_docs import PAGES, conditions, unexplained
from tests.support.corpus import FIXTURES, REPOSITORY
from tflrun.prepare.registry import definitions

# Codes that name no computation.
NOT_OPERATORS = {"CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES", "STABLEHLO_CUSTOM_CALL"}


def test_every_builtin_of_the_schema_is_defined():
    builtins = {name for name in vars(schema.BuiltinOperator) if name.isupper()}
    assert builtins - definitions().keys() == NOT_OPERATORS


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_generated_lists_are_current(page):
    assert page.read_text(encoding="utf-8") == PAGES[page](), "run `python -m tests.generated_docs`"


def test_each_sample_that_is_left_to_numpy_has_its_reason():
    assert unexplained(conditions()) == []
    assert {"PADV2", "SELECT"} <= set(unexplained([]))


def imported_by(script, path):
    """The modules of operators and targets that a fresh process imports from the packages in `path`."""
    script += "; import sys; print(*(m.__name__ for m in sys.modules.values() if sys.argv[1] in repr(m)))"
    environment = os.environ | {"PYTHONPATH": str(path)}
    command = [sys.executable, "-c", script, path.name]
    done = subprocess.run(
        command, cwd=path.parent, env=environment, capture_output=True, text=True, check=True
    )
    return {name for name in done.stdout.split() if name.startswith(("tflrun.ops.", "tflrun.targets."))}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("zipped") / "packages.zip"
    with zipfile.ZipFile(path, "w") as zipped:
        for root, package in ((REPOSITORY, "tflparse"), (REPOSITORY / "interpreter", "tflrun")):
            for file in (root / package).rglob("*"):
                if file.is_file() and "__pycache__" not in file.parts:
                    zipped.write(file, file.relative_to(root))
    return path


def test_rare_operators_and_targets_are_found_in_a_zip(archive):
    script = (
        "from tflrun.prepare.registry import find; from tflrun.targets import TARGETS, is_matched;"
        "assert find('SKIP_GRAM') and 'micro' in TARGETS and is_matched('micro', 'SVDF', 'INT8')"
    )
    assert {"tflrun.ops.text.features", "tflrun.targets.micro"} <= imported_by(script, archive)


def test_a_usual_network_imports_no_other_target_and_no_rare_family(archive):
    script = f"import tflrun; tflrun.load_model({str(FIXTURES / 'digits_int8.tflite')!r}, backend='numpy')"
    imported = imported_by(script, archive)
    assert "tflrun.ops.convolution" in imported
    rare = ("tflrun.targets.", "tflrun.ops.attention", "tflrun.ops.recurrent", "tflrun.ops.stablehlo")
    assert not [name for name in imported if name.startswith(rare)]

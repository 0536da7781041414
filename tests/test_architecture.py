"""Imports flow one way, and running a model imports little."""

import ast
import subprocess
import sys

from tests.support.corpus import FIXTURES, REPOSITORY

# Each may import itself and those before it.
LAYERS = [
    "tflparse",
    "tflrun.numerics",
    "tflrun.prepare",
    "tflrun.forms",
    "tflrun.ops",
    "tflrun.targets",
    "tflrun.native",
    "tflrun.engine",
    "tflrun",
    "tflrun.tools",
    "tflrun.cli",
    "tflrun.__main__",
]
ORACLES = {
    "ai_edge_litert",
    "tensorflow",
    "tflite",
    "tflite_runtime",
    "tflite_micro",
    "onert",
    "circle_schema",
}


def layer(module):
    return max((name for name in LAYERS if f"{module}.".startswith(f"{name}.")), key=len, default=None)


def imports():
    """Each module of the product, with each module that it imports."""
    for root, package in ((REPOSITORY, "tflparse"), (REPOSITORY / "interpreter", "tflrun")):
        for path in (root / package).rglob("*.py"):
            module = ".".join(path.relative_to(root).with_suffix("").parts)
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Import):
                    yield from ((module, alias.name) for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    assert node.level == 0, f"{module} has a relative import"
                    yield from ((module, f"{node.module}.{alias.name}") for alias in node.names)


def is_forbidden(module, imported):
    if imported.partition(".")[0] in ORACLES:
        return True
    if module.startswith("tflrun") and imported.startswith(("flatbuffers", "tflparse.formats.tables")):
        return True
    if module.startswith("tflrun.native") and imported.startswith("tflrun.ops"):
        return True  # forms are all that passes between them
    is_upwards = layer(imported) and LAYERS.index(layer(imported)) > LAYERS.index(layer(module))
    return is_upwards and module != "tflrun.__init__"


def test_imports_flow_one_way():
    pairs = set(imports())
    assert ("tflrun.model", "tflparse") in pairs
    assert sorted(pair for pair in pairs if is_forbidden(*pair)) == []


def test_a_plain_run_imports_no_extra():
    script = (
        "import sys; from tflrun.cli import main; main(sys.argv[1:]);"
        "print(sorted({'llvmlite', 'PIL', 'jinja2', 'ml_dtypes', 'tqdm', 'dask'} & sys.modules.keys()))"
    )
    arguments = [FIXTURES / "digits_float.tflite", "--input", FIXTURES / "digit.npy", "--backend", "numpy"]
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines()[-1] == "[]"

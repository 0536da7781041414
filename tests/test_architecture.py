"""Imports flow one way, packages keep to each other's public names, and running a model imports little."""

import ast
import graphlib
import subprocess
import sys
from collections import defaultdict
from functools import cache

import pytest

from tests.support.corpus import FIXTURES, REPOSITORY

# Each may import itself and those before it.
LAYERS = [
    "tflparse",
    "tflrun.numerics",
    "tflrun.prepare",
    "tflrun.forms",
    "tflrun.ops",
    "tflrun.targets",
    "tflrun.passes",
    "tflrun.native",
    "tflrun.engine",
    "tflrun",
    "tflrun.tools",
    "tflrun.cli",
    "tflrun.__main__",
]
OF_NAMED_TUPLES = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}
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


@cache
def sources():
    """Each module of the product, by name, with `__init__` spelt out."""
    return {
        ".".join(path.relative_to(root).with_suffix("").parts): path.read_text(encoding="utf-8")
        for root, package in ((REPOSITORY, "tflparse"), (REPOSITORY / "interpreter", "tflrun"))
        for path in (root / package).rglob("*.py")
    }


def imports(modules):
    """Each module, with each name that it imports anywhere: in functions and for type checkers too."""
    for module, source in modules.items():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module} has a relative import"
                yield from ((module, f"{node.module}.{alias.name}") for alias in node.names)


def home(modules, imported):
    """The module that an imported name is, or is in."""
    parent = imported.rpartition(".")[0]
    return next(
        (x for x in (imported, f"{imported}.__init__", parent, f"{parent}.__init__") if x in modules), None
    )


def package(module):
    return module.rpartition(".")[0]


def cycle(modules):
    needs = defaultdict(set)
    for module, imported in imports(modules):
        needs[module].add(home(modules, imported))
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in OF_NAMED_TUPLES


def trespasses(modules):
    """The private modules, functions and attributes that are used outside the package that defines them."""
    for module, imported in imports(modules):
        owner = home(modules, imported)
        if owner and package(owner) != package(module) and any(map(is_private, imported.split("."))):
            yield module, imported
    defined, used = defaultdict(set), []
    for module, source in modules.items():
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
                    defined[package(module)].add(name)
                case ast.Attribute(ast.Name("self"), name, ast.Store()):
                    defined[package(module)].add(name)
                case ast.Attribute(_, name) | ast.Call(ast.Name("getattr"), [_, ast.Constant(str(name)), *_]):
                    used.append((module, name))
    yield from (
        (module, name) for module, name in used if is_private(name) and name not in defined[package(module)]
    )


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
    pairs = set(imports(sources()))
    assert ("tflrun.model", "tflparse") in pairs
    assert sorted(pair for pair in pairs if is_forbidden(*pair)) == []


def test_no_modules_import_each_other():
    assert cycle(sources()) is None
    assert cycle({"p.a": "from p import b", "p.b": "def f():\n from p.a import g"})


def test_no_package_uses_another_ones_private_members():
    llvmlite_lock = ("tflrun.engine.backend", "_lock")  # a fork must hold it, and it has no public name
    assert sorted(trespasses(sources())) == [llvmlite_lock]


@pytest.mark.parametrize(
    "use", ["from p._b import f", "from p.a import _f", "x._held", "x._held = 1", "getattr(x, '_held')"]
)
def test_private_access_is_seen(use):
    modules = {"p.a": "def _f(self): self._held = 0", "p._b": "def f(): ..."}
    assert list(trespasses(modules | {"q.user": use}))
    assert not list(trespasses(modules | {"p.user": use}))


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

"""Answers the imports of LiteRT's packages."""

import os
import sys
import warnings
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from types import ModuleType

from tflrun.interpreter import _installed

# The release of each whose interface is answered.
_VERSIONS = {"ai_edge_litert": "2.4.1", "tflite_runtime": "2.14.0"}
# A spawned worker inherits `sys.path`, but no modules. What it finds in this folder calls `install` there.
_FOR_WORKERS = os.path.join(os.path.dirname(__file__), "_for_workers")


def install() -> None:
    """From now on, `ai_edge_litert.interpreter` and `tflite_runtime.interpreter` are tflrun's.

    Their `Interpreter` has LiteRT's own default arithmetic, which is the target "xnnpack".
    """
    if _FOR_WORKERS not in sys.path:
        sys.path.insert(1, _FOR_WORKERS)  # programs take the first entry for their own folder
    for name in _VERSIONS:
        module = f"{name}.interpreter"
        if sys.modules.get(module) not in (None, _installed):
            message = f"{module} was imported before install(), so code that has it already keeps LiteRT"
            warnings.warn(message, stacklevel=2)
        if not hasattr(sys.modules.get(name), "__path__"):
            sys.modules[name] = _package(name)
        sys.modules[module] = vars(sys.modules[name])["interpreter"] = _installed


def _package(name: str) -> ModuleType:
    """A real one keeps its other modules and its files. Its `__init__` is not run: that loads LiteRT."""
    real = PathFinder.find_spec(name, [folder for folder in sys.path if folder != _FOR_WORKERS])
    is_installed = real and real.submodule_search_locations
    package = module_from_spec(real if real and is_installed else ModuleSpec(name, None, is_package=True))
    vars(package)["__version__"] = _VERSIONS[name]
    return package

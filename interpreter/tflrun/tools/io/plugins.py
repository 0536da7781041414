"""Custom operators from a user's Python file."""

import os
import runpy
from collections.abc import Callable, Mapping
from typing import Any

from tflparse import InputError

_MODULE = "tflrun_plugin"


class _PluginFunction:
    """Pickles as its file and name, so that a model that uses it can go to another process."""

    def __init__(self, path: str, name: str, function: Callable[..., Any]) -> None:
        self._origin = path, name
        self.__wrapped__ = function  # where `inspect.signature` looks

    def __call__(self, *arrays: Any, **options: Any) -> Any:
        return self.__wrapped__(*arrays, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reload, self._origin


def _reload(path: str, name: str) -> Callable[..., Any]:
    return load_plugin(path)[name]


def load_plugin(path: str) -> dict[str, Callable[..., Any]]:
    """Run the file, and give its dictionary `custom_ops` if it has one, else its public functions by name."""
    try:
        names = runpy.run_path(path, run_name=_MODULE)
    except Exception as error:  # the user's code may raise anything
        raise InputError(f"plugin {path}: {type(error).__name__}: {error}") from error
    own = {name: value for name, value in names.items() if getattr(value, "__module__", None) == _MODULE}
    public = {name: value for name, value in own.items() if callable(value) and not name.startswith("_")}
    functions = names.get("custom_ops", names.get("CUSTOM_OPS", public))
    if not isinstance(functions, Mapping) or not functions or not all(map(callable, functions.values())):
        raise InputError(f"plugin {path} must define functions, or a dictionary of them named custom_ops")
    path = os.path.abspath(path)
    return {name: _PluginFunction(path, name, function) for name, function in functions.items()}

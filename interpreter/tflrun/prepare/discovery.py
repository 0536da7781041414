"""Finds the module that registers a name. Reading sources is far cheaper than importing them all."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterator
from functools import cache

_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))


def modules(package: str, first: tuple[str, ...] = ()) -> Iterator[str]:
    """The modules below a package, but for those whose name starts with an underscore."""
    for entry in dict.fromkeys([*first, *_entries(package)]):
        if entry.endswith(".py"):
            yield f"{package}.{entry[:-3]}"
        elif entry.isidentifier():
            yield from modules(f"{package}.{entry}")


def import_until(is_found: Callable[[], bool], package: str, word: str, first: tuple[str, ...] = ()) -> None:
    """Import the package's modules until `is_found()`, starting with those whose source has the word."""
    encoded = word.encode("ascii", "replace")
    for is_likely in (True, False):
        for module in modules(package, first):
            if is_found():
                return
            if not is_likely or encoded in _source(module):
                importlib.import_module(module)


@cache
def _entries(package: str) -> list[str]:
    names = os.listdir(os.path.join(_ROOT, *package.split(".")))
    return sorted(name for name in names if not name.startswith(("_", ".")))


@cache
def _source(module: str) -> bytes:
    with open(os.path.join(_ROOT, *module.split(".")) + ".py", "rb", buffering=0) as file:
        return file.read()

"""Read and write TFLite and Circle models, binary or JSON, as one graph IR."""

import importlib
from typing import TYPE_CHECKING, Any

from tflparse.errors import (
    ExecutionError,
    InputError,
    LimitError,
    ParseError,
    TflError,
    UnsupportedError,
    ValidationError,
)
from tflparse.formats.reading import parse
from tflparse.limits import Limits

if TYPE_CHECKING:
    from tflparse import edit
    from tflparse.builder import Builder
    from tflparse.formats.writing import save, serialize

__all__ = [
    "Builder",
    "ExecutionError",
    "InputError",
    "LimitError",
    "Limits",
    "ParseError",
    "TflError",
    "UnsupportedError",
    "ValidationError",
    "edit",
    "parse",
    "save",
    "serialize",
]

# What running a model does not need is imported on first use.
_MODULE_OF = {"Builder": "builder", "save": "formats.writing", "serialize": "formats.writing"}


def __getattr__(name: str) -> Any:
    if name in ("c_array", "edit", "metadata", "values"):
        return importlib.import_module(f"tflparse.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'tflparse' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tflparse.{_MODULE_OF[name]}"), name)

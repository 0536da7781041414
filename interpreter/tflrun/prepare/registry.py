"""Operator definitions by name."""

import importlib
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple, TypeVar

from tflrun.prepare.kernel import Kernel

Prepare = TypeVar("Prepare", bound=Callable[..., Kernel])
_PACKAGE = "tflrun.ops"
# A search imports these first, so that the usual networks pay for no others.
_MOST_USED = """
    matmul convolution shape.reshape activations.softmax pooling elementwise.arithmetic quantization
    reductions.reduce shape.padding shape.joins activations.sigmoids activations.rectifiers shape.slices
    resize elementwise.unary control.flow indexing.gather detection.postprocess
"""
_VARIADIC = 0x04  # the code flag of a function with *arguments


class Definition(NamedTuple):
    prepare: Callable[..., Kernel]
    types: tuple[str, ...]
    typed: int
    outputs: int | None
    widens: bool
    stateful: bool
    required: int  # operands that must be present
    named: int  # operands that the function names
    variadic: bool
    gaps: bool  # whether any of the further operands may be omitted


_definitions: dict[str, Definition] = {}
_import_once = cache(importlib.import_module)


def operator(
    *names: str,
    types: tuple[str, ...] = (),
    typed: int = 0,
    outputs: int | None = 1,
    widens: bool = False,
    stateful: bool = False,
) -> Callable[[Prepare], Prepare]:
    """Register `prepare(op, *operands)` under schema names, or "CUSTOM:name".

    The signature gives the operand count: those with the default None may be omitted, as may those of
    `*others: Operand | None`.

    types:    what operand number `typed` may be; anything if empty. The docs list them.
    outputs:  how many there must be; None for as many as the kernel gives shapes for.
    widens:   float16 and bfloat16 tensors appear as FLOAT32, and results are rounded back.
    stateful: it has effects or reads state, so it never folds.
    """

    def register(prepare: Prepare) -> Prepare:
        code = prepare.__code__
        named = code.co_argcount - 1
        required = named - len(prepare.__defaults__ or ())
        variadic = bool(code.co_flags & _VARIADIC)
        gaps = variadic and str(prepare.__annotations__[code.co_varnames[code.co_argcount]]).endswith("None")
        for name in names:
            _definitions[name] = Definition(
                prepare, types, typed, outputs, widens, stateful, required, named, variadic, gaps
            )
        return prepare

    return register


def find(name: str) -> Definition | None:
    modules = _modules()
    while name not in _definitions and (module := next(modules, None)):
        importlib.import_module(module)
    if definition := _definitions.get(name):
        _import_once(definition.prepare.__module__)  # another thread may be only half way through it
    return definition


def definitions() -> dict[str, Definition]:
    for module in _modules():
        importlib.import_module(module)
    return dict(_definitions)


def _modules() -> Iterator[str]:
    yield from (f"{_PACKAGE}.{name}" for name in _MOST_USED.split())
    import pkgutil

    folders = importlib.import_module(_PACKAGE).__path__
    yield from (module.name for module in pkgutil.walk_packages(folders, f"{_PACKAGE}."))

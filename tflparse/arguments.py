"""Holds the arguments of a public function to its annotations."""

import functools
import inspect
import operator
import os
import reprlib
import sys
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import islice
from types import GenericAlias, UnionType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tflparse.errors import InputError, TflError

Function = TypeVar("Function", bound=Callable[..., Any])

_GLANCE = 32  # items of a collection that are looked at before the call


class WrongType(InputError, TypeError, ValueError):
    """An argument is not of a type that the function takes."""


class _Kind(NamedTuple):
    name: str
    types: Any  # those whose instances surely are of this kind
    may_pass: Callable[[Any], bool] = lambda _: False  # as long as the function does not fail on it


def _is_number(x: Any) -> bool:
    return hasattr(x, "__float__") and np.size(x) == 1


def _is_array(x: Any) -> bool:
    """Of numbers or of text."""
    if isinstance(x, list | tuple | range):
        return all(map(_is_array, x[:_GLANCE]))
    return x is None or hasattr(x, "__array__") or np.isscalar(x) or isinstance(x, Sequence)


def _holds_bytes(x: Any) -> bool:
    return isinstance(x, Sequence) and all(isinstance(item, int) for item in islice(x, _GLANCE))


_KINDS: dict[Any, _Kind] = {
    bool: _Kind("true or false", int | np.bool_ | None, lambda _: True),
    int: _Kind("a whole number", int | np.integer, lambda x: _is_number(x) and x % 1 == 0),
    float: _Kind("a number", int | float | np.number, _is_number),
    str: _Kind("a string", str),
    bytes: _Kind("bytes", bytes | bytearray | memoryview | np.ndarray, _holds_bytes),
    os.PathLike: _Kind("a path", os.PathLike, lambda x: isinstance(x, bytes)),
    np.ndarray: _Kind("an array", np.ndarray, _is_array),
    np.dtype: _Kind("a dtype", np.dtype | type, lambda x: hasattr(x, "dtype")),
}
_KINDS[bytearray] = _KINDS[memoryview] = _KINDS[bytes]
_UNIONS = UnionType, typing.Union
_LISTS = Iterable, Collection, Sequence
_NAMES = {
    "builtins.NoneType": "None",
    "builtins.tuple": "a pair",
    "builtins.object": "an object",
    "collections.abc.Callable": "a function",
    "tflparse.ir.Model": "the IR (from `parse`, `Builder.build` or a loaded model's `ir`)",
    "tflrun.entry.EntryPoint": "a loaded model",
    "tflrun.model.Model": "a loaded model",
}
# Importing these takes long, so modules do that only for type checkers.
_DEFERRED = {"ArrayLike": np.ndarray, "DTypeLike": str | np.dtype, "Operand": int | np.ndarray | None}


def checked(function: Function) -> Function:
    """What is plainly wrong is refused first. What may pass, as None or 2.0, is blamed if the call fails."""

    @functools.wraps(function, updated=())
    def call(*arguments: Any, **keywords: Any) -> Any:
        _check(function, arguments, keywords, lenient=True)
        try:
            return function(*arguments, **keywords)
        except (TypeError, ValueError, AttributeError) as error:
            if not isinstance(error, TflError):
                _check(function, arguments, keywords, lenient=False)
            raise

    return typing.cast(Function, call)


def _check(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], lenient: bool) -> None:
    hints, positional, rest = _parameters(function)
    names = positional + [rest] * (len(arguments) - len(positional))
    for name, value in (*zip(names, arguments, strict=False), *keywords.items()):
        if name in hints and not _fits(value, hints[name], lenient):
            raise _wrong(name, value, hints[name]) from None


def whole(name: str, value: Any) -> int:
    """For calls that are too short to be `checked`."""
    try:
        return operator.index(value)
    except TypeError:
        raise _wrong(name, value, int) from None


def _wrong(name: str, value: Any, hint: Any) -> WrongType:
    is_plain = type(value).__module__ == "builtins" and type(value) is not object
    found = reprlib.repr(value) if is_plain else _described(type(value))
    return WrongType(f"{name} must be {_described(hint)}, not {found}")


@functools.cache
def _parameters(function: Any) -> tuple[dict[str, Any], list[str], str]:
    """The annotations, the positional parameters, and the one that takes any further arguments."""
    listed = inspect.signature(function).parameters.values()
    positional = [x.name for x in listed if x.kind <= x.POSITIONAL_OR_KEYWORD]
    rest = next((x.name for x in listed if x.kind == x.VAR_POSITIONAL), "")
    scope = vars(sys.modules[function.__module__])
    hints = {x.name: x.annotation for x in listed if x.annotation is not x.empty}
    hints = {name: eval(x, scope, _DEFERRED) if isinstance(x, str) else x for name, x in hints.items()}
    return hints, positional, rest


def _fits(value: Any, hint: Any, lenient: bool) -> bool:
    if hint is Any or (lenient and value is None):
        return True
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in _KINDS:
        return isinstance(value, _KINDS[kind].types) or (lenient and _KINDS[kind].may_pass(value))

    def all_fit(items: Iterable[Any], hint: Any) -> bool:
        return all(_fits(x, hint, lenient) for x in islice(items, _GLANCE if lenient else None))

    if kind in _UNIONS:
        return any(_fits(value, part, lenient) for part in parts)
    if kind is Mapping and hasattr(value, "items"):
        return all_fit(value.items(), GenericAlias(tuple, parts))
    if kind is Mapping:  # `dict` takes pairs too
        return lenient and _fits(value, GenericAlias(Iterable, GenericAlias(tuple, parts)), lenient)
    if kind is tuple:
        is_alike = isinstance(value, tuple | list if lenient else tuple) and len(value) == len(parts)
        return is_alike and all(_fits(x, part, lenient) for x, part in zip(value, parts, strict=True))
    if kind in _LISTS:
        is_ordered = hasattr(value, "__getitem__") and not isinstance(value, Mapping | bytes)
        if isinstance(value, str) or not np.iterable(value) or (kind is Sequence and not is_ordered):
            return False
        return not isinstance(value, Collection) or all_fit(value, parts[0])  # an iterator would be used up
    return isinstance(value, kind)


def _described(hint: Any) -> str:
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in _UNIONS:
        *others, last = dict.fromkeys(map(_described, parts))
        return f"{', '.join(others)} or {last}" if others else last
    if kind in _KINDS:
        return _KINDS[kind].name
    if kind is Mapping:
        return "a mapping" + (f" (each value {_described(parts[1])})" if parts[1] is not Any else "")
    if kind in _LISTS:
        return "a list" + (f" (each item {_described(parts[0])})" if parts[0] is not Any else "")
    return _NAMES.get(f"{kind.__module__}.{kind.__name__}", f"a {kind.__name__}")

"""Holds the arguments of a public function to its annotations."""

import functools
import inspect
import math
import operator
import os
import reprlib
import sys
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from types import UnionType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tflparse.errors import InputError, TflError
from tflparse.names import suggestion

Function = TypeVar("Function", bound=Callable[..., Any])


class WrongType(InputError, TypeError, ValueError):
    """An argument has a name or a type that the function does not take."""


def _number(x: Any) -> float:
    """NaN, unless it stands for one real number."""
    if isinstance(x, np.ndarray | np.generic):
        x = x.item() if x.size == 1 else None
    try:
        return math.nan if isinstance(x, str | bytes) else float(x)
    except (TypeError, ValueError, OverflowError, RuntimeError):  # the last is a PyTorch tensor's
        return math.nan


def _resembles_array(x: Any) -> bool:
    return np.isscalar(x) or any(hasattr(x, name) for name in ("__len__", "__array__", "__array_interface__"))


def _is_array(x: Any) -> bool:
    try:
        return np.asarray(x).dtype.kind not in "OSU"
    except ValueError:
        return False


class _Kind(NamedTuple):
    name: str
    surely: Callable[[Any], bool]
    maybe: Callable[[Any], bool] = lambda _: False


def _instance_of(types: Any) -> Callable[[Any], bool]:
    return lambda x: isinstance(x, types)


_KINDS: dict[Any, _Kind] = {
    bool: _Kind("true or false", _instance_of(int | np.bool_ | None), lambda _: True),
    int: _Kind("a whole number", _instance_of(int | np.integer), lambda x: math.modf(_number(x))[0] == 0),
    float: _Kind("a number", _instance_of(int | float | np.number), lambda x: not math.isnan(_number(x))),
    str: _Kind("a string", _instance_of(str)),
    bytes: _Kind("bytes", _instance_of(bytes | bytearray | memoryview | np.ndarray), lambda _: True),
    os.PathLike: _Kind("a path", _instance_of(os.PathLike), _instance_of(bytes)),
    np.ndarray: _Kind("an array of numbers", _is_array, _resembles_array),
    np.dtype: _Kind("a dtype", _instance_of(np.dtype | type), lambda _: True),
}
_KINDS[bytearray] = _KINDS[memoryview] = _KINDS[bytes]
_UNIONS = UnionType, typing.Union
_LISTS = Iterable, Collection, Sequence
_NAMES = {
    "builtins.NoneType": "None",
    "builtins.tuple": "a pair",
    "builtins.object": "an object",
    "collections.abc.Callable": "a function",
    "numpy.ndarray": "an array",
    "tflparse.ir.Model": "the IR (from `parse`, `Builder.build` or a loaded model's `ir`)",
    "tflrun.entry.EntryPoint": "a loaded model's entry point",
    "tflrun.model.Model": "a loaded model",
}
# Importing these takes long, so modules do that only for type checkers.
_DEFERRED = {"ArrayLike": np.ndarray, "DTypeLike": str | np.dtype, "Operand": int | np.ndarray | None}


def checked(function: Function) -> Function:
    """Names, numbers and our own classes are checked first, since a wrong one may just be stored.

    Much can stand for an array, a list or bytes, as can 2.0 for 2: those are blamed only if the call fails.
    """

    @functools.wraps(function, updated=())
    def call(*arguments: Any, **keywords: Any) -> Any:
        _check(function, arguments, keywords, lenient=True)
        try:
            return function(*arguments, **keywords)
        except (TypeError, ValueError, AttributeError, LookupError) as error:
            # An inner function's WrongType has that function's name for the argument.
            if isinstance(error, WrongType) or not isinstance(error, TflError):
                _check_keywords(function, keywords)
                _check(function, arguments, keywords, lenient=False)
            raise

    return typing.cast(Function, call)


def _check(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], lenient: bool) -> None:
    hints, positional, rest = _parameters(function)
    names = positional + [rest] * (len(arguments) - len(positional))
    for name, value in (*zip(names, arguments, strict=False), *keywords.items()):
        if name in hints and not _fits(value, hints[name], lenient):
            raise _wrong(name, value, hints[name]) from None


def _check_keywords(function: Any, keywords: Iterable[str]) -> None:
    known = inspect.signature(function).parameters
    if all(x.kind != x.VAR_KEYWORD for x in known.values()):
        refuse_unknown(keywords, known)


def refuse_unknown(keywords: Iterable[str], known: Collection[str]) -> None:
    for name in keywords:
        if name not in known:
            raise WrongType(f"there is no argument {name!r}{suggestion(name, known)}") from None


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def whole(name: str, value: Any) -> int:
    """For calls that are too short to be `checked`."""
    try:
        return operator.index(value)
    except TypeError:
        raise _wrong(name, value, int) from None


def _wrong(name: str, value: Any, hint: Any) -> WrongType:
    is_plain = type(value).__module__ == "builtins" and type(value) is not object
    found = reprlib.repr(value) if is_plain else _name_of(type(value))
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
        return (lenient and _KINDS[kind].maybe(value)) or _KINDS[kind].surely(value)
    if kind in _UNIONS:
        return any(_fits(value, part, lenient) for part in parts)
    if kind is Mapping and isinstance(value, Mapping):
        return all(_fits(key, parts[0], lenient) and _fits(x, parts[1], lenient) for key, x in value.items())
    if kind is tuple and isinstance(value, tuple) and len(value) == len(parts):
        return all(_fits(x, part, lenient) for x, part in zip(value, parts, strict=True))
    if kind in (*_LISTS, Mapping) and lenient:
        return np.iterable(value) or _resembles_array(value)
    if kind in _LISTS:
        is_list = isinstance(value, kind | np.ndarray) and np.iterable(value) and not isinstance(value, str)
        return is_list and (isinstance(value, Iterator) or all(_fits(x, parts[0], lenient) for x in value))
    return kind is not tuple and isinstance(value, kind)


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
    return _name_of(kind)


def _name_of(kind: type) -> str:
    return _NAMES.get(f"{kind.__module__}.{kind.__name__}", f"a {kind.__name__}")

"""Errors that are TflErrors, and also of the built-in types that LiteRT's callers catch."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from tflparse import InputError, TflError, UnsupportedError


class DelegateError(UnsupportedError, ValueError, OSError):
    """LiteRT documents a ValueError for a delegate that does not load, and raises OSError if it is absent."""


@cache
def _joined(kind: type, builtin: type) -> type:
    def reduce(error: TflError) -> tuple[object, ...]:
        return error_as, (builtin, str(error), kind), vars(error)

    if issubclass(kind, builtin):
        return kind
    return type(kind.__name__, (kind, builtin), {"__module__": __name__, "__reduce__": reduce})


def error_as(builtin: type, message: str, kind: type = InputError) -> TflError:
    return _joined(kind, builtin)(message)


def also_as(builtin: type, error: TflError) -> TflError:
    joined = error_as(builtin, str(error), type(error))
    vars(joined).update(vars(error))
    return joined


@contextmanager
def raised_as(builtin: type[Exception]) -> Iterator[None]:
    try:
        yield
    except TflError as error:
        raise also_as(builtin, error) from error.__cause__

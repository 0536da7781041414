"""`typing.NamedTuple`, for the classes that every start of a process defines.

The standard one compiles each annotation and a constructor, for each of about a hundred classes. Here, those
with as many fields share that work. Public classes keep to the standard one.
"""

from collections import namedtuple
from collections.abc import Iterable
from functools import cache
from types import FunctionType
from typing import TYPE_CHECKING, Any

__all__ = ["NamedTuple"]


class _Record(tuple[Any, ...]):
    __slots__ = ()
    _fields: tuple[str, ...]
    _repr_format: str

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        return self._repr_format % self

    @classmethod
    def _make(cls, values: Iterable[Any]) -> Any:
        return cls(*values)

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self, /, **changes: Any) -> Any:
        values = list(map(changes.pop, self._fields, self))
        return type(self)(*values, **changes)  # any left are unknown, and refused


@cache
def _standard(size: int) -> Any:
    return namedtuple("Standard", [f"field{position}" for position in range(size)])


class _RecordMaker(type):
    def __new__(cls, name: str, _: tuple[type, ...], namespace: dict[str, Any]) -> Any:
        record: Any = type(name, (_Record,), namespace | {"__slots__": ()})
        record._fields = fields = tuple(record.__annotations__)
        record.__match_args__ = fields  # type: ignore[misc]
        record._repr_format = f"{name}({', '.join(f'{field}=%r' for field in fields)})"
        defaults = tuple(namespace[field] for field in fields if field in namespace)
        if any(field in namespace for field in fields[: len(fields) - len(defaults)]):
            raise TypeError(f"the fields of {name} that have defaults must come last")

        # Borrow the accessors, and the constructor with its parameters renamed.
        standard = _standard(len(fields))
        for field, borrowed in zip(fields, standard._fields, strict=True):
            setattr(record, field, getattr(standard, borrowed))
        code = standard.__new__.__code__.replace(co_varnames=("_cls", *fields))
        constructor = FunctionType(code, standard.__new__.__globals__, "__new__", defaults)
        constructor.__qualname__ = f"{name}.__new__"
        record.__new__ = staticmethod(constructor)
        return record


if TYPE_CHECKING:
    from typing import NamedTuple
else:
    NamedTuple = type.__new__(_RecordMaker, "NamedTuple", (), {})

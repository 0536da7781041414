"""`typing.NamedTuple`, for the classes that every start of a process defines.

The standard one compiles each annotation and a constructor, which for all of ours took a sixth as long as
importing NumPy. Public classes keep to the standard one, for its signatures and help.
"""

from collections.abc import Iterable
from itertools import repeat
from operator import is_, itemgetter
from typing import TYPE_CHECKING, Any

__all__ = ["NamedTuple"]

_REQUIRED = object()


class _Record(tuple[Any, ...]):
    __slots__ = ()
    _fields: tuple[str, ...]
    _defaults: tuple[Any, ...]
    _template: str

    def __new__(cls, /, *values: Any, **named: Any) -> Any:
        if named or len(values) != len(cls._fields):
            given = len(values)
            values += tuple(map(named.pop, cls._fields[given:], cls._defaults[given:]))
            unset = any(map(is_, values[given:], repeat(_REQUIRED)))
            if named or unset or len(values) != len(cls._fields):
                raise TypeError(f"{cls.__name__} takes one value for each of {', '.join(cls._fields)}")
        return tuple.__new__(cls, values)

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        return self._template % self

    @classmethod
    def _make(cls, values: Iterable[Any]) -> Any:
        return cls(*values)

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self, /, **changes: Any) -> Any:
        values = list(map(changes.pop, self._fields, self))
        return type(self)(*values, **changes)  # any left are unknown, and refused


class _RecordMaker(type):
    def __new__(cls, name: str, _: tuple[type, ...], namespace: dict[str, Any]) -> Any:
        record: Any = type(name, (_Record,), namespace | {"__slots__": ()})
        record._fields = record.__match_args__ = fields = tuple(record.__annotations__)
        record._defaults = tuple(namespace.get(field, _REQUIRED) for field in fields)
        record._template = f"{name}({', '.join(f'{field}=%r' for field in fields)})"
        for position, field in enumerate(fields):
            setattr(record, field, property(itemgetter(position)))
        return record


if TYPE_CHECKING:
    from typing import NamedTuple
else:
    NamedTuple = type.__new__(_RecordMaker, "NamedTuple", (), {})

"""Lets a result that is a named tuple grow, although programs count on the number of its fields."""

from typing import Any, TypeVar

_Result = TypeVar("_Result", bound="WithAttributes")


class WithAttributes:
    """List it before the tuple. The class's annotated attributes are then copied and printed like fields."""

    def _asdict(self: Any) -> dict[str, Any]:
        declaring = next(kind for kind in type(self).__mro__ if WithAttributes in kind.__bases__)
        return {name: getattr(self, name) for name in (*self._fields, *declaring.__annotations__)}

    def _replace(self: _Result, **changes: Any) -> _Result:
        values = self._asdict() | changes
        copy = type(self)(*map(values.pop, self._fields))  # type: ignore[attr-defined]
        vars(copy).update(vars(self) | values)
        return copy

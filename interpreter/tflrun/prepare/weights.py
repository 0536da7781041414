"""One store for all that a model derives from its constants."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")


class WeightStore:
    """Finds what was read, folded or packed before, for any signature and any input shapes.

    A key names the source, such as a `Constant`, and the layout. Entries belong to the graphs and plans that
    use them, and go with the last of those.
    """

    def __init__(self) -> None:
        self._entries: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        entry = self._entries.get(key)
        return self._entries.setdefault(key, make()) if entry is None else entry

"""The base of the forms in `tflrun.forms`."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing_extensions import Self, dataclass_transform
else:

    def dataclass_transform(**_):  # only for type checkers, and Python 3.10 lacks it
        return lambda cls: cls


@dataclass_transform(frozen_default=True, eq_default=False)
class Form:
    """What a prepared operator computes, as data. Each subclass is a dataclass.

    Forms hold arrays and functions, so one equals only itself.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, eq=False, repr=False)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={x!r}' for name, x in vars(self).items())})"

    def replace(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)

"""How a target departs from LiteRT's reference kernels.

A definition marks as `@overridable` each step that some runtime does its own way, and says nothing of who.
The module of each target, in `tflrun.targets`, registers its own versions of those steps.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from tflrun.numerics.multiplication import DOUBLE_ROUNDING, Multiplication
from tflrun.prepare.op import Op
from tflrun.prepare.operand import Operand

P = ParamSpec("P")
T = TypeVar("T")
REFERENCE = "reference"


class Overridable(Generic[P, T]):
    """A step of preparing, `step(op, x, ...)`, where `x` is the operator's main input."""

    def __init__(self, reference: Callable[Concatenate[Op, Operand, P], T]) -> None:
        self.reference = reference

    def __call__(self, op: Op, x: Operand, /, *args: P.args, **kwargs: P.kwargs) -> T:
        for override in load_target(op.runtime.target).overrides_of(self, op.name, x.type):
            if (result := override(op, x, *args, **kwargs)) is not None:
                return result
        return self.reference(op, x, *args, **kwargs)


def overridable(reference: Callable[Concatenate[Op, Operand, P], T]) -> Overridable[P, T]:
    return Overridable(reference)


class Target:
    """A runtime whose integer arithmetic we reproduce. Where it says nothing, it is like its `base`.

    `matched` gives, for some types of the main input, the operators whose results are known to be the
    runtime's, bit for bit. A float input with quantised weights has the type HYBRID.
    """

    def __init__(
        self,
        base: Target | None = None,
        matched: Mapping[tuple[str, ...], str] | None = None,
        multiplication: Multiplication | None = None,
    ) -> None:
        inherited = base.multiplication if base else DOUBLE_ROUNDING
        self.multiplication: Multiplication = multiplication or inherited
        self.matched: set[tuple[str, str]] = set(base.matched if base else ())
        for types, names in (matched or {}).items():
            self.matched.update((name, type) for name in names.split() for type in types)
        self._base = base
        self._overrides: dict[tuple[object, str | None, str], Callable[..., Any]] = {}

    def overrides(
        self, step: Overridable[P, T], *types: str, only: str | None = None
    ) -> Callable[[Callable[Concatenate[Op, Operand, P], T | None]], Callable[..., T | None]]:
        """Register a version of the step for inputs of these types, and perhaps for `only` one operator.

        It gives None to decline, and the base target then decides.
        """

        def register(override: Callable[..., T | None]) -> Callable[..., T | None]:
            self._overrides.update({(step, only, type): override for type in types})
            return override

        return register

    def overrides_of(self, step: Overridable[..., T], name: str, type: str) -> list[Callable[..., T | None]]:
        """Those that apply, in the order to try them."""
        own = filter(None, (self._overrides.get((step, only, type)) for only in (name, None)))
        return [*own, *(self._base.overrides_of(step, name, type) if self._base else ())]


@cache
def load_target(name: str) -> Target:
    return Target() if name == REFERENCE else importlib.import_module(f"tflrun.targets.{name}").TARGET


def multiplication(op: Op) -> Multiplication:
    """What the target's kernels mean by MultiplyByQuantizedMultiplier."""
    return load_target(op.runtime.target).multiplication

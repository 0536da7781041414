"""A loaded model's subgraphs and state: the runtime that its operators see."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tflparse import Limits, ValidationError, ir
from tflparse.limits import DEFAULT_LIMITS
from tflrun.engine.backend import Backend
from tflrun.engine.budget import Budget
from tflrun.engine.routine import Routine
from tflrun.prepare import registry
from tflrun.prepare.state import State
from tflrun.prepare.weights import WeightStore


class Session(Budget):
    def __init__(
        self,
        model: ir.Model,
        backend: str = "numpy",
        threads: int = 1,
        target: str = "reference",
        custom_ops: Mapping[str, Callable[..., Any]] | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        super().__init__(model, limits)
        self.model = model
        self.format = model.format
        self.target = target
        self.state = State(self.keep)
        self.weights = WeightStore()
        self.backend = Backend(backend, threads, self.state, limits, self.weights)
        self._routines: dict[int, Routine] = {}
        self._custom: dict[str, registry.Definition] = {}
        if custom_ops:
            from tflrun.engine.custom import custom_definitions

            self._custom = custom_definitions(custom_ops, self)

    def definition(self, name: str) -> registry.Definition | None:
        return self._custom.get(name) or registry.find(name)

    def subgraph(self, index: int) -> Routine:
        if index not in self._routines:
            if not 0 <= index < len(self.model.subgraphs):
                raise ValidationError(
                    f"there is no subgraph {index}: the model has {len(self.model.subgraphs)}"
                )
            self._routines.setdefault(index, Routine(self, index))
        return self._routines[index]

    def forget_plans(self) -> None:
        for routine in list(self._routines.values()):
            routine.forget_plans()

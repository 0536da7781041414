"""The short way for a call whose inputs have the shapes of the one before."""

import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from tflrun.engine.budget import Budget
from tflrun.engine.plan import Plan
from tflrun.prepare import Array
from tflrun.prepare.state import State


class Repeat:
    """It holds the plan weakly, so that the runtime alone decides which plans to keep."""

    def __init__(
        self, state: State, budget: Budget, plan: Plan, fed: Mapping[int, Array], is_plain: bool, added: int
    ) -> None:
        """The call `is_plain` if it fed every input, and any value of their types will do."""
        self.shapes = [(index, x.shape) for index, x in fed.items()]
        self._kinds = [(x.shape, x.dtype) for x in fed.values()]
        self._plan, self._state, self._is_plain = weakref.ref(plan), state, is_plain
        self._budget, self._allowed_work = budget, budget.allowance(added)

    def run(self, arrays: tuple[Any, ...], are_checked: bool) -> list[Array] | None:
        """None if the plan is gone, the state no longer suits it, or the arrays may not."""
        plan, state = self._plan(), self._state
        if not plan or not (self._is_plain or are_checked):
            return None
        # Even an idle lock would show in the time of a small model.
        if (bare := plan.bare) and not state.has_lock:
            return bare(arrays, are_checked) if plan.epoch == state.epoch else None
        with state.lock:
            if plan.epoch != state.epoch:
                return None
            if bare:
                return bare(arrays, are_checked)
            if plan.whole:
                return self._budget.metered(self._allowed_work, plan.work, plan.whole, (arrays, are_checked))
            if are_checked or self._are_ready(arrays):
                return self._budget.metered(self._allowed_work, plan.work, self._step_through, (plan, arrays))
        return None

    def _are_ready(self, arrays: tuple[Any, ...]) -> bool:
        kinds = [(x.shape, x.dtype) for x in arrays if type(x) is np.ndarray and x.flags.carray]
        return len(kinds) == len(arrays) and kinds == self._kinds

    @np.errstate(all="ignore")
    def _step_through(self, plan: Plan, arrays: tuple[Array, ...]) -> list[Array]:
        with self._budget:
            return plan.owned(plan.run(arrays, self._state, False))

"""The short way for a call whose inputs have the shapes of the one before."""

import weakref
from collections.abc import Mapping
from typing import Any

from tflrun.engine.plan import Plan
from tflrun.prepare import Array
from tflrun.prepare.state import State


class Repeat:
    """It holds the plan weakly, so that the runtime alone decides which plans to keep."""

    __slots__ = ("_allowed_work", "_is_bare", "_is_plain", "_plan", "_state", "shapes")

    def __init__(
        self, state: State, plan: Plan, fed: Mapping[int, Array], is_plain: bool, allowed_work: int
    ) -> None:
        """The call `is_plain` if it fed every input, and any value of their types will do."""
        self.shapes = [(index, x.shape) for index, x in fed.items()]
        self._plan, self._state, self._allowed_work = weakref.ref(plan), state, allowed_work
        self._is_plain = is_plain
        # Code without jumps has one cost, which was within the limits, so it needs no budget.
        self._is_bare = is_plain and plan.whole is not None and not plan.whole.jumps

    def run(self, arrays: tuple[Any, ...], are_checked: bool) -> list[Array] | None:
        """None if the plan is gone, the state no longer suits it, or it cannot tell that the arrays do."""
        plan, state = self._plan(), self._state
        if self._is_bare and plan and plan.whole and plan.epoch == state.epoch and not state.has_lock:
            return plan.whole.call(arrays, are_checked)  # even an idle lock would show on a small model
        with state.lock:
            if not plan or plan.epoch != state.epoch or not (are_checked or self._is_plain):
                return None
            if self._is_bare and plan.whole:
                return plan.whole.call(arrays, are_checked)
            return plan.repeat(arrays, are_checked, state, self._allowed_work)

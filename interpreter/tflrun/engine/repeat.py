"""The short way for a call whose inputs have the shapes and types of the one before."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from tflrun.engine.plan import Plan
from tflrun.prepare import Array
from tflrun.prepare.state import State


class Repeat:
    """It holds the plan weakly, so that the runtime alone decides which plans to keep."""

    __slots__ = ("_allowed_work", "_plan", "_state", "kinds", "shapes")

    def __init__(
        self, state: State, plan: Plan, fed: Mapping[int, Array], is_plain: bool, allowed_work: int
    ) -> None:
        """The call `is_plain` if it fed every input, and any value of their types will do."""
        self._plan, self._state, self._allowed_work = weakref.ref(plan), state, allowed_work
        self.shapes = [(index, x.shape) for index, x in fed.items()]
        self.kinds: list[tuple[int, Any, Any]] | None = None  # of the arrays that need no converting
        if is_plain:
            self.kinds = [(position, x.shape, x.dtype) for position, x in enumerate(fed.values())]

    def run(self, arrays: Sequence[Array]) -> list[Array] | None:
        """None if the plan is gone, or the state is no longer ready for it."""
        plan, state = self._plan(), self._state
        if plan and plan.direct and not state.has_lock and plan.epoch == state.epoch:
            return plan.direct(arrays)  # even an idle lock would show in the time of a small model
        with state.lock:
            if not plan or plan.epoch != state.epoch:
                return None
            return plan.direct(arrays) if plan.direct else plan.repeat(arrays, state, self._allowed_work)

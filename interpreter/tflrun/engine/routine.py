"""A callable subgraph, with its analyses and plans cached by input shapes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tflparse.values import read_constant
from tflrun.engine.analysis import Analysis
from tflrun.engine.costs import check_size, tensor_bytes
from tflrun.engine.graph import Graph
from tflrun.engine.plan import Plan
from tflrun.prepare import Array, Operand, Shape

if TYPE_CHECKING:
    from tflrun.engine.session import Session

Feed = tuple[tuple[int, Shape], ...]  # tensor indices and their shapes, in the order that arrays come in
CACHED_PLANS = 8
_UNCOUNTED_WORK = 1 << 22  # that a compiled loop may do before it is charged


class Routine:
    def __init__(self, session: Session, index: int) -> None:
        self.session = session
        self.graph = Graph(session.model, index, session)
        self.plans_made = 0
        self._analyses: dict[tuple[Feed, int], Analysis] = {}
        self._plans: dict[tuple[Feed, bool], Plan] = {}

    @cached_property
    def inputs(self) -> list[Operand]:
        return [self.graph.tensor(index) for index in self.graph.subgraph.inputs]

    @cached_property
    def outputs(self) -> list[Operand]:
        return [self.graph.tensor(index) for index in self.graph.subgraph.outputs]

    def analyze(self, feed: Feed) -> Analysis:
        state = self.session.state
        # Preparing can reveal that a variable changes shape, which voids what was prepared before.
        while (analysis := self._analyses.get(key := (feed, state.plan_epoch))) is None:
            with self.session.nested():
                _remember(self._analyses, key, Analysis(self.graph, dict(feed)))
        return analysis

    def _feed(self, shapes: Sequence[Shape]) -> Feed:
        return tuple(dict(zip(self.graph.subgraph.inputs, shapes, strict=True)).items())

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        analysis = self.analyze(self._feed(shapes))
        return [analysis.shape(index) for index in self.graph.subgraph.outputs]

    def plan(self, feed: Feed, observed: bool = False) -> Plan:
        """The plan for the next call. It counts that call towards compiling."""
        plan = self._plans.get((feed, False))
        backend = self.session.backend
        if plan is None or plan.epoch != self.session.state.plan_epoch:
            analysis = self.analyze(feed)
            self.plans_made += 1
            self._plans.pop((feed, True), None)
            wait = backend.calls_before_compiling(analysis, self.plans_made, self.session.call.depth > 1)
            plan = Plan(analysis, backend.compiler(analysis, fused=True) if wait == 0 else None, False)
            plan.calls_until_compiled = wait
            _remember(self._plans, (feed, False), plan)
        elif self.session.call.is_repeat:
            pass
        elif plan.calls_until_compiled == 1:
            plan = Plan(plan.analysis, backend.compiler(plan.analysis, fused=True), False)
            self._plans[feed, False] = plan
            self._plans.pop((feed, True), None)
        elif plan.calls_until_compiled > 1:
            plan.calls_until_compiled -= 1
        if not observed:
            return plan
        if (watched := self._plans.get((feed, True))) is None:
            # The same backend as the unobserved plan, so that watching changes no result.
            compiler = (
                backend.compiler(plan.analysis, fused=False) if plan.calls_until_compiled == 0 else None
            )
            watched = Plan(plan.analysis, compiler, True)
            _remember(self._plans, (feed, True), watched)
        return watched

    def forget_plans(self) -> None:
        self._analyses.clear()
        self._plans.clear()

    def create_variables(self) -> None:
        """Give each variable tensor its initial value: its data if it has any, else a real zero."""
        state = self.session.state
        for index in self.graph.variables:
            if (self.graph.index, index) not in state.variables:
                tensor = self.graph.tensor(index)
                check_size(tensor, self.session.limits)
                self.session.spend(work=tensor.size, bytes=tensor_bytes(tensor))
                state.assign((self.graph.index, index), self._initial_value(tensor))

    def _initial_value(self, tensor: Operand) -> Array:
        if self.session.model.data(tensor.tensor):
            return read_constant(self.session.model, tensor.tensor, self.session.limits)
        value = np.full(tensor.shape, b"" if tensor.dtype == object else 0, tensor.dtype)
        # As LiteRT's ResetVariableTensor, only int8 starts from its zero point.
        if tensor.type == "INT8" and tensor.quantization:
            value[...] = tensor.quantization.zero_point[:1].astype(np.int8)[0]
        return value

    def initialize(self, analysis: Analysis) -> None:
        self.create_variables()
        for _, node, _ in analysis.stages:
            if node and node.kernel.initializes:
                node.kernel.run()

    def run(self, fed: dict[int, Array]) -> tuple[Plan, list[Array]]:
        session = self.session
        observer = session.call.observer
        if observer:
            fed = fed | {
                index: value
                for (subgraph, index), value in observer.overrides.items()
                if subgraph == self.graph.index
            }
        with session.nested():
            plan = self.plan(
                tuple([(index, array.shape) for index, array in fed.items()]), observer is not None
            )
            session.spend(plan.work, plan.bytes)
            session.call.bytes += plan.bytes
            try:
                if plan.needs_initializing:
                    self.initialize(plan.analysis)
                arrays = list(fed.values())
                return plan, plan.observe(arrays, observer) if observer else plan.run(arrays)
            finally:
                session.call.bytes -= plan.bytes

    def __call__(self, *arrays: Array) -> list[Array]:
        return self.run(dict(zip(self.graph.subgraph.inputs, arrays, strict=True)))[1]

    def repeat(
        self, condition: Any, arrays: Sequence[Array], most: int
    ) -> tuple[list[Array], int, bool] | None:
        session, feed = self.session, self._feed([array.shape for array in arrays])
        plan = self._plans.get((feed, False))
        if plan is None or plan.calls_until_compiled or session.call.observer:
            return None
        if condition not in plan.loops:
            test = condition.plan(condition._feed([array.shape for array in arrays]))
            plan.loops[condition] = session.backend.loop(plan, test), plan.work + test.work
        loop, work = plan.loops[condition]
        if loop is None:
            return None
        values, rounds, holds = loop.repeat(arrays, min(most, 1 + _UNCOUNTED_WORK // work))
        session.spend(rounds * work)
        return values, rounds, holds


def _remember(cache: dict[Any, Any], key: Hashable, value: object) -> None:
    """Keep the newest few. Other threads may be at the cache too."""
    for old in list(cache)[: max(0, len(cache) + 1 - CACHED_PLANS)]:
        cache.pop(old, None)
    cache[key] = value

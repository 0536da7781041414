"""Runs a side of a comparison, as often as it takes."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tflparse import ir
from tflrun.engine.calls import needed_subgraphs
from tflrun.model import Model
from tflrun.prepare import Array
from tflrun.tracing import Trace

Feed = Mapping[int, Any]


class Runner:
    """Traces one entry point, always from the same state."""

    def __init__(self, model: Model, signature: str | None) -> None:
        self.model = model
        self.entry = model.entry(signature)
        self.subgraph = self.entry.signature.subgraph
        self.graph = model.ir.subgraphs[self.subgraph]
        self._start: Mapping[Any, Any] | None = None  # if it is not the model's own

    @contextmanager
    def _from_start(self) -> Iterator[None]:
        with self.model.runtime.state.lock:
            state = self.model.state
            try:
                if self._start is not None:
                    self.model.state = self._start
                yield
            finally:
                self.model.state = state

    def trace(self, feed: Feed, **options: Any) -> Trace:
        with self._from_start():
            return self.entry.trace(feed, quantize=True, **options)

    @property
    def start(self) -> Mapping[Any, Any]:
        return self.model.state if self._start is None else self._start

    @property
    def has_state(self) -> bool:
        graphs = [self.model.ir.subgraphs[at] for at in needed_subgraphs(self.model.ir, [self.subgraph])]
        operators = (operator for graph in graphs for operator in graph.operators)
        return (
            bool(self.model.options.get("carry"))
            or any(tensor.is_variable for graph in graphs for tensor in graph.tensors)
            or any(x.name == "ASSIGN_VARIABLE" or self.has_own_memory(x) for x in operators)
        )

    def has_own_memory(self, operator: ir.Operator) -> bool:
        """As a ring buffer has. A plug-in counts as stateful only so that it is never folded."""
        plugged_in = self.model.options["custom_ops"]
        if operator.name != "CUSTOM" or operator.label in plugged_in or operator.custom_code in plugged_in:
            return False
        definition = self.model.runtime.definition(operator.label)
        return definition is not None and definition.stateful

    def after(self, feed: Feed, calls: int) -> "Runner":
        """One that starts from the state which those calls leave."""
        later = copy.copy(self)
        with self._from_start():
            for _ in range(calls):
                self.entry.trace(feed, quantize=True, match=())
            later._start = self.model.state
        return later

    def constant(self, index: int) -> Array:
        return self.model.runtime.tensor(self.subgraph, index).value

    def feed(self, inputs: Sequence[Any]) -> Feed:
        """Inputs as `invoke` takes them, by tensor index."""
        return {tensor.index: value for tensor, value in self.entry.match(inputs)}

"""Makes calls, and recovers their intermediate tensors afterwards by making them again under a trace."""

from collections.abc import Mapping, Sequence
from typing import Any

from tflparse import Limits, ir
from tflparse.lazy import cached_property
from tflrun.engine.support import RANDOM_OPERATORS
from tflrun.entry import EntryPoint
from tflrun.model import Model, load_model
from tflrun.prepare import Array
from tflrun.tensors import TensorId

# Without a seed these would give other values the second time, so their calls are traced at once.


class PastCall:
    """What it takes to repeat a call. Nobody may write to its arrays."""

    __slots__ = ("_arguments", "_entry", "_state", "_trace")

    def __init__(self, entry: EntryPoint, arguments: Sequence[Any]) -> None:
        self._arguments = arguments
        self._entry = entry
        self._state = entry.runtime.state.checkpoint()
        self._trace: Mapping[TensorId, Array] | None = None

    def run_traced(self) -> Mapping[TensorId, Array]:
        self._trace = self._entry.trace(*self._arguments)
        return self._trace

    def tensors(self) -> Mapping[TensorId, Array]:
        if self._trace is not None:
            return self._trace
        with self._entry.runtime.state.rewound(self._state):
            return self.run_traced()


class Caller:
    """The model that an interpreter's subgraphs share. As in LiteRT, only allocation checks it."""

    def __init__(self, parsed: ir.Model, preserves: bool, limits: Limits, **options: Any) -> None:
        self.ir, self.limits = parsed, limits
        self._options = options
        self.traces_at_once = preserves or any(
            operator.name in RANDOM_OPERATORS
            for subgraph in parsed.subgraphs
            for operator in subgraph.operators
        )
        self._calls: dict[int, PastCall] = {}  # the last call of each subgraph, the latest at the end

    @cached_property
    def model(self) -> Model:
        return load_model(self.ir, limits=self.limits, **self._options)

    def entry(self, subgraph: int) -> EntryPoint:
        entries = self.model, *self.model.signatures.values()
        return next(entry for entry in entries if entry.signature.subgraph == subgraph)

    def call(self, subgraph: int, entry: EntryPoint, arguments: Sequence[Any]) -> Sequence[Array]:
        call = PastCall(entry, arguments)
        self._calls.pop(subgraph, None)
        if self.traces_at_once:
            trace = call.run_traced()
            outputs: Sequence[Array] = [
                trace[subgraph, x].copy() for x in self.ir.subgraphs[subgraph].outputs
            ]
        else:
            outputs = entry.invoke(*arguments)
        self._calls[subgraph] = call
        return outputs

    def forget(self, subgraph: int) -> None:
        self._calls.pop(subgraph, None)

    def computed(self, subgraph: int, index: int) -> Array | None:
        """The last value of a tensor, which may be in a loop or branch of some other subgraph's call."""
        calls = [self._calls[subgraph]] if subgraph in self._calls else reversed(self._calls.values())
        found = (call.tensors().get((subgraph, index)) for call in calls)
        return next((value for value in found if value is not None), None)

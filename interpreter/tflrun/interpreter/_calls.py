"""Makes calls, and recovers their intermediate tensors afterwards by making them again under a trace."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tflparse import Limits, ir
from tflparse.lazy import cached_property
from tflrun.engine.runtime import Runtime
from tflrun.engine.support import RANDOM_OPERATORS
from tflrun.entry import EntryPoint
from tflrun.model import Model, load_model
from tflrun.prepare import Array
from tflrun.prepare.state import Checkpoint
from tflrun.tensors import TensorId

# Copying the state before every call would show in its time, so calls share a checkpoint.
_REPLAYED_BYTES = 1 << 20  # of their inputs
_LEAST_BYTES = _REPLAYED_BYTES // 32  # that one counts for
_NO_STATE: Checkpoint = {}, {}


class PastCall:
    """What it takes to repeat a call. Nobody may write to its arrays."""

    __slots__ = ("arguments", "before", "entry", "trace")

    def __init__(self, entry: EntryPoint, arguments: Sequence[Any], before: PastCall | Checkpoint) -> None:
        self.entry, self.arguments = entry, arguments
        self.before = before  # the state that it found, or the call that left it
        self.trace: Mapping[TensorId, Array] | None = None

    def tensors(self) -> Mapping[TensorId, Array]:
        if self.trace is None:
            earlier, before = [], self.before
            while isinstance(before, PastCall):
                earlier.append(before)
                before = before.before
            with self.entry.runtime.state.rewound(before):
                for call in reversed(earlier):
                    call.entry.invoke(*call.arguments)
                self.trace = self.entry.trace(*self.arguments)
        return self.trace


class Caller:
    """The model that an interpreter's subgraphs share. As in LiteRT, only allocation checks it."""

    def __init__(self, parsed: ir.Model, preserves: bool, limits: Limits, **options: Any) -> None:
        self.ir, self.limits = parsed, limits
        self._options = options
        # Without a seed, random operators would give other values the second time.
        self.traces_at_once = preserves or any(
            operator.name in RANDOM_OPERATORS
            for subgraph in parsed.subgraphs
            for operator in subgraph.operators
        )
        self._calls: dict[int, PastCall] = {}  # the last call of each subgraph, the latest at the end
        self._latest: PastCall | Checkpoint = _NO_STATE
        self._room = 0  # the bytes for further calls that follow from the latest
        self._most_room = 0 if self.traces_at_once else _REPLAYED_BYTES

    @cached_property
    def model(self) -> Model:
        return load_model(self.ir, limits=self.limits, **self._options)

    def entry(self, subgraph: int) -> EntryPoint:
        entries = self.model, *self.model.signatures.values()
        return next(entry for entry in entries if entry.signature.subgraph == subgraph)

    @cached_property
    def _runtime(self) -> Runtime:
        return self.model.runtime

    def call(self, subgraph: int, entry: EntryPoint, arguments: Sequence[Any], size: int) -> Sequence[Array]:
        """`size` is the bytes of the arguments. They are like the last call's, unless that is forgotten."""
        runtime = self._runtime
        last = self._calls.pop(subgraph, None) and runtime.last_calls.get(subgraph)
        room, self._room = self._room, 0  # no call may follow from one that has failed
        if not runtime.state.has_lock:
            self._latest = _NO_STATE
        elif room <= 0:
            room, self._latest = self._most_room, runtime.state.checkpoint()
        call = PastCall(entry, arguments, self._latest)
        outputs: Sequence[Array]
        if self.traces_at_once:
            call.trace = trace = entry.trace(*arguments)
            outputs = [trace[subgraph, x].copy() for x in self.ir.subgraphs[subgraph].outputs]
        else:
            repeated = last.run(arguments) if last and last.kinds else None
            outputs = entry.invoke(*arguments) if repeated is None else repeated
        self._calls[subgraph] = self._latest = call
        self._room = room - size - _LEAST_BYTES
        return outputs

    def forget(self, subgraph: int) -> None:
        self._calls.pop(subgraph, None)

    def note_reset(self) -> None:
        self._room = 0

    def checkpoint_each_call(self) -> None:
        """For a user who can change the state between calls, or wants each call's tensors."""
        self._room = self._most_room = 0

    def computed(self, subgraph: int, index: int) -> Array | None:
        """The last value of a tensor, which may be in a loop or branch of some other subgraph's call."""
        self.checkpoint_each_call()
        calls = [self._calls[subgraph]] if subgraph in self._calls else reversed(self._calls.values())
        found = (call.tensors().get((subgraph, index)) for call in calls)
        return next((value for value in found if value is not None), None)

"""Makes calls, and recovers their intermediate tensors afterwards by making them again under a trace."""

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


# What it takes to repeat a call: its entry point, its arguments, which nobody may write to, and the state
# that it found, as a checkpoint and the calls since. A plain tuple, since one is made for each call.
PastCall = tuple[EntryPoint, tuple[Any, ...], Checkpoint, "PastCall | None"]


def _traced_again(call: PastCall) -> Mapping[TensorId, Array]:
    entry, arguments, checkpoint, before = call
    earlier = []
    while before:
        earlier.append(before)
        before = before[3]
    with entry.runtime.state.rewound(checkpoint):
        for other, given, *_ in reversed(earlier):
            other.invoke(*given)
        return entry.trace(*arguments)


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
        self._traces: dict[int, Mapping[TensorId, Array]] = {}  # of those, once they are needed
        self._checkpoint: Checkpoint = {}, {}
        self._latest: PastCall | None = None  # since that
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

    def call(
        self, subgraph: int, entry: EntryPoint, arguments: tuple[Any, ...], size: int
    ) -> Sequence[Array]:
        """`size` is the bytes of the arguments."""
        runtime = self._runtime
        self._calls.pop(subgraph, None)
        room, self._room = self._room, 0  # no call may follow from one that has failed
        if room <= 0:  # as always once there are traces
            self._traces.pop(subgraph, None)
            self._checkpoint, self._latest, room = runtime.state.checkpoint(), None, self._most_room
        call = entry, arguments, self._checkpoint, self._latest
        outputs: Sequence[Array] | None
        if self.traces_at_once:
            trace = self._traces[subgraph] = entry.trace(*arguments)
            outputs = [trace[subgraph, x].copy() for x in self.ir.subgraphs[subgraph].outputs]
        elif (
            not (last := runtime.last_calls.get(subgraph)) or (outputs := last.run(arguments, False)) is None
        ):
            outputs = entry.invoke(*arguments)
        self._calls[subgraph] = call
        if runtime.state.has_lock:
            self._latest, room = call, room - size - _LEAST_BYTES
        self._room = room
        return outputs

    def forget(self, subgraph: int) -> None:
        self._calls.pop(subgraph, None)
        self._traces.pop(subgraph, None)

    def note_reset(self) -> None:
        self._room = 0

    def checkpoint_each_call(self) -> None:
        """For a user who can change the state between calls, or wants each call's tensors."""
        self._room = self._most_room = 0

    def computed(self, subgraph: int, index: int) -> Array | None:
        """The last value of a tensor, which may be in a loop or branch of some other subgraph's call."""
        self.checkpoint_each_call()
        for called in [subgraph] if subgraph in self._calls else reversed(self._calls):
            if called not in self._traces:
                self._traces[called] = _traced_again(self._calls[called])
            if (value := self._traces[called].get((subgraph, index))) is not None:
                return value
        return None

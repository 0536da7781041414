"""Records the tensors of a call."""

from __future__ import annotations

from collections.abc import Mapping

from tflrun.engine.plan import Event
from tflrun.prepare import Array
from tflrun.tensors import TensorId, TensorNames, TensorTable

Trace = TensorTable[Array]


class Recorder:
    def __init__(self, names: TensorNames) -> None:
        self.overrides: dict[TensorId, Array] = {}
        self._names = names
        self._values: dict[TensorId, Array] = {}

    def enter(self, subgraph: int, values: Mapping[int, Array]) -> None:
        self._values |= {(subgraph, index): value.copy() for index, value in values.items()}

    def see(self, event: Event) -> None:
        for tensor, value in zip(event.node.outputs, event.outputs, strict=True):
            self._values[event.node.place[0], tensor.index] = value.copy()

    def trace(self) -> Trace:
        return TensorTable(self._names, self._values)

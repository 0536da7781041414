"""Records the tensors of a call."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from tflparse import InputError, ir
from tflparse.limits import enforce
from tflrun.engine.feeds import convert, declared_shape
from tflrun.engine.observers import Event
from tflrun.engine.runtime import Runtime
from tflrun.infinities import check_finite, has_plus_infinity
from tflrun.prepare import Array, Operand, Shape
from tflrun.prepare.graph import Graph
from tflrun.prepare.node import Node
from tflrun.prepare.operand import Quantization
from tflrun.tensors import TensorId, TensorKey, TensorNames, TensorTable, UnknownTensor

RECORD_BYTES = 512  # what a record costs beside its values, so that a loop of scalars meets the limit too


class Record(NamedTuple):
    """One value that a tensor held."""

    tensor: TensorId
    name: str
    value: Array
    quantization: Quantization | None
    origin: str  # "input", "variable", "constant", "override", "operator", or "folded" if no input affects it
    operator: str | None  # the one that wrote it,
    operator_index: int | None  # and its place in the subgraph
    internals: Mapping[str, Array]

    @property
    def is_constant(self) -> bool:
        return self.origin in ("constant", "folded")

    @property
    def is_data(self) -> bool:
        """Not the handle of a resource, which means nothing outside its model."""
        return self.value.dtype != object or all(isinstance(item, bytes) for item in self.value.flat)


class Trace(TensorTable[Array]):
    """Each tensor's last value. `records` has every value, in the order that they arose."""

    def __init__(self, names: TensorNames, records: Sequence[Record]) -> None:
        super().__init__(names, {record.tensor: record.value for record in records})
        self.records = records
        self._history: dict[TensorId, list[Record]] = {}
        for record in records:
            self._history.setdefault(record.tensor, []).append(record)

    def _records_of(self, key: TensorKey) -> list[Record]:
        self[key]  # explains an absence
        return self._history[self.names.resolve(key)]

    def history(self, key: TensorKey) -> list[Array]:
        """All values of a tensor: in a loop, one for each iteration; of a variable, before and after."""
        return [record.value for record in self._records_of(key)]

    def internals(self, key: TensorKey) -> Mapping[str, Array]:
        """The accumulator, multiplier and shift of the integer layer that wrote a tensor, if kept."""
        return next((record.internals for record in self._records_of(key)[::-1] if record.internals), {})


class Stop(Exception):
    """The tensor to stop at has its value."""


class Recorder:
    """The observer behind `trace`, which explains the options."""

    def __init__(
        self,
        runtime: Runtime,
        names: TensorNames,
        *,
        match: TensorKey | Iterable[TensorKey] | None,
        constants: bool,
        internals: bool,
        stop_at: TensorKey | None,
        check_finite: bool,
    ) -> None:
        self.overrides: dict[TensorId, Array] = {}
        self.records: list[Record] = []
        self._runtime = runtime
        self._names = names
        self._wanted = None if match is None else _matching(runtime.model, names, match)
        self._constants = constants
        self._internals = internals
        self._last = None if stop_at is None else names.resolve(stop_at)
        self._check_finite = check_finite
        self._is_fed_infinity: bool | None = None  # known once the call has begun
        self._recorded_once: set[TensorId] = set()
        self._folded: set[TensorId] = set()
        self._bytes = 0

    def override(self, values: Mapping[TensorKey, Any], graph: Graph, quantize: bool) -> None:
        for key, value in values.items():
            subgraph, index = self._names.resolve(key)
            tensor = self._runtime.tensor(subgraph, index)
            array = convert(value, tensor, quantize)
            if subgraph != graph.key.subgraph:
                _check_override(tensor, array, declared_shape(tensor) or None)
            elif index in graph.tensors:
                _check_override(tensor, array, known.shape if (known := graph.tensors[index]) else None)
            else:
                raise InputError(f"tensor {tensor} cannot be overridden: no operator reads or writes it")
            self.overrides[subgraph, index] = array

    def enter(self, subgraph: int, values: Mapping[int, Array]) -> None:
        listed, started = self._runtime.subgraph(subgraph), []
        if self._check_finite and self._is_fed_infinity is None and subgraph == self._names.entry:
            fed = (value for index, value in values.items() if index in listed.inputs)
            self._is_fed_infinity = has_plus_infinity([*fed, *self.overrides.values()])
        for index, value in values.items():
            tensor = self._runtime.tensor(subgraph, index)
            if index in listed.inputs or tensor.is_variable:
                origin = "variable" if tensor.is_variable else "input"
                self._keep(
                    subgraph, tensor, value, "override" if (subgraph, index) in self.overrides else origin
                )
                started.append(tensor)
            elif index in listed.outputs:
                self._keep_constant(subgraph, tensor)
        self._stop_after(subgraph, started)

    def see(self, event: Event) -> None:
        node = event.node
        subgraph = node.op.place[0]
        operands = [(x, value) for x, value in zip(node.inputs, event.inputs, strict=True) if x]
        written = {tensor.index for tensor in node.outputs}
        for tensor, value in operands:
            if not tensor.is_variable:
                self._keep_constant(subgraph, tensor)
            elif value is not None and tensor.index not in written and node.op.definition.stateful:
                self._keep(subgraph, tensor, value, "variable")  # as the operator has updated it
        if is_folded := event.backend == "folded" and self._folds_alone(node):
            self._folded.update((subgraph, index) for index in written)
        for position, (tensor, value) in enumerate(zip(node.outputs, event.outputs, strict=True)):
            self._keep(subgraph, tensor, value, "folded" if is_folded else "operator", event)
            if (override := self.overrides.get((subgraph, tensor.index))) is not None:
                _check_override(tensor, override, value.shape)
                self._keep(subgraph, tensor, override, "override")
            elif self._check_finite:
                check_finite(event, position, bool(self._is_fed_infinity))
        self._stop_after(subgraph, [*node.outputs, *(tensor for tensor, _ in operands)])

    def _folds_alone(self, node: Node) -> bool:
        """From its own subgraph's constants. Those that a call hands over are inputs and results there."""
        subgraph = node.op.key.subgraph
        return node.kernel.ignores_values or all(
            (subgraph, x.index) in self._folded or self._is_stored(subgraph, x.index) or not x.size
            for x in node.operands
        )

    def _is_stored(self, subgraph: int, index: int) -> bool:
        is_input = index in self._runtime.subgraph(subgraph).inputs
        return self._runtime.tensor(subgraph, index).is_constant and not is_input

    def _stop_after(self, subgraph: int, tensors: list[Operand]) -> None:
        if self._last and any((subgraph, tensor.index) == self._last for tensor in tensors):
            raise Stop

    def _keep_constant(self, subgraph: int, tensor: Operand) -> None:
        key = subgraph, tensor.index
        if key in self._recorded_once:
            return
        self._recorded_once.add(key)
        stored = self._runtime.tensor(*key)
        if self._is_stored(*key):
            if key in self.overrides:
                self._keep(subgraph, stored, self.overrides[key], "override")
            elif self._constants and self._wants(key):
                self._keep(subgraph, stored, stored.value, "constant")

    def _wants(self, tensor: TensorId) -> bool:
        return self._wanted is None or tensor in self._wanted

    def _keep(
        self, subgraph: int, tensor: Operand, value: Array, origin: str, event: Event | None = None
    ) -> None:
        key = subgraph, tensor.index
        if not self._wants(key) or (origin == "folded" and not self._constants):
            return
        internals: dict[str, Array] = {}
        if origin != "constant":  # those are read-only, and the model holds them anyway
            if self._internals and event and event.node.kernel.internals:
                self._reserve(8 * value.size)
                internals = event.node.kernel.internals(*event.inputs)
            self._reserve(RECORD_BYTES + value.nbytes + _text_bytes(value))
            value = np.array(value, order="C")
        label, position = (event.node.op.name, event.node.op.place[1]) if event else (None, None)
        self.records.append(
            Record(key, tensor.tensor.name, value, tensor.quantization, origin, label, position, internals)
        )

    def _reserve(self, size: int) -> None:
        self._bytes += size
        what = "bytes of the trace (a pattern would keep fewer tensors)"
        enforce("total_bytes", self._bytes, self._runtime.limits.total_bytes, what)


def _text_bytes(value: Array) -> int:
    return sum(len(item) for item in value.flat if isinstance(item, bytes)) if value.dtype == object else 0


def _check_override(tensor: Operand, value: Array, shape: Shape | None) -> None:
    if shape not in (None, value.shape):
        raise InputError(
            f"tensor {tensor} has shape {list(shape or ())}, and its override has {list(value.shape)}"
        )


def _matching(model: ir.Model, names: TensorNames, match: TensorKey | Iterable[TensorKey]) -> set[TensorId]:
    titles: dict[TensorId, list[str]] = {}
    for number, subgraph in enumerate(model.subgraphs):
        titles |= {(number, index): [tensor.name] for index, tensor in enumerate(subgraph.tensors)}
        for operator in subgraph.operators:
            for index in operator.outputs:
                titles.get((number, index), []).append(operator.label)

    def find(pattern: TensorKey) -> Iterable[TensorId]:
        try:
            return [names.resolve(pattern)]
        except UnknownTensor:
            if isinstance(pattern, str):
                for glob in (pattern, f"*{pattern}*"):
                    if found := [
                        tensor
                        for tensor, texts in titles.items()
                        if any(text == pattern or fnmatchcase(text, glob) for text in texts)
                    ]:
                        return found
            raise

    patterns: Any = [match] if isinstance(match, str | int | np.integer) else match
    return {tensor for pattern in patterns for tensor in find(pattern)}

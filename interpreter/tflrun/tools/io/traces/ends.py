"""Finds a model's inputs and outputs in a saved trace: its own, or that of the model it was cut from."""

import re

import numpy as np

from tflparse import InputError, Limits, ir
from tflparse.listing import listed
from tflparse.names import TensorId
from tflrun.prepare import Array
from tflrun.tools.differences import real_values, scaling
from tflrun.tools.io.inputs.preparation import Reading
from tflrun.tools.io.npz import Npz
from tflrun.tools.io.ports import Port
from tflrun.tools.io.traces.loading import ArrayStore, is_trace_archive, is_trace_folder
from tflrun.tracing import Record

# What `extract` calls a tensor that its name did not identify: that name, and where the tensor was.
_MARKED = re.compile(r"(.*)@(?:(\d{1,9}):)?(\d{1,9})", re.DOTALL)


class TracedEnds:
    """An index counts only in the model that was traced. In any other, a tensor is known by its name."""

    def __init__(self, store: ArrayStore, model: ir.Model) -> None:
        def located(*file: object) -> Array:
            return np.fromiter(file, object)  # in place of the values, since few are wanted

        self._store, trace = store, store.trace(located)
        assert trace is not None
        self._names = trace.names
        self._is_own = all(_is_from(model, record) for record in trace.records)
        self._records: dict[TensorId, list[Record]] = {}
        for record in trace.records:
            self._records.setdefault(record.tensor, []).append(record)
        self._by_name: dict[str, list[TensorId]] = {}
        for tensor, records in self._records.items():
            self._by_name.setdefault(records[0].name, []).append(tensor)

    def find(self, port: Port) -> TensorId | None:
        own, name = (port.subgraph, port.index), port.tensor.tensor.name
        if self._is_own and port.subgraph == self._names.entry:
            return own if own in self._records else None
        found = self._by_name.get(name, [])
        if not found and (marked := _MARKED.fullmatch(name)):
            source = int(marked[2] or 0), int(marked[3])
            return source if source in self._by_name.get(marked[1], ()) else None
        if len(found) > 1 or (found and not name):
            labels = [self._names.label(tensor) for tensor in found]
            raise InputError(
                f"it is another model's trace, where {port} may be any of {listed(labels)}; "
                f"choose, as in '#{port.index}=TRACE.npz:{labels[0]}', or give one file of a folder"
            )
        return found[0] if found else None

    def require(self, port: Port, key: str | None = None) -> TensorId:
        """`key` names a tensor of the trace."""
        tensor = self.find(port) if key is None else self._names.resolve(key)
        if tensor is None:
            raise InputError(f"the trace has no value for {port}")
        return tensor

    def read(self, tensor: TensorId, port: Port) -> Reading:
        record = self._record(tensor, port.side)
        value, steps = self._store.read(*record.value), []
        if tensor != (port.subgraph, port.index) or not self._is_own:
            steps.append(f"the trace's tensor {self._names.label(tensor)}")
        if record.quantization and scaling(record.quantization) != scaling(port.tensor.quantization):
            value = real_values(value, record.quantization).astype(np.float32)
            steps.append("dequantised, as its scale is another")
        return Reading(value, steps)

    def _record(self, tensor: TensorId, side: str) -> Record:
        """An input is what operators first read, and an output what they wrote: in a loop, the first time."""
        records = self._records[tensor]
        if side == "input":
            return next((record for record in records if record.origin == "override"), records[0])
        written = [record for record in records if record.origin != "override"] or records
        return written[-1 if tensor[0] == self._names.entry else 0]


def traced_ends(path: str, archive: Npz | None, model: ir.Model, limits: Limits) -> TracedEnds | None:
    """None unless that archive, or else the folder at `path`, is a saved trace."""
    is_trace = is_trace_archive(archive, limits) if archive else is_trace_folder(path)
    return TracedEnds(ArrayStore(path, limits, archive), model) if is_trace else None


def _is_from(model: ir.Model, record: Record) -> bool:
    """Whether the model has a tensor of that name at that place, which gets its value in the same way."""
    subgraph, index = record.tensor
    if not (0 <= subgraph < len(model.subgraphs) and 0 <= index < len(model.subgraphs[subgraph].tensors)):
        return False
    graph, at = model.subgraphs[subgraph], record.operator_index
    if graph.tensors[index].name != record.name:
        return False
    if at is None:
        return record.origin != "input" or index in graph.inputs
    return any(x.label == record.operator and index in x.outputs for x in graph.operators[at : at + 1])

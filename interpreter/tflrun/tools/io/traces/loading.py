"""Reads saved traces back."""

from __future__ import annotations

from collections.abc import Sequence

from tflparse import InputError, Limits, ir
from tflparse.files import FilePath
from tflparse.limits import DEFAULT_LIMITS
from tflrun.prepare import Array
from tflrun.tensors import TensorId, TensorNames
from tflrun.tools.io.files import naming
from tflrun.tools.io.traces.manifest import Manifest, Stored
from tflrun.tools.io.traces.stores import Store
from tflrun.tracing import Record, Trace


class _SavedNames(TensorNames):
    """Without the model, only the recorded tensors are known."""

    def __init__(self, manifest: Manifest, records: Sequence[Record]) -> None:
        self._known = {record.tensor: record.name for record in records}
        aliases = {name: i for name, i in manifest.aliases.items() if (manifest.subgraph, i) in self._known}
        super().__init__(ir.Model(), manifest.subgraph, aliases)

    def name(self, tensor: TensorId) -> str:
        return self._known[tensor]

    def _exists(self, subgraph: int, index: int) -> bool:
        return (subgraph, index) in self._known

    def _index_names(self) -> dict[str, list[TensorId]]:
        named: dict[str, list[TensorId]] = {}
        for tensor, name in self._known.items():
            named.setdefault(name, []).append(tensor)
        return named


def load_trace(path: FilePath, *, limits: Limits = DEFAULT_LIMITS) -> Trace:
    """A trace that `save_trace` wrote as a .npz file or a folder."""
    with naming(path):
        store = Store(path, limits)
        if (manifest := store.manifest()) is None:
            raise InputError("it has no manifest, so it is not a saved trace")
        return read_trace(store, manifest)


def read_trace(store: Store, manifest: Manifest) -> Trace:
    def read(stored: Stored) -> Array:
        return store.read(stored.stem + store.suffix, stored.type, stored.shape)

    records = [
        Record(
            (entry.subgraph, entry.index),
            entry.name,
            read(entry.array),
            entry.quantization,
            entry.origin,
            entry.operator,
            entry.operator_index,
            {name: read(stored) for name, stored in entry.internals.items()},
        )
        for entry in manifest.entries
    ]
    return Trace(_SavedNames(manifest, records), records)

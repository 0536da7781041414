"""Reads saved traces back."""

from __future__ import annotations

from tflparse import InputError, Limits
from tflparse.files import FilePath
from tflparse.limits import DEFAULT_LIMITS
from tflparse.names import TensorNames
from tflrun.prepare import Array
from tflrun.tools.io.files import naming
from tflrun.tools.io.traces.manifest import Manifest, StoredArray
from tflrun.tools.io.traces.stores import ArrayStore
from tflrun.tracing import Record, Trace


def load_trace(path: FilePath, *, limits: Limits = DEFAULT_LIMITS) -> Trace:
    """A trace that `save_trace` wrote as a .npz file or a folder."""
    with naming(path):
        store = ArrayStore(path, limits)
        if (manifest := store.manifest()) is None:
            raise InputError("it has no manifest, so it is not a saved trace")
        return read_trace(store, manifest)


def read_trace(store: ArrayStore, manifest: Manifest) -> Trace:
    def read(stored: StoredArray) -> Array:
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
    known = {record.tensor: record.name for record in records}  # without the model, there are no others
    aliases = {name: i for name, i in manifest.aliases.items() if (manifest.subgraph, i) in known}
    return Trace(TensorNames(known, manifest.subgraph, aliases), records)

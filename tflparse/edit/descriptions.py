"""Keeps TFLITE_METADATA true of a model that has changed."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tflparse.arguments import checked
from tflparse.errors import ParseError
from tflparse.formats.binary.writer import write_document
from tflparse.formats.schema import Document, load_schema
from tflparse.ir import Model
from tflparse.metadata import read_metadata

_NEED_NO_FILE = ("NormalizationOptions", "ScoreThresholdingOptions")


@contextmanager
def edited_metadata(model: Model) -> Iterator[Document]:
    """What the block changes in it is stored in the model. It is empty if there is none that can be read."""
    try:
        document = read_metadata(model) or {}
    except ParseError:
        document = {}
    before = _encoded(document)
    yield document
    if (after := _encoded(document)) != before:
        entry = next(entry for entry in model.metadata if entry.name == "TFLITE_METADATA")
        holders: list[Any] = [*model.metadata, *(x for graph in model.subgraphs for x in graph.tensors)]
        # No buffer moves: other entries, as for TFLite Micro's compression, hold their indices.
        if sum(holder.buffer == entry.buffer for holder in holders) > 1:
            entry.buffer = len(model.buffers)
            model.buffers.append(b"")
        model.buffers[entry.buffer] = after


def _encoded(document: Document) -> bytes:
    return b"".join(write_document(document, load_schema("metadata")))


@checked
def drop_packed_files(model: Model) -> Model:
    """The model without the files packed into it, such as labels, or the metadata that needs them."""
    edited = copy.deepcopy(model)
    edited.packed_files = b""
    with edited_metadata(edited) as document:
        _forget_files(document)
    return edited


def _forget_files(table: Document) -> None:
    for field, items in table.items():
        if field == "associated_files":
            table[field] = None
        elif field.endswith("process_units") and items:
            table[field] = _without_files(items)
        elif field.endswith(("subgraph_metadata", "tensor_metadata")):
            for item in items or ():
                _forget_files(item)


def _without_files(units: list[Any]) -> list[Any]:
    """A threshold on calibrated scores goes with the calibration."""
    is_calibrated = any(unit["options_type"] == "ScoreCalibrationOptions" for unit in units)
    return [] if is_calibrated else [unit for unit in units if unit["options_type"] in _NEED_NO_FILE]

"""What a model says of itself: its TFLITE_METADATA, the runtime it needs, and the files packed into it."""

from typing import Any

from tflparse.arguments import checked
from tflparse.errors import ParseError
from tflparse.formats.binary.reader import BinaryReader
from tflparse.formats.containers.archive import Archive
from tflparse.formats.schema import load_schema
from tflparse.ir import Model
from tflparse.limits import DEFAULT_LIMITS, Limits


def entry(model: Model, name: str) -> bytes | memoryview | None:
    """The stored bytes of the metadata entry of that name, if there is one."""
    for found in model.metadata:
        if found.name == name and 0 <= found.buffer < len(model.buffers):
            return model.buffers[found.buffer]
    return None


@checked
def read_metadata(model: Model, limits: Limits = DEFAULT_LIMITS) -> dict[str, Any] | None:
    """TFLITE_METADATA as dicts, under the names of its schema; an absent table or vector is None."""
    data = entry(model, "TFLITE_METADATA")
    if not data:
        return None
    schema = load_schema("metadata")
    if data[4:8] != schema.identifier:
        raise ParseError("TFLITE_METADATA does not hold model metadata: its identifier is not M001")
    try:
        return BinaryReader(data, schema, limits, len(data)).root()
    except ParseError as error:
        raise ParseError(f"TFLITE_METADATA: {error}") from None


@checked
def min_runtime_version(model: Model) -> str | None:
    """The oldest TensorFlow Lite that runs the model according to its converter, such as "1.14.0"."""
    text = bytes(entry(model, "min_runtime_version") or b"").partition(b"\0")[0]
    return text.decode(errors="replace") or None


@checked
def packed_files(model: Model) -> dict[str, int]:
    """The name and the size of each file packed into the model, such as its labels."""
    return _archive(model).sizes if model.packed_files else {}


@checked
def read_packed_file(model: Model, name: str, limits: Limits = DEFAULT_LIMITS) -> bytes:
    if not model.packed_files:
        raise ParseError(f"there is no {name!r} in the model: it has no packed files")
    return _archive(model).read(name, limits)


def _archive(model: Model) -> Archive:
    return Archive(bytes(model.packed_files), "the archive packed into the model")

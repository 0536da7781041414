"""`save` and `serialize`: from the IR to a file or to bytes."""

import os
from collections.abc import Iterable

from tflparse.arguments import checked
from tflparse.errors import UnsupportedError
from tflparse.files import FilePath, atomic_write
from tflparse.formats.attachments import carry_archive, carry_bytecode, placed_at
from tflparse.formats.binary.writer import ALIGNMENT, HEADER_BYTES, Chunk, TooLarge, write_document
from tflparse.formats.lowering import lower
from tflparse.formats.portability import check_portable
from tflparse.formats.schema import MODEL_FORMATS, Document, Schema, check_format, load_schema
from tflparse.ir import Model

# For data stored after the flatbuffer: the field that holds it inline, and those for its offset and size.
_BUFFER_FIELDS = ("data", "offset", "size")
_CUSTOM_OPTIONS_FIELDS = ("custom_options", "large_custom_options_offset", "large_custom_options_size")
_LARGEST_INLINE_OPTIONS = 1 << 16


@checked
def save(model: Model, path: FilePath, *, format: str | None = None) -> None:
    """Write a model, as JSON if the path ends in `.json` and otherwise as binary.

    The format is `format` ("tflite" or "circle"), or else the path's extension, or else the model's own.
    The file is replaced only once it is complete.
    """
    extension = os.path.splitext(path)[1].lower().removeprefix(".")
    schema = _schema_for(model, format or (extension if extension in MODEL_FORMATS else None))
    chunks = _json_chunks(model, schema) if extension == "json" else _binary_chunks(model, schema)
    with atomic_write(path) as file:
        file.writelines(chunks)


@checked
def serialize(model: Model, *, format: str | None = None) -> bytes:
    """The bytes of a binary model, in `format` ("tflite" or "circle"), or else in the model's own."""
    return b"".join(_binary_chunks(model, _schema_for(model, format)))


def _schema_for(model: Model, format: str | None) -> Schema:
    check_format(format or model.format)
    schema = load_schema(format or model.format)
    check_portable(model, schema)
    return schema


def _json_chunks(model: Model, schema: Schema) -> Iterable[Chunk]:
    from tflparse.formats.json.writer import write_json

    return write_json(lower(carry_archive(carry_bytecode(model)), schema), schema)


def _binary_chunks(model: Model, schema: Schema) -> list[Chunk]:
    document = lower(carry_bytecode(model), schema)
    preamble = b""
    if model.bytecode:  # it cannot move, so the tables come after it
        preamble = bytes(model.bytecode_offset - HEADER_BYTES) + model.bytecode
        document["buffers"][-1] = {"data": None, "offset": model.bytecode_offset, "size": len(model.bytecode)}
    try:
        chunks = write_document(document, schema, preamble)
    except TooLarge:
        chunks = _with_data_by_offset(document, schema, preamble)
    return [*chunks, placed_at(model.packed_files, sum(map(len, chunks)))]


def _with_data_by_offset(document: Document, schema: Schema, preamble: bytes) -> list[Chunk]:
    """A flatbuffer without its buffers and long custom options, and then those, each aligned."""
    holders = [(buffer, _BUFFER_FIELDS) for buffer in document["buffers"] if buffer["data"]]
    holders += [
        (operator, _CUSTOM_OPTIONS_FIELDS)
        for subgraph in document["subgraphs"]
        for operator in subgraph["operators"]
        if len(operator["custom_options"] or b"") > _LARGEST_INLINE_OPTIONS
    ]
    outside = [holder.pop(inline) for holder, (inline, _, _) in holders]

    def flatbuffer(start: int) -> list[Chunk]:
        for (holder, (_, offset, size)), data in zip(holders, outside, strict=True):
            holder[offset], holder[size] = start, len(data)
            start += len(data) + -len(data) % ALIGNMENT
        return write_document(document, schema, preamble)

    try:
        # The first pass only measures: offsets take the same room whatever their value, unless it is 0.
        chunks = flatbuffer(sum(map(len, flatbuffer(ALIGNMENT))))
    except TooLarge:
        raise UnsupportedError("even without its weights, this model is over a flatbuffer's 2 GB") from None
    return chunks + [chunk for data in outside for chunk in (data, bytes(-len(data) % ALIGNMENT))]

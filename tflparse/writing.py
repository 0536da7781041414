"""`save` and `serialize`: the IR to a file or to bytes."""

from tflparse.binary_writer import write_document
from tflparse.files import atomic_write
from tflparse.lowering import lower
from tflparse.schema import load_schema


def serialize(model, *, format=None):
    schema = load_schema(format or model.format)
    return b"".join(write_document(lower(model, schema), schema))


def save(model, path, *, format=None):
    suffix = str(path).rpartition(".")[2]
    with atomic_write(path) as file:
        file.write(serialize(model, format=format or (suffix if suffix in ("tflite", "circle") else None)))

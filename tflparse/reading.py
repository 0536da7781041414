"""`parse`: any source to the IR."""

from tflparse.binary_reader import BinaryReader
from tflparse.files import read_file
from tflparse.lifting import lift
from tflparse.limits import DEFAULT_LIMITS
from tflparse.schema import load_schema


def parse(source, *, format=None, limits=DEFAULT_LIMITS):
    is_data = isinstance(source, bytes | bytearray | memoryview)
    data = memoryview(bytes(source)) if is_data else read_file(source)
    name = {b"TFL3": "tflite", b"CIR0": "circle"}.get(bytes(data[4:8]))
    if name:
        reader = BinaryReader(data, load_schema(name), limits)
        model = lift(reader.root(), reader.schema, reader.span)
    else:
        from tflparse.json_reader import read_json

        model = lift(*read_json(data, format, limits), None)
    model.path, model.source_bytes = None if is_data else str(source), len(data)
    return model

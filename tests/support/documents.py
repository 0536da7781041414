"""Model files that our own writer would not produce, made from documents (see `tflparse.formats.schema`)."""

import io
import zipfile

import numpy as np

import tflparse
from tflparse.formats.binary.writer import write_document
from tflparse.formats.schema import Schema


def binary(document, format="tflite", tables=None, unions=None):
    """A flatbuffer of exactly this document. `tables` and `unions` make the schema a newer one."""
    schema = Schema(format)
    schema.tables = schema.tables | {
        name: schema.tables.get(name, ()) + rows for name, rows in (tables or {}).items()
    }
    for union, members in (unions or {}).items():
        schema.enums[f"{union}.tag"][1].update(members)
    return b"".join(write_document(document, schema))


def zipped(files, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return file.getvalue()


def one_operator(code=None, operator=None, tensor=None, **model):
    """The document of a model with one operator and one tensor."""
    subgraph = {"tensors": [tensor or {}], "operators": [operator or {}]}
    return {"version": 3, "operator_codes": [code or {}], "subgraphs": [subgraph], **model}


def only_operator(model):
    (operator,) = model.subgraphs[0].operators
    return operator


def only_tensor(model):
    (tensor,) = model.subgraphs[0].tensors
    return tensor


def dense_model(format="tflite"):
    """A model that runs: y = [1, 2] . x + 0.5."""
    builder = tflparse.Builder(format)
    x = builder.input([1, 2], name="x")
    y = builder.add("FULLY_CONNECTED", x, np.float32([[1, 2]]), np.float32([0.5]), shape=[1, 1], name="y")
    builder.output(y)
    builder.signature("main", {"in": x}, {"out": y})
    builder.metadata("note", b"kept")
    return builder.build()


def through(model, folder, *names):
    """The model after being saved under each name in turn, and parsed again."""
    for name in names:
        tflparse.save(model, folder / name)
        model = tflparse.parse(folder / name)
    return model

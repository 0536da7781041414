"""Models and files for the tests of inputs and evaluation."""

import io
import wave

import numpy as np
from PIL import Image

import tflparse
from tests.support.corpus import FIXTURES
from tests.support.documents import zipped
from tflparse.formats.binary.writer import write_document
from tflparse.formats.schema import load_schema
from tflrun import load_model, read_input

FLOAT_DIGITS, INT8_DIGITS = FIXTURES / "digits_float.tflite", FIXTURES / "digits_int8.tflite"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"4d" * 32 + b"\nsize 384\n"
HTML_PAGE = b"<!DOCTYPE html>\n<html><body>Not Found</body></html>\n"


def describe(builder, inputs=(), outputs=()):
    tensors = {"input_tensor_metadata": list(inputs), "output_tensor_metadata": list(outputs)}
    document = write_document({"subgraph_metadata": [tensors]}, load_schema("metadata"))
    builder.metadata("TFLITE_METADATA", b"".join(document))


def packing(model, files):
    """The model, with files packed into it."""
    model.packed_files = zipped(files)
    return model


def content(kind, **properties):
    return {"content": {"content_properties_type": kind, "content_properties": properties}}


def normalization(mean, std):
    return {
        "process_units": [{"options_type": "NormalizationOptions", "options": {"mean": mean, "std": std}}]
    }


def identity(shape, type="FLOAT32", metadata=None, **details):
    """A model whose output is its input."""
    builder = tflparse.Builder()
    builder.output(builder.input(shape, type, name="x", **details))
    if metadata:
        describe(builder, [metadata])
    return builder.build()


def saved(model, path):
    tflparse.save(model, path)
    return path


def read(folder, name, data, model, **preparation):
    """What a file of that name and content becomes as the model's input."""
    (folder / name).write_bytes(data)
    return read_input(load_model(model, backend="numpy"), folder / name, **preparation)


def npy(array, **keywords):
    file = io.BytesIO()
    np.save(file, array, **keywords)
    return file.getvalue()


def npy_header(shape, descr="<f4"):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
    return file.getvalue()


def picture(image, format="PNG", **keywords):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **keywords)
    return file.getvalue()


def wav(frames, rate=16000, width=2, channels=1):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((channels, width, rate, 0, "NONE", ""))
        writer.writeframes(bytes(frames))
    return file.getvalue()

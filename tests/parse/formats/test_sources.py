import gzip
import io
import os
import pickle
import zipfile

import numpy as np
import pytest

import tflparse
from tests.support.documents import binary, dense_model, one_operator, only_tensor, through, zipped
from tests.support.platforms import HAS_LINKS, needs_links
from tflparse import parse, serialize

FOREIGN = {
    "empty": b"",
    "zeros": bytes(5000),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "HTML page": b"\xef\xbb\xbf\n\n<!DOCTYPE html><html>",
    "XML": b'<?xml version="1.0"?><Error>',
    "ONNX": b"\x08\x08\x12\x07pytorch\x1a\x032.1",
    "SavedModel": b"\x08\x01\x12\xc5\x9a\x01\x0a\xff",
    "GraphDef": b"\x0a\x30\x0a\x05input\x12\x0bPlaceholder",
    "HDF5": b"\x89HDF\r\n\x1a\n\0\0",
    "Keras archive": zipped({"metadata.json": "{}", "config.json": "{}"}),
    "Keras or TensorFlow.js": b'{"class_name": "Sequential"}',
    "PyTorch": zipped({"model/data.pkl": ""}),
    "pickle": pickle.dumps([1]),
    "npz": zipped({"x.npy": ""}),
    "npy": np.lib.format.magic(1, 0),
    "gzip": gzip.compress(b"model"),
    "UTF-16 text without": '{"version": 3}'.encode("utf-16-le"),
    "GGUF": b"GGUF\3\0\0\0",
    "safetensors": b'\x7b\0\0\0\0\0\0\0{"w":',
    "picture": b"\xff\xd8\xff\xe0",
    "its identifier is TFL2": b"\x1c\0\0\0TFL2\0\0",
    "starts with '404: Not Found'": b"404: Not Found",
    "TFL3 or CIR0": bytes(range(16, 0, -1)) + b"\0",
    "neither a model nor an nnpackage": zipped({"notes.txt": ""}),
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_other_files_are_called_what_they_are(tmp_path, kind):
    (tmp_path / "m.tflite").write_bytes(FOREIGN[kind])
    with pytest.raises(tflparse.ParseError, match=f"m.tflite: .*{kind}"):
        parse(tmp_path / "m.tflite")


def test_sources_that_are_no_file(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    for source, error, message in [
        (tmp_path / "absent.tflite", tflparse.ParseError, "absent.tflite: cannot read"),
        (tmp_path, tflparse.ParseError, "SavedModel"),
        ("a\0b", tflparse.ParseError, "cannot read"),
        ('{"version": 3}', tflparse.InputError, "as bytes"),
        (3, tflparse.InputError, "source must be .*, not 3"),
    ]:
        with pytest.raises(error, match=message):
            parse(source)
    with pytest.raises(tflparse.InputError, match="'onnx'"):
        parse(b"{}", format="onnx")


def test_an_nnpackage_parses_like_its_model(tmp_path):
    model = dense_model("circle")
    package = zipped({"metadata/MANIFEST": '{"models": ["m.circle"]}', "m.circle": serialize(model)})
    zipfile.ZipFile(io.BytesIO(package)).extractall(tmp_path)
    assert parse(package) == parse(tmp_path) == model


def external(folder, name, **entry):
    """A model in a folder of its own, whose one tensor is bytes 2 to 6 of the named file."""
    document = one_operator(
        tensor={"external_buffer": 7},
        buffers=[{}],
        external_buffer_groups=[{"name": name}],
        external_buffers=[{"id": 7, "offset": 2, "length": 4, "packing": "unpacked", **entry}],
    )
    (folder / "model").mkdir(exist_ok=True)
    for path in (folder / "model" / "weights.bin", folder / "outside.bin"):
        path.write_bytes(b"..data..")
    (folder / "model" / "m.tflite").write_bytes(binary(document))
    return parse(folder / "model" / "m.tflite")


def test_external_buffers_become_part_of_the_model(tmp_path):
    model = external(tmp_path, "weights.bin")
    assert model.data(only_tensor(model)) == b"data"
    assert through(model, tmp_path, "a.json", "b.circle", "c.tflite") == model


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("absent.bin", {}),
        ("../outside.bin", {}),
        ("{folder}/outside.bin", {}),
        pytest.param("link.bin", {}, marks=needs_links),
        (".", {}),
        ("a\0b", {}),
        ("weights.bin", {"length": 7}),
        ("weights.bin", {"group": 1}),
        ("weights.bin", {"packing": "tiled"}),
    ],
)
def test_an_external_buffer_out_of_reach_stays_a_reference(tmp_path, name, entry):
    (tmp_path / "model").mkdir()
    if HAS_LINKS:
        os.symlink(tmp_path / "outside.bin", tmp_path / "model" / "link.bin")
    model = external(tmp_path, name.format(folder=tmp_path), **entry)
    assert (model.data(only_tensor(model)), only_tensor(model).extra) == (b"", {"external_buffer": 7})
    assert parse(serialize(model)) == model

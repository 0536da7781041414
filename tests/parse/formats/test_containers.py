"""nnpackages, metadata and packed files."""

import dataclasses
import json
import zipfile

import pytest

import tflparse
from tests.support import corpus, documents
from tests.support.corpus import FIXTURES
from tests.support.oracle import rounds
from tests.support.platforms import needs_links
from tflparse import LimitError, Limits, ParseError, TflError, UnsupportedError, metadata
from tflparse.formats.containers import nnpackage
from tflparse.limits import DEFAULT_LIMITS

MODEL = (FIXTURES / "digits_int8.circle").read_bytes()
MANIFEST = json.dumps({"major-version": "1", "models": ["net.circle"], "model-types": ["circle"]}, indent=1)


def read_package(source, limits=DEFAULT_LIMITS):
    if isinstance(source, bytes):
        return nnpackage.model_in_zip(source, limits)
    return nnpackage.model_in_folder(source) if source.is_dir() else read_package(source.read_bytes(), limits)


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    return documents.zipped(files, compression)


def write_folder(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def damaged(rng, data):
    copy = bytearray(data)
    for position in rng.integers(len(copy), size=3):
        copy[position] = rng.choice([0, 1, 127, 255, rng.integers(256)])
    return bytes(copy)


@pytest.fixture(params=["folder", "zip", "zipped folder"])
def package(request, tmp_path):
    def make(manifest=MANIFEST):
        files = {"metadata/MANIFEST": manifest, "net.circle": MODEL}
        if request.param == "folder":
            return write_folder(tmp_path / "package", files)
        if request.param == "zip":
            return zipped(files)
        (tmp_path / "package.zip").write_bytes(
            zipped({f"package/{name}": data for name, data in files.items()})
        )
        return tmp_path / "package.zip"

    return make


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_package_parses_like_its_model(package, encoding):
    manifest = MANIFEST.replace("\n", "\r\n").replace("net.", "./net.").encode(encoding)
    assert tflparse.parse(package(manifest)) == tflparse.parse(MODEL)


@pytest.mark.parametrize(
    ("manifest", "error", "message"),
    [
        ('{"models": ["a", "b"]}', UnsupportedError, "load each model file"),
        ('{"models": ["net.circle"], "model-types": ["tvn"]}', UnsupportedError, "tvn"),
        ('{"models": ["missing.circle"]}', ParseError, "missing.circle"),
        ('{"models": ["a\\u0000b"]}', ParseError, "x00b"),
        ('{"models": ["../net.circle"]}', ParseError, "outside"),
        ('{"models": ["/net.circle"]}', ParseError, "outside"),
        ('{"models": ["C:\\\\net.circle"]}', ParseError, "outside"),
        ('{"models": []}', ParseError, "list of file names"),
        ('{"models": [1]}', ParseError, "list of file names"),
        ('{"a": 1\n"b": 2}', ParseError, "line 2"),
        ("[]", ParseError, "object"),
        pytest.param("[" * 100_000, ParseError, "not valid JSON", id="deep"),
    ],
)
def test_bad_manifests(package, manifest, error, message):
    with pytest.raises(error, match=message):
        read_package(package(manifest))


@needs_links
def test_links_cannot_leave_the_package(tmp_path):
    write_folder(tmp_path, {"package/metadata/MANIFEST": MANIFEST, "elsewhere.circle": MODEL})
    (tmp_path / "package/net.circle").symlink_to(tmp_path / "elsewhere.circle")
    with pytest.raises(ParseError, match="outside"):
        read_package(tmp_path / "package")


def test_what_is_no_package(tmp_path):
    for source in (tmp_path, zipped({"a.txt": "a"})):
        with pytest.raises(ParseError, match="metadata/MANIFEST"):
            read_package(source)


def test_zip_bombs_are_refused():
    files = {"metadata/MANIFEST": MANIFEST, "net.circle": bytes(1 << 20)}
    with pytest.raises(LimitError, match="expanded_bytes"):
        read_package(zipped(files), Limits(expanded_bytes=1 << 16))
    with pytest.raises(UnsupportedError, match="stored or deflated"):
        read_package(zipped(files, zipfile.ZIP_BZIP2))


def test_a_damaged_zip_gives_the_model_or_an_error():
    intact = zipped({"metadata/MANIFEST": MANIFEST, "net.circle": b"model" * 9})
    for rng in rounds("zip"):
        for _ in range(200):
            try:
                model = read_package(damaged(rng, intact))
            except TflError:
                continue
            assert model == b"model" * 9


def test_metadata_and_labels_of_the_classifier():
    model = tflparse.parse(MODEL)
    (graph,) = metadata.read_metadata(model)["subgraph_metadata"]
    assert graph["input_tensor_metadata"][0]["process_units"][0]["options"] == {"mean": (0,), "std": (255,)}
    labels = (FIXTURES / "digits_labels.txt").read_bytes()
    assert metadata.packed_files(model) == {"labels.txt": len(labels)}
    assert metadata.read_packed_file(model, "labels.txt") == labels
    with pytest.raises(ParseError, match="vocabulary"):
        metadata.read_packed_file(model, "vocabulary")


def test_a_model_that_says_little():
    b = tflparse.Builder()
    model = b.build()
    assert (metadata.read_metadata(model), metadata.min_runtime_version(model)) == (None, None)
    assert metadata.packed_files(model) == {}
    b.metadata("min_runtime_version", b"1.14.0\0\0\0\0")
    assert metadata.min_runtime_version(b.build()) == "1.14.0"


def test_damaged_metadata_gives_data_or_an_error():
    model = tflparse.parse(MODEL)
    intact, outcomes = bytes(metadata.entry(model, "TFLITE_METADATA")), set()
    for rng in rounds("metadata"):
        for _ in range(100):
            buffers = [damaged(rng, intact)] * len(model.buffers)
            try:
                outcomes.add(type(metadata.read_metadata(dataclasses.replace(model, buffers=buffers))))
            except TflError:
                outcomes.add(TflError)
    assert outcomes == {dict, TflError}


def test_metadata_of_a_published_model():
    model = tflparse.parse(corpus.case("models", "mobilenet_v1_025_224_float").model)
    (graph,) = metadata.read_metadata(model)["subgraph_metadata"]
    (labels,) = graph["output_tensor_metadata"][0]["associated_files"]
    assert b"cheeseburger" in metadata.read_packed_file(model, labels["name"]).splitlines()

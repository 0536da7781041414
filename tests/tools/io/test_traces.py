import errno
import json
import os
import shutil
import subprocess
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import tflparse
from tests.support.debugging import DIGIT_INT8, HOSTILE_NAMES, INT8, doubling_loop, with_hostile_names
from tests.support.platforms import WINDOWS, needs_links, windows_has_no
from tflparse import InputError, LimitError, Limits, TflError
from tflparse.files import read_file
from tflrun import load_model, load_trace, save_trace

VERSION_1 = Path(__file__).with_name("trace_v1")
both_formats = pytest.mark.parametrize("name", ["trace.npz", "folder"])


@pytest.fixture(scope="module")
def digits():
    return load_model(INT8, backend="numpy").trace(np.load(DIGIT_INT8), internals=True)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(VERSION_1 / "folder", tmp_path / "folder")


def content(trace):
    def flat(array):
        return array.dtype, array.shape, array.tolist()

    return [
        record._replace(
            value=flat(record.value),
            quantization=record.quantization and [np.asarray(part).tolist() for part in record.quantization],
            internals={name: flat(array) for name, array in record.internals.items()},
        )
        for record in trace.records
    ]


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@both_formats
def test_round_trip(tmp_path, name, digits):
    builder = tflparse.Builder()
    values = [
        np.array([b"a\0", b""], object),
        np.array([1.5], ml_dtypes.bfloat16),
        np.zeros((0, 3), np.int16),
        np.array(True),
        np.complex64([1j]),
    ]
    for value in values:
        builder.output(builder.input(value.shape, "STRING" if value.dtype == object else value.dtype))
    rare_types = load_model(builder.build()).trace(*values)
    for trace in (rare_types, load_model(doubling_loop()).trace([1.0, 2.0]), digits):
        save_trace(trace, tmp_path / name)
        assert content(load_trace(tmp_path / name)) == content(trace)
    assert load_trace(tmp_path / name)["pool"].shape == (1, 4, 4, 12)


def test_files_are_plain_and_named_by_index(tmp_path, digits):
    save_trace(digits, tmp_path / "folder")
    save_trace(digits, tmp_path / "trace.npz")
    assert (tmp_path / "folder" / "7.bin").read_bytes() == digits["pool"].tobytes()
    with np.load(tmp_path / "trace.npz") as arrays:
        np.testing.assert_array_equal(arrays["3.accumulator"], digits.internals("conv")["accumulator"])


@both_formats
def test_version_1_still_opens(name):
    trace = load_trace(VERSION_1 / name)
    assert [value.tolist() for value in trace.history("y")] == [[[4]], [[9]]]
    assert trace["x"].tolist() == [[1, 2]]
    assert trace.internals("y")["accumulator"].tolist() == [[11]]
    assert trace.records[0].quantization.scale.tolist() == [0.5]
    assert [record.origin for record in trace.records] == ["input", "operator", "override"]


def test_c_arrays_compile_whatever_the_names(tmp_path):
    save_trace(load_model(with_hostile_names()).trace([1.5, -2.0]), tmp_path / "golden.c")
    assert "evil" not in (tmp_path / "golden.c").read_text()
    if not (compiler := shutil.which("cc")):
        pytest.skip("no C compiler")
    (tmp_path / "main.c").write_text(
        '#include "golden.c"\nint main(void) { return !(tensor_1_len == 2 && tensor_1[0] == -1.5f); }'
    )
    subprocess.run([compiler, "-Werror", "main.c", "-o", "main"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "main"], check=True)


@pytest.mark.parametrize("sources", ["main.c", "-Dlinked main.c one.c two.c"])
def test_two_named_traces_share_a_program(tmp_path, sources):
    model, stem = load_model(with_hostile_names()), "a long name " * 5
    save_trace(model.trace([1.0, 2.0]), tmp_path / "one.c", name=f"{stem}1")
    save_trace(model.trace([3.0, 4.0]), tmp_path / "two.c", name="2nd")
    if not (compiler := shutil.which("cc")):
        pytest.skip("no C compiler")
    one, two = f"{stem.replace(' ', '_')}1_tensor_1", "g_2nd_tensor_1"
    (tmp_path / "main.c").write_text(
        f'#ifdef linked\nextern const float {one}[], {two}[];\n#else\n#include "one.c"\n#include "two.c"\n'
        f"#endif\nint main(void) {{ return !({one}[0] == -1 && {two}[0] == -3); }}"
    )
    subprocess.run([compiler, "-Werror", *sources.split(), "-o", "main"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "main"], check=True)


@pytest.mark.parametrize(("path", "name", "message"), [("t.npz", "a", "C arrays"), ("t.c", "é", "no letter")])
def test_a_name_that_cannot_be_used(tmp_path, digits, path, name, message):
    with pytest.raises(InputError, match=message):
        save_trace(digits, tmp_path / path, name=name)
    assert not os.listdir(tmp_path)


def test_an_earlier_value_is_not_named_like_another_subgraphs_tensor(tmp_path):
    b = tflparse.Builder()
    callee = b.subgraph("callee")
    callee.output(callee.input([1]))
    b.output(b.add("CALL", b.add("NEG", b.input([1])), subgraph=callee.index))
    save_trace(load_model(b.build(), backend="numpy").trace([1.0], overrides={1: [5.0]}), tmp_path / "t.c")
    text = (tmp_path / "t.c").read_text()
    assert "tensor_1_0[] = {\n  5.0f" in text and "tensor_1_value0[] = {\n  -1.0f" in text


def test_names_stay_in_the_manifest(tmp_path):
    save_trace(load_model(with_hostile_names()).trace([1.0, 2.0]), tmp_path / "out")
    assert sorted(path.name for path in tmp_path.rglob("*")) == [
        "0.bin",
        "1.bin",
        "2.bin",
        "manifest.json",
        "out",
    ]
    assert [record.name for record in load_trace(tmp_path / "out").records] == HOSTILE_NAMES


def test_an_earlier_trace_is_replaced_and_other_files_stay(folder):
    (folder / "notes.txt").write_text("mine")
    (folder / "99.bin").write_text("mine too")
    save_trace(load_model(with_hostile_names()).trace([1.0, 2.0], match=1), folder)
    assert sorted(os.listdir(folder)) == ["1.bin", "99.bin", "manifest.json", "notes.txt"]


@pytest.mark.parametrize("name", ["7.bin", "manifest.json"])
def test_files_of_others_are_never_overwritten(tmp_path, digits, name):
    (tmp_path / name).write_text("{}")
    for destination in (tmp_path, tmp_path / name):
        with pytest.raises(InputError):
            save_trace(digits, destination)
    assert files_in(tmp_path) == {name: b"{}"}


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failed_write_leaves_all_as_it_was(folder, digits, monkeypatch, failure):
    before, write = files_in(folder), Path.write_bytes

    def fail_midway(path, data):
        write(path, data)
        if path.name == "7.bin":
            raise failure

    monkeypatch.setattr(Path, "write_bytes", fail_midway)
    for destination in (folder, folder.with_name("new")):
        with pytest.raises(type(failure)):
            save_trace(digits, destination)
    assert files_in(folder) == before
    assert os.listdir(folder.parent) == ["folder"]


def test_a_move_that_fails_at_any_point_leaves_the_earlier_trace(folder):
    before, trace = files_in(folder), load_model(with_hostile_names()).trace([1.0, 2.0])
    for failing in range(len(before) + len(trace.records) + 1):
        outcomes = [*[mock.DEFAULT] * failing, OSError(errno.EIO, "I/O error"), *[mock.DEFAULT] * failing]
        with mock.patch("os.replace", wraps=os.replace, side_effect=outcomes), pytest.raises(OSError):
            save_trace(trace, folder)
        assert files_in(folder) == before


@pytest.mark.parametrize("is_read_only", [False, True])
def test_a_trace_with_a_file_in_use_is_replaced_or_kept(folder, digits, monkeypatch, is_read_only):
    """Windows refuses."""
    monkeypatch.setattr("time.sleep", lambda _: None)
    before, path = files_in(folder), folder / "0.bin"
    path.chmod(0o444 if is_read_only else 0o644)
    refusal = pytest.raises(PermissionError, match="folder'") if WINDOWS else nullcontext()
    with nullcontext() if is_read_only else open(path, "rb"), refusal:
        save_trace(digits, folder)
    assert files_in(folder) == before if WINDOWS else content(load_trace(folder)) == content(digits)


def test_a_trace_whose_files_are_mapped_is_replaced(folder, digits, monkeypatch):
    monkeypatch.setattr("tflparse.files._MAP_FROM_BYTES", 1)
    mapped = read_file(folder / "0.bin")
    save_trace(digits, folder)
    assert bytes(mapped) == b"\1\2"
    del mapped
    assert not list(folder.glob(".*")) and content(load_trace(folder)) == content(digits)


@pytest.mark.parametrize("name", ["t.npy", "t.JSON", "t.csv", "t.bin", "t.tflite", "t.tar.gz"])
def test_a_folder_is_named_like_a_file_only_on_request(tmp_path, digits, name):
    with pytest.raises(InputError, match="end it with a slash"):
        save_trace(digits, tmp_path / name)
    assert not os.listdir(tmp_path)
    for path in (f"{tmp_path / name}/", tmp_path / name, tmp_path / "run.v2", tmp_path / "lr0.001"):
        save_trace(digits, path)
        assert os.path.isdir(path) and content(load_trace(path)) == content(digits)


@pytest.mark.parametrize("name", ["model.npz", "model.c"])
def test_a_trace_never_replaces_a_model(tmp_path, digits, name):
    shutil.copyfile(INT8, tmp_path / name)
    with pytest.raises(InputError, match="the trace would replace a model"):
        save_trace(digits, tmp_path / name)
    assert files_in(tmp_path) == {name: Path(INT8).read_bytes()}


def edit_manifest(folder, edit):
    manifest = json.loads((folder / "manifest.json").read_text())
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"file": "../0.bin"}, "named by index"),
        ({"file": "/0.bin"}, "named by index"),
        ({"file": "55.bin"}, "55.bin: the file is missing"),
        ({"shape": [1, 3]}, r"2 bytes are not int8 \[1, 3\]"),
        ({"shape": [1 << 40, 0, 1 << 40]}, "tensor_bytes"),
        ({"type": "object"}, "OBJECT"),
    ],
)
def test_a_damaged_manifest_is_explained(folder, changes, message):
    edit_manifest(folder, lambda manifest: manifest["tensors"][0].update(changes))
    with pytest.raises(TflError, match=message):
        load_trace(folder)


def test_any_value_in_a_manifest_gives_a_trace_or_an_error(folder):
    text = (folder / "manifest.json").read_text()

    def places(node):
        for key in range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ():
            yield node, key
            yield from places(node[key])

    refused = 0
    for number in range(len(list(places(json.loads(text))))):
        for value in (None, -1, 10**30, 1e300, "string", [], [[]], {"a": 1}):
            manifest = json.loads(text)
            holder, key = list(places(manifest))[number]
            holder[key] = value
            (folder / "manifest.json").write_text(json.dumps(manifest))
            try:
                load_trace(folder)
            except TflError:
                refused += 1
    assert refused > 300


def test_a_newer_version_is_named(folder):
    edit_manifest(folder, lambda manifest: manifest.update(version=2))
    with pytest.raises(InputError, match="has version 2"):
        load_trace(folder)


def test_a_manifest_cannot_have_other_files_deleted(folder, digits):
    (folder / "thesis.bin").write_text("mine")
    edit_manifest(folder, lambda manifest: manifest["tensors"][0].update(file="thesis.bin"))
    with pytest.raises(InputError, match="named by index"):
        save_trace(digits, folder)
    assert (folder / "thesis.bin").read_text() == "mine"


@needs_links
def test_links_out_of_the_folder_are_refused(folder):
    (folder / "0.bin").rename(folder.parent / "outside")
    (folder / "0.bin").symlink_to(folder.parent / "outside")
    with pytest.raises(InputError, match="leads out of the folder"):
        load_trace(folder)


@windows_has_no("mkfifo")
def test_a_pipe_in_the_folder_is_refused(folder):
    (folder / "0.bin").unlink()
    os.mkfifo(folder / "0.bin")
    with pytest.raises(InputError, match="not a file"):
        load_trace(folder)


def test_a_file_listed_many_times_meets_the_limit(folder):
    edit_manifest(folder, lambda manifest: manifest.update(tensors=manifest["tensors"][:1] * 100))
    with pytest.raises(LimitError, match="total_bytes"):
        load_trace(folder, limits=Limits(total_bytes=50_000))


def test_nothing_is_unpickled(tmp_path):
    with np.load(VERSION_1 / "trace.npz") as arrays:
        np.savez(tmp_path / "trace.npz", **dict(arrays) | {"0": np.array([{}], object)})
    with pytest.raises(InputError, match="pickled"):
        load_trace(tmp_path / "trace.npz")

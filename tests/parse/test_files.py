import errno
import os
import stat
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

import tflparse
from tests.support.documents import dense_model
from tests.support.platforms import WINDOWS, needs_links, windows_has_no
from tflparse.files import atomic_write, may_name_a_host, read_file, split_member


@pytest.fixture
def existing(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    return tmp_path / "file"


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_an_interrupted_write_leaves_no_trace(existing, error):
    with pytest.raises(error), atomic_write(existing) as file:
        file.write(b"half")
        raise error
    assert [path.read_bytes() for path in existing.parent.iterdir()] == [b"old"]


def test_a_full_disk_spares_the_model_being_replaced(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "m.tflite"
    tflparse.save(dense_model(), path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*m\.tflite"):
        tflparse.save(tflparse.parse(path), path, format="circle")
    assert [tflparse.parse(path) for path in tmp_path.iterdir()] == [dense_model()]


def test_a_mapped_model_can_replace_its_own_file(tmp_path):
    model, path = dense_model(), tmp_path / "m.tflite"
    model.buffers.append(b"w" * (9 << 20))
    tflparse.save(model, path)
    mapped = tflparse.parse(path)
    tflparse.save(mapped, path, format="circle")
    assert mapped.buffers[-1][-3:] == tflparse.parse(path).buffers[-1][-3:] == b"www"
    del mapped
    assert os.listdir(tmp_path) == ["m.tflite"]


def test_a_file_that_is_open_elsewhere_is_replaced_or_kept(existing, monkeypatch):
    """Windows refuses for as long as it is open."""
    monkeypatch.setattr("time.sleep", lambda _: None)
    refusal = pytest.raises(PermissionError, match="file'") if WINDOWS else nullcontext()
    with open(existing, "rb") as reader, refusal, atomic_write(existing) as file:
        file.write(b"new")
    assert [path.read_bytes() for path in existing.parent.iterdir()] == [b"old" if WINDOWS else b"new"]
    with open(existing, "rb") as reader:  # as a virus scanner, for a moment
        monkeypatch.setattr("time.sleep", lambda _: reader.close())
        with atomic_write(existing) as file:
            file.write(b"newer")
    assert [path.read_bytes() for path in existing.parent.iterdir()] == [b"newer"]


def test_a_folder_is_called_one(tmp_path):
    with pytest.raises(tflparse.ParseError, match="Is a directory"):
        read_file(tmp_path)
    with pytest.raises(IsADirectoryError), atomic_write(tmp_path):
        pass


@pytest.mark.parametrize("name", ["file", "absent"])
def test_a_path_that_ends_as_a_folder_s_makes_no_file(existing, name):
    with pytest.raises(OSError), atomic_write(f"{existing.with_name(name)}/"):
        pass
    assert [path.read_bytes() for path in existing.parent.iterdir()] == [b"old"]


def test_a_drive_is_no_bundle(existing, monkeypatch):
    monkeypatch.chdir(existing.parent)
    for path in (str(existing), f"{existing.drive}file"):
        assert split_member(path) == (path, None)
        assert split_member(f"{path}:a/b:c") == (path, "a/b:c")
        assert split_member(f"{path}-absent:a") == (f"{path}-absent:a", None)


@pytest.mark.parametrize("name", ["//host/share/a", r"\\host\share\a", r"/\host\a", r"\??\UNC\host\a"])
def test_every_spelling_of_a_host_is_known(name, monkeypatch):
    monkeypatch.setattr("tflparse.files.sys", SimpleNamespace(platform="win32"))
    assert may_name_a_host(name) and not may_name_a_host(r"weights\a")


def test_errors_name_the_destination(tmp_path):
    for path in (tmp_path / "absent" / "file", tmp_path):
        with pytest.raises(OSError) as caught, atomic_write(path):
            pass
        assert caught.value.filename == str(path)


@needs_links
def test_links_are_followed_and_permissions_kept(existing):
    link, new = existing.with_name("link"), existing.with_name("new")
    usual = existing.stat().st_mode
    link.symlink_to(existing)
    existing.chmod(0o600)
    for path in (link, new):
        with atomic_write(path) as file:
            file.write(b"new")
    assert link.is_symlink() and existing.read_bytes() == b"new"
    assert (stat.S_IMODE(existing.stat().st_mode), new.stat().st_mode) == (0o666 if WINDOWS else 0o600, usual)


@windows_has_no("mkfifo")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with atomic_write(tmp_path / "pipe") as file:
        file.write(b"through")
    assert os.read(reader, 20) == b"through"
    os.close(reader)

"""Writes traces: as a .npz archive, a folder of raw files, or C arrays."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tflparse import InputError
from tflparse.c_array import c_source
from tflparse.files import FilePath, atomic_write, write_text
from tflparse.limits import DEFAULT_LIMITS
from tflparse.values import encode_constant
from tflrun.prepare import Array
from tflrun.tools.io.files import naming
from tflrun.tools.io.npz import write_npz
from tflrun.tools.io.traces.loading import ArrayStore, is_plain
from tflrun.tools.io.traces.manifest import FOLDER_NAME, NPZ_KEY, encode_manifest
from tflrun.tracing import Trace

_C_SUFFIXES = (".c", ".cc", ".cpp", ".h", ".hpp")


def save_trace(trace: Trace, path: FilePath) -> None:
    """Write a trace, whole or not at all: as .npz, as C arrays (.c, .cc, .cpp, .h, .hpp), or as a folder.

    A folder's earlier trace is replaced, and its other files are left alone.
    """
    suffix = os.path.splitext(path)[1].lower()
    manifest, arrays = encode_manifest(trace, "" if suffix == ".npz" else ".bin")
    if suffix == ".npz":
        stored = {stem: x if is_plain(x.dtype) else _as_bytes(x) for stem, x in arrays.items()}
        with atomic_write(path) as file:
            write_npz(file, stored | {NPZ_KEY: np.frombuffer(manifest, np.uint8)})
    elif suffix in _C_SUFFIXES:
        named = ((f"tensor_{stem}", _as_bytes(x) if x.dtype == object else x) for stem, x in arrays.items())
        write_text(path, c_source(named))
    else:
        _write_folder(path, manifest, arrays)


def _as_bytes(array: Array) -> Array:
    stored = encode_constant(array, "STRING") if array.dtype == object else array.tobytes()
    return np.frombuffer(stored, np.uint8)


def _write_folder(path: FilePath, manifest: bytes, arrays: Mapping[str, Array]) -> None:
    folder = Path(os.path.realpath(path))
    files = [*(f"{stem}.bin" for stem in arrays), FOLDER_NAME]
    exists = folder.exists()
    earlier = _earlier_files(path, files) if exists else set()
    with _staging(folder if exists else folder.parent, path) as staged:
        for stem, array in arrays.items():
            (staged / f"{stem}.bin").write_bytes(_as_bytes(array).data)
        (staged / FOLDER_NAME).write_bytes(manifest)
        if not exists:
            staged.rename(folder)
            return
        # All is on the disk, and only names change. The manifest comes last, so that a mixture has none.
        for name in sorted(earlier, key=FOLDER_NAME.__ne__):
            (folder / name).unlink(missing_ok=True)
        for name in files:
            (staged / name).rename(folder / name)


def _earlier_files(path: FilePath, needed: list[str]) -> set[str]:
    """The files of the trace that a folder holds. No others may be in the way."""
    earlier = {FOLDER_NAME}

    def note(name: str, *_: object) -> Array:
        earlier.add(name)
        return np.empty(0)

    with naming(path):
        if not os.path.isdir(path):
            raise InputError(
                "it is a file, and a trace is written as a folder unless its name ends in .npz or .c"
            )
        store = ArrayStore(path, DEFAULT_LIMITS)
        store.trace(note)
        if taken := sorted({*needed} & {*store.names} - earlier):
            raise InputError(
                f"{taken[0]} is not from a trace, and would be overwritten; choose another folder"
            )
        return earlier


@contextmanager
def _staging(parent: Path, destination: FilePath) -> Iterator[Path]:
    """An empty folder that is gone afterwards. An `OSError` names the destination."""
    staged = parent / f".{os.urandom(8).hex()}.partial"
    try:
        staged.mkdir()
        yield staged
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(destination)) from None
    finally:
        shutil.rmtree(staged, ignore_errors=True)

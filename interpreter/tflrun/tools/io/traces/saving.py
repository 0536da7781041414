"""Writes traces: as a .npz archive, a folder of raw files, or C arrays."""

import os
import re
import shutil
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from tflparse import InputError
from tflparse.arguments import checked
from tflparse.c_array import c_source, name_prefix
from tflparse.files import FilePath, atomic_write, discard, move, temporary_path, write_text
from tflparse.limits import DEFAULT_LIMITS
from tflparse.termination import ending_with
from tflparse.values import encode_constant
from tflrun.prepare import Array
from tflrun.tools.io.files import naming
from tflrun.tools.io.npz import write_npz
from tflrun.tools.io.overwriting import Kind, Use, refuse_losses
from tflrun.tools.io.traces.loading import ArrayStore, is_plain
from tflrun.tools.io.traces.manifest import FOLDER_NAME, NPZ_KEY, encode_manifest
from tflrun.tracing import Trace

_C_SUFFIXES = (".c", ".cc", ".cpp", ".h", ".hpp")
# Whoever ends a name like this expects a file. Any other ending, as in run.v2, may be a folder's.
_FILE_SUFFIX = re.compile(
    r"\.(npy|json[l5]?|[ct]sv|txt|log|md|ya?ml|xml|html?|pdf|xlsx?|bin|raw|dat|pkl|pickle|pth?|pb|h5|hdf5|mat"
    r"|safetensors|parquet|onnx|tflite|circle|zip|tar|t?gz|bz2|xz|zst|png|jpe?g|svg|wav|py|cxx|hh|hxx|inc)"
)

TRACE = Kind(lambda folder: [os.path.join(folder, name) for name in _earlier_files(folder)])


@checked
def save_trace(trace: Trace, path: FilePath, *, name: str | None = None) -> None:
    """Write a trace, whole or not at all: as .npz, as C arrays (.c, .cc, .cpp, .h, .hpp), or as a folder.

    A folder's earlier trace is replaced, and its other files are left alone. `name` starts the name of each
    C array, so that one program can hold several traces.
    """
    refuse_losses([Use("the trace", path, TRACE, is_written=True)])
    check_destination(path, name)
    suffix = os.path.splitext(path)[1].lower()
    manifest, arrays = encode_manifest(trace, "" if suffix == ".npz" else ".bin")
    if suffix == ".npz":
        stored = {stem: x if is_plain(x.dtype) else _as_bytes(x) for stem, x in arrays.items()}
        with atomic_write(path) as file:
            write_npz(file, stored | {NPZ_KEY: np.frombuffer(manifest, np.uint8)})
    elif suffix in _C_SUFFIXES:
        named = (
            (_c_name(stem, arrays), _as_bytes(x) if x.dtype == object else x) for stem, x in arrays.items()
        )
        write_text(path, c_source(named, prefix=name))
    else:
        _write_folder(path, manifest, arrays)


def check_destination(path: FilePath, name: str | None) -> None:
    suffix = os.path.splitext(path)[1].lower()
    if name_prefix(name) and suffix not in _C_SUFFIXES:
        raise InputError(f"{os.fspath(path)}: a name is for C arrays (.c, .h) only")
    if suffix in (".npz", *_C_SUFFIXES) or os.path.isdir(path):
        return
    forms = f"{os.fspath(path)}: a trace is saved as .npz, as C arrays (.c, .h) or as a folder"
    if os.path.exists(os.path.realpath(path)):
        raise InputError(f"{forms}, and this is a file")
    if _FILE_SUFFIX.fullmatch(suffix):
        raise InputError(f"{forms}, not as {suffix}; for a folder of this name, end it with a slash")


def _c_name(stem: str, stems: Container[str]) -> str:
    """C spells 1.0, tensor 1's first value, as it does 1_0, which is of subgraph 1."""
    is_taken = "." in stem and stem.replace(".", "_", 1) in stems
    return f"tensor_{stem.replace('.', '_value', 1) if is_taken else stem}"


def _as_bytes(array: Array) -> Array:
    stored = encode_constant(array, "STRING") if array.dtype == object else array.tobytes()
    return np.frombuffer(stored, np.uint8)


def _write_folder(path: FilePath, manifest: bytes, arrays: Mapping[str, Array]) -> None:
    folder = Path(os.path.realpath(path))
    exists = folder.exists()
    earlier = _earlier_files(path) if exists else set()
    for name in sorted(f"{stem}.bin" for stem in arrays):
        if os.path.lexists(folder / name) and name not in earlier:
            raise InputError(
                f"{os.fspath(path)}: {name} is not from a trace, and would be overwritten; "
                "choose another folder"
            )
    with _staging(folder if exists else folder.parent, path) as staged:
        for stem, array in arrays.items():
            (staged / f"{stem}.bin").write_bytes(_as_bytes(array).data)
        (staged / FOLDER_NAME).write_bytes(manifest)
        if exists:
            _move_in(staged, folder, earlier)
        else:
            move(staged, folder)


def _move_in(staged: Path, folder: Path, earlier: Iterable[str]) -> None:
    """The old manifest leaves first and the new one comes last, so that a mixture has none.

    Until then the old files are only set aside: on Windows, one that another program holds cannot leave.
    """
    old = [folder / name for name in sorted(earlier, key=FOLDER_NAME.__ne__)]
    aside = [(path, Path(temporary_path(folder))) for path in old if os.path.lexists(path)]
    new = [(staged / name, folder / name) for name in sorted(os.listdir(staged), key=FOLDER_NAME.__eq__)]

    def finish_or_undo() -> None:
        if (staged / FOLDER_NAME).exists():
            for source, target in reversed(aside + new):
                if not os.path.lexists(source):
                    move(target, source)
        for _, path in aside:
            discard(path)

    with ending_with(finish_or_undo):
        for source, target in aside + new:
            move(source, target)


def _earlier_files(folder: FilePath) -> set[str]:
    """The names that belong to the trace that a folder holds."""
    earlier = {FOLDER_NAME}

    def note(name: str, *_: object) -> Array:
        earlier.add(name)
        return np.empty(0)

    with naming(folder):
        ArrayStore(folder, DEFAULT_LIMITS).trace(note)
    return earlier


@contextmanager
def _staging(parent: Path, destination: FilePath) -> Iterator[Path]:
    """An empty folder that is gone afterwards. An `OSError` names the destination."""
    staged = Path(temporary_path(parent))
    try:
        with ending_with(partial(shutil.rmtree, staged, ignore_errors=True)):
            staged.mkdir()
            yield staged
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(destination)) from None

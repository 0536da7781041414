"""Reads one file as the value of one tensor."""

import importlib
import os
import re
from typing import TYPE_CHECKING, Any

from tflparse import InputError
from tflparse.arguments import checked
from tflparse.files import read_file
from tflparse.names import TensorKey
from tflrun.entry import EntryPoint
from tflrun.prepare import Array
from tflrun.tools.io import npy
from tflrun.tools.io.files import naming, refuse_other_kind
from tflrun.tools.io.inputs.preparation import Preparation, Reading, as_input, preparation_of
from tflrun.tools.io.ports import Port, Ports

if TYPE_CHECKING:
    from tflrun.tools.io.npz import Npz

_WANTED = "an array, picture, WAV recording, .csv table or raw .bin file"

# Each kind has a module of its name here, with a function `read`. The content decides where it can.
_SIGNATURES = {
    "picture": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|BM.{4}\0{4}|RIFF.{4}WEBP|II[*+]\0|MM\0\*|P[1-6]\s+[#\d]",
    "audio": rb"RIFF.{4}WAVE",
}
_SUFFIXES = {".bin": "raw", ".raw": "raw", ".csv": "table", ".tsv": "table", ".txt": "table"}


@checked
def read_input(
    entry_point: EntryPoint, path: str | os.PathLike[str], name: TensorKey | None = None, **preparation: Any
) -> Array:
    """A file as the value of the model's first input, or of the one with that name or tensor index.

    The keywords are those of the command line: `quantize`, `mean`, `std`, `resize`, `layout` and `bgr`.
    """
    ports, how = Ports(entry_point, "input"), preparation_of(preparation)
    if not ports.all:
        raise InputError("the model has no inputs")
    port = ports.all[0] if name is None else ports.find(name)
    with naming(path):
        return as_input(read_value(os.fspath(path), port, how).array, port, how.quantize)


def kind_of(path: str, data: bytes | memoryview) -> str | None:
    by_suffix = _SUFFIXES.get(os.path.splitext(path)[1].lower())
    if data[:6] == npy.MAGIC:
        return "npy"
    if by_suffix == "raw":  # which may start with anything
        return by_suffix
    if data[:4] in (b"PK\x03\x04", b"PK\x05\x06"):
        return "npz"
    signed = (kind for kind, start in _SIGNATURES.items() if re.match(start, data[:32], re.DOTALL))
    return next(signed, by_suffix)


def read_value(path: str, port: Port, how: Preparation, data: memoryview | None = None) -> Reading:
    """What a file holds, for a tensor. An array keeps its own shape and dtype."""
    if data is None and os.path.isdir(path) and (traced := _traced(path, None, port)):
        return traced
    data = read_file(path) if data is None else data
    kind = kind_of(path, data)
    if kind == "npy":
        return Reading(npy.read_npy(data, port.limits))
    if kind == "npz":
        from tflrun.tools.io.npz import Npz

        archive = Npz(bytes(data))
        key = archive.keys[0] if len(archive.keys) == 1 else port.name
        return _traced(path, archive, port) or Reading(archive.array(key, port.limits))
    if kind is None:
        refuse_other_kind(data, _WANTED)
        raise InputError(f"this is not {_WANTED}: it starts with {bytes(data[:16])!r}")
    return importlib.import_module(f"tflrun.tools.io.inputs.{kind}").read(data, port, how)


def _traced(path: str, archive: "Npz | None", port: Port) -> Reading | None:
    from tflrun.tools.io.traces.ends import traced_ends

    ends = traced_ends(path, archive, port.model, port.limits)
    return ends.read(ends.require(port), port) if ends else None

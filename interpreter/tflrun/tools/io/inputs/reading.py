"""Reads one file as the value of one tensor."""

from __future__ import annotations

import importlib
import math
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tflparse import InputError
from tflparse.files import read_file
from tflrun.engine.feeds import convert
from tflrun.prepare import Array
from tflrun.tools.io import npy
from tflrun.tools.io.files import refuse_other_kind
from tflrun.tools.io.ports import Port

RESIZES = ("stretch", "crop", "pad")
LAYOUTS = ("nhwc", "nchw")
_WANTED = "an array, picture, WAV recording, .csv table or raw .bin file"

# Each kind has a module of its name here, with a function `read`. The content decides where it can.
_SIGNATURES = {
    "picture": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|BM.{4}\0{4}|RIFF.{4}WEBP|II\*\0|MM\0\*|P[1-6]\s+[#\d]",
    "audio": rb"RIFF.{4}WAVE",
}
_SUFFIXES = {".bin": "raw", ".raw": "raw", ".csv": "table", ".tsv": "table", ".txt": "table"}


class Preparation(NamedTuple):
    """How files become inputs. A picture's values, from 0 to 255, become `(value - mean) / std`."""

    quantize: bool = False  # take floats for quantised inputs
    mean: Sequence[float] | float | None = None  # one, or one for each channel; by default the metadata's
    std: Sequence[float] | float | None = None
    resize: str = "stretch"  # or "crop" the middle, or "pad" with black, to keep the proportions
    layout: str | None = None  # "nhwc" or "nchw"; by default the input's shape decides
    bgr: bool = False

    @property
    def normalizes(self) -> bool:
        return self.mean is not None or self.std is not None


class Reading(NamedTuple):
    array: Array
    steps: Sequence[str] = ()  # what was done to the file's content, in words
    is_picture: bool = False


def is_npz(data: bytes | memoryview) -> bool:
    return data[:4] in (b"PK\x03\x04", b"PK\x05\x06")


def kind_of(path: str, data: bytes | memoryview) -> str | None:
    by_suffix = _SUFFIXES.get(os.path.splitext(path)[1].lower())
    if data[:6] == npy.MAGIC:
        return "npy"
    if by_suffix == "raw":  # which may start with anything
        return by_suffix
    if is_npz(data):
        return "npz"
    signed = (kind for kind, start in _SIGNATURES.items() if re.match(start, data[:32], re.DOTALL))
    return next(signed, by_suffix)


def read_value(path: str, port: Port, how: Preparation, data: memoryview | None = None) -> Reading:
    """What a file holds, for a tensor. An array keeps its own shape and dtype."""
    data = read_file(path) if data is None else data
    kind = kind_of(path, data)
    if kind == "npy":
        return Reading(npy.read_npy(data, port.limits))
    if kind == "npz":
        from tflrun.tools.io.npz import Npz

        archive = Npz(bytes(data))
        key = archive.keys[0] if len(archive.keys) == 1 else port.name
        return Reading(archive.array(key, port.limits))
    if kind is None:
        refuse_other_kind(data, _WANTED)
        raise InputError(f"this is not {_WANTED}: it starts with {bytes(data[:16])!r}")
    return importlib.import_module(f"tflrun.tools.io.inputs.{kind}").read(data, port, how)


def as_input(array: Array, port: Port, quantize: bool) -> Array:
    """The array in the input's own type."""
    tensor = port.tensor
    if array.dtype.kind == "V" and array.itemsize == tensor.dtype.itemsize and tensor.dtype.kind == "V":
        array = array.view(tensor.dtype)  # NumPy saves bfloat16 and float8 as plain bytes
    if array.dtype.kind == "f" and array.size and tensor.quantization and not quantize:
        raise InputError(
            f"{port} is quantised, and the values are {array.dtype}; add --quantize to convert them"
        )
    return convert(array, tensor, quantize)


def shaped(values: Array, port: Port) -> Array:
    """A flat run of values in the tensor's shape. It may fill a dynamic size."""
    shape, count = list(port.shape), values.size
    dynamic = [axis for axis, size in enumerate(shape) if size < 0]
    if len(dynamic) > 1 and dynamic[0] == 0:
        shape[dynamic.pop(0)] = 1
    if len(dynamic) > 1:
        raise InputError(f"{port} has several dynamic sizes, which only a .npy file can give")
    fixed = math.prod(size for size in shape if size >= 0)
    if not dynamic and count == fixed:
        return values.reshape(shape)
    if not dynamic or not fixed or count % fixed:
        needed = f"a multiple of {fixed:,}" if dynamic else f"{fixed:,}"
        raise InputError(f"the file has {count:,} values, and {port} takes {needed}")
    return np.reshape(values, [count // fixed if size < 0 else size for size in shape])

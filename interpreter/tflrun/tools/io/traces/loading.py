"""Reads traces and arrays back, from a folder of raw files or a .npz archive."""

import math
import os
from pathlib import Path

import numpy as np

from tflparse import InputError, Limits, ir
from tflparse.arguments import checked
from tflparse.dtypes import byte_size, numpy_dtype
from tflparse.files import FilePath, read_file
from tflparse.limits import DEFAULT_LIMITS, enforce
from tflparse.values import read_constant
from tflrun.prepare import Array, Shape
from tflrun.tools.io.files import naming
from tflrun.tools.io.npy import read_npy
from tflrun.tools.io.npz import Npz
from tflrun.tools.io.traces.manifest import FOLDER_NAME, NPZ_KEY, ArrayReader, decode_manifest, is_manifest
from tflrun.tracing import RECORD_BYTES, Trace


@checked
def load_trace(path: FilePath, *, limits: Limits = DEFAULT_LIMITS) -> Trace:
    """A trace that `save_trace` wrote as a .npz file or a folder."""
    with naming(path):
        if (trace := ArrayStore(path, limits).trace()) is None:
            raise InputError("it has no manifest, so it is not a saved trace")
        return trace


def is_trace_folder(path: FilePath) -> bool:
    manifest = Path(path, FOLDER_NAME)
    return os.path.isfile(manifest) and is_manifest(bytes(read_file(manifest)))


def is_trace_archive(archive: Npz, limits: Limits) -> bool:
    return NPZ_KEY in archive.keys and is_manifest(archive.read(archive.member(NPZ_KEY), limits))


def is_plain(dtype: np.dtype) -> bool:
    """Whether a .npy file holds it without pickle or plug-ins. Other arrays are stored as their bytes."""
    return dtype.kind != "O" and dtype.type.__module__ == "numpy"


def _is_npy(name: str) -> bool:
    return name.lower().endswith(".npy")


class ArrayStore:
    """What is read adds up to `Limits.total_bytes` at most, however often a manifest lists a file."""

    def __init__(self, path: FilePath, limits: Limits, archive: Npz | None = None) -> None:
        """`archive` is the file, if it is open already."""
        self._folder = Path(path).resolve()
        self._limits = limits
        self._bytes = 0
        self._npz = None if self._folder.is_dir() else archive or Npz(bytes(read_file(path)))
        self.suffix = "" if self._npz else ".bin"
        self.names = self._npz.keys if self._npz else sorted(os.listdir(path))

    def trace(self, read: ArrayReader | None = None) -> Trace | None:
        """None without a manifest. `read` stands in for reading the arrays that it lists."""
        name = NPZ_KEY if self._npz else FOLDER_NAME
        if name not in self.names:
            return None
        return decode_manifest(self.content(name).tobytes(), self.suffix, read or self.read)

    def read(self, name: str, type: str, shape: Shape | None) -> Array:
        """Without a shape, raw bytes give a flat array, and a .npy file what it holds."""
        with naming(name):
            dtype, content = numpy_dtype(type), self.content(name)
            if (self._npz or _is_npy(name)) and is_plain(dtype):
                if content.dtype != dtype or (shape is not None and shape != content.shape):
                    wanted = f"{dtype}" + ("" if shape is None else f" {list(shape)}")
                    raise InputError(f"it holds {content.dtype} {list(content.shape)}, not {wanted}")
                return content
            return self._decoded(content.tobytes(), type, shape)

    def content(self, name: str) -> Array:
        if self._npz:
            self._reserve(self._npz.sizes.get(f"{name}.npy", 0))
            return self._npz.array(name, self._limits)
        path = Path(os.path.realpath(self._folder / name))
        if path.parent != self._folder:
            raise InputError(f"{name} is a link that leads out of the folder")
        if not path.is_file():
            raise InputError("it is not a file" if os.path.lexists(path) else "the file is missing")
        self._reserve(path.stat().st_size)
        data = read_file(path)
        return read_npy(data, self._limits) if _is_npy(name) else np.frombuffer(data, np.uint8)

    def _reserve(self, size: int) -> None:
        self._bytes += RECORD_BYTES + size
        enforce("total_bytes", self._bytes, self._limits.total_bytes, "bytes of the trace")

    def _decoded(self, data: bytes, type: str, shape: Shape | None) -> Array:
        dtype = numpy_dtype(type)
        if shape is None:  # strings start with their count
            shape = (int.from_bytes(data[:4], "little") if type == "STRING" else len(data) // dtype.itemsize,)
        extent = math.prod(filter(None, shape)) * dtype.itemsize
        enforce("tensor_bytes", extent, self._limits.tensor_bytes, f"bytes for the shape {list(shape)}")
        if type != "STRING" and (dtype.kind == "O" or len(data) != byte_size(type, shape)):
            raise InputError(f"its {len(data):,} bytes are not {type.lower()} {list(shape)}")
        if 0 in shape:
            return np.empty(shape, dtype)
        holder = ir.Model(buffers=[data])
        return read_constant(holder, ir.Tensor(type=type, shape=shape), self._limits).copy()

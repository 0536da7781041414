"""Writes .npy and .npz files a row at a time."""

import shutil
import zipfile
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from tflrun.prepare import Array
from tflrun.tools.io.npy import npy_bytes, widened


class GrowingArray:
    """Its rows, of one shape and type, wait in `spool`. Text waits in memory, as its width is not known."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool, self._count = spool, 0
        self._last: Array = np.empty(0)
        self._texts: list[Any] = []

    def append(self, row: Array) -> None:
        if row.dtype == object:
            self._texts.append(row.tolist())
        else:
            self._last = widened(row)
            self._spool.write(self._last.tobytes())
            self._count += 1

    def save(self, file: IO[bytes]) -> None:
        if self._texts:
            file.write(npy_bytes(np.array(self._texts)))
            return
        shape = (self._count, *self._last.shape)
        header = {"descr": self._last.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        self._spool.seek(0)
        shutil.copyfileobj(self._spool, file, 1 << 16)


def save_npz(file: IO[bytes], arrays: Mapping[str, GrowingArray]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as member:
                array.save(member)

"""Writes .npy and .npz files a row at a time."""

import marshal
import shutil
import zipfile
from collections.abc import Mapping
from typing import IO

import numpy as np

from tflrun.prepare import Array
from tflrun.tools.io.npy import widened


class GrowingArray:
    """Its rows, of one shape and type, wait in `spool`. Text gets the width of the longest."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool, self._count = spool, 0
        self._like: Array = np.empty(0)  # a row of the type that is saved

    def append(self, row: Array) -> None:
        if row.dtype == object:
            marshal.dump(texts := row.tolist(), self._spool)
            if (fitted := np.array(texts)).itemsize > self._like.itemsize or not self._count:
                self._like = fitted
        else:
            self._like = widened(row)
            self._spool.write(self._like.tobytes())
        self._count += 1

    def save(self, file: IO[bytes]) -> None:
        dtype, shape = self._like.dtype, (self._count, *self._like.shape)
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        self._spool.seek(0)
        if dtype.kind in "SU":
            for _ in range(self._count):
                file.write(np.array(marshal.load(self._spool), dtype).tobytes())
        else:
            shutil.copyfileobj(self._spool, file, 1 << 16)


def save_npz(file: IO[bytes], arrays: Mapping[str, GrowingArray]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as member:
                array.save(member)

"""NumPy's .npz format: a zip archive of .npy files."""

import zipfile
from collections.abc import Mapping
from typing import IO

from tflparse import InputError, Limits
from tflparse.formats.containers.archive import Archive
from tflparse.listing import listed
from tflrun.prepare import Array
from tflrun.tools.io.files import naming, refuse_other_kind
from tflrun.tools.io.npy import npy_bytes, read_npy


class Npz(Archive):
    def __init__(self, source: str | bytes) -> None:
        super().__init__(source, "the file")
        # macOS adds a shadow of each file to the archives that it makes.
        members = [name for name in self.sizes if name.endswith(".npy") and not name.startswith("__MACOSX/")]
        self.keys = [name.removesuffix(".npy") for name in members]
        if not self.keys:
            if isinstance(source, bytes):
                refuse_other_kind(source, "a .npz archive")
            raise InputError("this zip archive holds no .npy arrays")

    def member(self, key: str) -> str:
        if f"{key}.npy" not in self.sizes:
            raise InputError(f"there is no array {key!r}; the file has {listed(map(repr, self.keys), 20)}")
        return f"{key}.npy"

    def array(self, key: str, limits: Limits) -> Array:
        data = self.read(self.member(key), limits)
        with naming(f"array {key!r}"):
            return read_npy(data, limits)


def write_npz(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    """Unlike `np.savez`, it takes any key, and the same arrays give the same bytes."""
    with zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays.items():
            archive.writestr(zipfile.ZipInfo(f"{key}.npy"), npy_bytes(array))

"""Zip archives from strangers: nothing is unpacked to disk, and what expands is bounded."""

from __future__ import annotations

import io
import os
import zipfile
import zlib
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property

from tflparse.errors import ParseError, UnsupportedError
from tflparse.limits import Limits, enforce

# What `zipfile` raises for damaged headers, names and streams.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError, OverflowError, ValueError)
# Growth up to this factor is paid for by the archive's own size; only the rest counts against the limit.
_FREE_EXPANSION = 8
_ENCRYPTED = 0x1


class Archive:
    """The files of a zip archive. `label` says in messages which archive this is."""

    def __init__(self, source: str | os.PathLike[str] | bytes, label: str) -> None:
        self._source, self._label = source, label
        self._in_memory: zipfile.ZipFile | None = None
        try:
            with self._open() as archive:
                self._entries = {e.filename: e for e in archive.infolist() if not e.filename.endswith("/")}
        except _DAMAGE as error:
            raise ParseError(f"{label} is not a readable zip archive: {error}") from None

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {name: entry.file_size for name, entry in self._entries.items()}

    def read(self, name: str, limits: Limits) -> bytes:
        where = f"{name!r} in {self._label}"
        if name not in self._entries:
            raise ParseError(f"there is no {where}")
        entry = self._entries[name]
        # Python cannot bound the output of the other methods, bzip2 and LZMA.
        if entry.flag_bits & _ENCRYPTED or entry.compress_type not in (
            zipfile.ZIP_STORED,
            zipfile.ZIP_DEFLATED,
        ):
            raise UnsupportedError(f"{where} must be stored or deflated, and not encrypted")
        stored = len(self._source) if isinstance(self._source, bytes) else os.path.getsize(self._source)
        allowed = limits.expanded_bytes + _FREE_EXPANSION * stored
        enforce("expanded_bytes", entry.file_size, allowed, f"bytes to unpack {where}")
        try:
            with self._open() as archive, archive.open(entry) as file:
                return file.read(entry.file_size + 1)  # one more, to reach the end and its checksum
        except _DAMAGE as error:
            raise ParseError(f"{where} is damaged: {error}") from None

    def _open(self) -> AbstractContextManager[zipfile.ZipFile]:
        if not isinstance(self._source, bytes):
            return zipfile.ZipFile(self._source)
        # Opening reads the whole directory, which must not be repeated for each of thousands of files.
        self._in_memory = self._in_memory or zipfile.ZipFile(io.BytesIO(self._source))
        return nullcontext(self._in_memory)

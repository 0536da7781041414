"""Zip archives from strangers: nothing is unpacked to disk, and what expands is bounded."""

import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import IO

from tflparse.errors import ParseError, UnsupportedError
from tflparse.lazy import cached_property
from tflparse.limits import Limits, enforce

# What `zipfile` raises for damaged headers, names and streams.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError, OverflowError, ValueError)
# Growth up to this factor is paid for by the archive's own size; only the rest counts against the limit.
_FREE_EXPANSION = 8
_ENCRYPTED = 0x1
# Python cannot bound the output of the other methods, bzip2 and LZMA.
_BOUNDED_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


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
        size = self._entry(name).file_size
        stored = len(self._source) if isinstance(self._source, bytes) else os.path.getsize(self._source)
        allowed = limits.expanded_bytes + _FREE_EXPANSION * stored
        enforce("expanded_bytes", size, allowed, f"bytes to unpack {self._where(name)}")
        with self.stream(name) as file:
            return file.read(size + 1)  # one more, to reach the end and its checksum

    @contextmanager
    def stream(self, name: str) -> Iterator[IO[bytes]]:
        """A file, unpacked as it is read. The caller bounds how much it takes."""
        entry = self._entry(name)
        try:
            with self._open() as archive, archive.open(entry) as file:
                yield file
        except _DAMAGE as error:
            raise ParseError(f"{self._where(name)} is damaged: {error}") from None

    def _where(self, name: str) -> str:
        return f"{name!r} in {self._label}"

    def _entry(self, name: str) -> zipfile.ZipInfo:
        if name not in self._entries:
            raise ParseError(f"there is no {self._where(name)}")
        entry = self._entries[name]
        if entry.flag_bits & _ENCRYPTED or entry.compress_type not in _BOUNDED_METHODS:
            raise UnsupportedError(f"{self._where(name)} must be stored or deflated, and not encrypted")
        return entry

    def _open(self) -> AbstractContextManager[zipfile.ZipFile]:
        if not isinstance(self._source, bytes):
            return zipfile.ZipFile(self._source)
        # Opening reads the whole directory, which must not be repeated for each of thousands of files.
        self._in_memory = self._in_memory or zipfile.ZipFile(io.BytesIO(self._source))
        return nullcontext(self._in_memory)

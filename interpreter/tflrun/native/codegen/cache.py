"""Compiled code on disk. It is disposable: whatever goes wrong with it costs only time."""

import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from tflparse.files import atomic_write
from tflrun.native.host import cache_home, is_trusted
from tflrun.prepare.memory import ALIGNMENT, SLACK

FOLDER_SETTING = "TFLRUN_CACHE"
CAPACITY = 64 << 20
_BLOCK = 4096  # the least that a file takes on disk
_SUFFIX = ".code"


@cache
def generator_version() -> bytes:
    """Changes with LLVM, and with any source or layout of memory that generators draw on."""
    import llvmlite

    sources = b"".join(_sources(os.path.dirname(os.path.dirname(os.path.dirname(__file__)))))
    sources = sources or _program_stamp()
    facts = llvmlite.__version__, sys.version_info[:2], ALIGNMENT, SLACK, len(sources)
    return repr(facts).encode() + _checksum(sources)


def _sources(package: str) -> Iterator[bytes]:
    if archive := getattr(__spec__.loader, "archive", None):
        with open(archive, "rb") as file:  # a zip stands for all that it holds
            yield file.read()
    for part in ("native", "numerics", "forms"):
        for folder, subfolders, names in os.walk(os.path.join(package, part)):
            subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
            for name in sorted(name for name in names if name.endswith((".py", ".pyc"))):
                with open(os.path.join(folder, name), "rb", buffering=0) as source:
                    yield source.read()


def _program_stamp() -> bytes:
    """A frozen program holds its modules itself. If it cannot be found, no other process matches."""
    with suppress(OSError):
        status = os.stat(sys.executable or "")
        return f"{sys.executable!r} {status.st_size} {status.st_mtime_ns}".encode()
    return os.urandom(16)


def _checksum(data: bytes) -> bytes:
    # Not hashlib: loading OpenSSL would take longer than reading the cache.
    return b"%08x%08x" % (zlib.crc32(data), zlib.adler32(data))


class CodeCache:
    """A file for each entry: its whole key, a checksum of the code, and the code."""

    _room = 0  # bytes that this process may write before it checks the folder's size again

    def __init__(self) -> None:
        named = os.environ.get(FOLDER_SETTING) or os.path.join(cache_home(), "tflrun")
        self.folder = os.path.expanduser(named)

    def _locate(self, key: str) -> tuple[str, bytes]:
        """The entry's file, and the header that it must have."""
        if self.folder.startswith("~"):
            raise FileNotFoundError("the user has no home folder")
        header = b"%s %s\0" % (generator_version(), key.encode())
        return os.path.join(self.folder, _checksum(header).decode() + _SUFFIX), header

    def get(self, key: str) -> bytes | None:
        with suppress(OSError):
            path, header = self._locate(key)
            with open(path, "rb", buffering=0) as file:
                # Only our own files: another user's would be their code in our process.
                if is_trusted(file.fileno()) and os.fstat(file.fileno()).st_size <= CAPACITY:
                    entry = file.read()
                    code = entry[len(header) + len(_checksum(b"")) :]
                    if entry.startswith(header + _checksum(code)):
                        return code
        return None

    def put(self, key: str, code: bytes) -> None:
        with suppress(OSError):
            path, header = self._locate(key)
            entry = header + _checksum(code) + code
            os.makedirs(self.folder, 0o700, exist_ok=True)
            CodeCache._room -= max(len(entry), _BLOCK)
            if CodeCache._room < 0:
                self._prune()
                CodeCache._room = CAPACITY // 8
            with atomic_write(path, durable=False) as file:
                file.write(entry)

    def _prune(self) -> None:
        """Keep the most recently used three quarters of the capacity."""
        with os.scandir(self.folder) as entries:
            files = [(entry.stat(), entry.path) for entry in entries if entry.name.endswith(_SUFFIX)]
        kept = 0
        for status, path in sorted(files, key=lambda file: -max(file[0].st_atime, file[0].st_mtime)):
            kept += max(status.st_size, _BLOCK)
            if kept > CAPACITY * 3 // 4:
                with suppress(OSError):  # another process has removed it, or on Windows is reading it
                    os.remove(path)

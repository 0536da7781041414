"""Compiled code on disk. It is disposable: whatever goes wrong with it costs only time."""

from __future__ import annotations

import hashlib
import os
import sys
from contextlib import suppress
from functools import cache

from tflparse.files import atomic_write

FOLDER_SETTING = "TFLRUN_CACHE"
CAPACITY = 64 << 20
_BLOCK = 4096  # the least that a file takes on disk
_DIGEST = 32
_SUFFIX = ".code"


@cache
def _generator_version() -> bytes:
    """Changes with LLVM, and with any source that generators draw on."""
    import llvmlite

    digest = hashlib.sha256(f"{llvmlite.__version__} {sys.version_info[:2]}".encode())
    package = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    for part in ("native", "numerics", "forms"):
        for folder, _, names in sorted(os.walk(os.path.join(package, part))):
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(os.path.join(folder, name), "rb") as source:
                    digest.update(source.read())
    return digest.digest()


def _default_folder() -> str:
    import platformdirs

    return platformdirs.user_cache_dir("tflrun")


class CodeCache:
    """A file for each entry: a checksum over key and code, then the code."""

    _room = 0  # bytes that this process may write before it checks the folder's size again

    def __init__(self) -> None:
        self.folder = os.environ.get(FOLDER_SETTING) or _default_folder()

    def _locate(self, key: str) -> tuple[str, bytes]:
        digest = hashlib.sha256(_generator_version() + key.encode()).digest()
        return os.path.join(self.folder, digest.hex()[:40] + _SUFFIX), digest

    def get(self, key: str) -> bytes | None:
        path, digest = self._locate(key)
        with suppress(OSError), open(path, "rb") as file:
            # Only our own files: another user's would be their code in our process.
            status = os.fstat(file.fileno())
            if status.st_uid in (os.geteuid(), 0) and _DIGEST <= status.st_size <= CAPACITY:
                checksum, code = file.read(_DIGEST), file.read()
                if checksum == hashlib.sha256(digest + code).digest():
                    return code
        return None

    def put(self, key: str, code: bytes) -> None:
        path, digest = self._locate(key)
        with suppress(OSError):
            os.makedirs(self.folder, 0o700, exist_ok=True)
            CodeCache._room -= max(len(code), _BLOCK)
            if CodeCache._room < 0:
                self._prune()
                CodeCache._room = CAPACITY // 8
            with atomic_write(path, durable=False) as file:
                file.write(hashlib.sha256(digest + code).digest() + code)

    def _prune(self) -> None:
        """Keep the most recently used three quarters of the capacity."""
        with os.scandir(self.folder) as entries:
            files = [(entry.stat(), entry.path) for entry in entries if entry.name.endswith(_SUFFIX)]
        kept = 0
        for status, path in sorted(files, key=lambda file: -max(file[0].st_atime, file[0].st_mtime)):
            kept += max(status.st_size, _BLOCK)
            if kept > CAPACITY * 3 // 4:
                os.remove(path)

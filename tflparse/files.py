"""Reading files cheaply and writing them safely."""

import mmap
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

Path = str | os.PathLike[str]

# Smaller files are copied into memory, so that overwriting one that is in use does no harm.
_MAP_FROM_BYTES = 8 << 20


def read_file(path: Path) -> memoryview:
    """A read-only view of a file's bytes. A large file is mapped, and costs memory only as it is used."""
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size < _MAP_FROM_BYTES:
            return memoryview(file.read())
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Give a binary file that replaces `path` once the block ends well, and otherwise leaves no trace.

    A symbolic link is followed, and a replaced file keeps its permissions. An `OSError` names `path`.
    """
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as file:  # a pipe or a device cannot be replaced, only written to
                yield file
        else:
            yield from _replace(os.path.realpath(path))
    except OSError as error:
        if error.errno and (error.filename is None or str(error.filename).endswith(_TEMPORARY_SUFFIX)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise


_TEMPORARY_SUFFIX = ".partial"


def _replace(target: str) -> Iterator[BinaryIO]:
    temporary = os.path.join(os.path.dirname(target), f".{os.urandom(8).hex()}{_TEMPORARY_SUFFIX}")
    try:
        with open(temporary, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)

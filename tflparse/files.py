"""Reading files cheaply and writing them safely."""

import errno
import io
import mmap
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tflparse.errors import ParseError, TflError

FilePath = str | os.PathLike[str]

# Smaller files are copied into memory, so that overwriting one that is in use does no harm.
_MAP_FROM_BYTES = 8 << 20
_TEMPORARY_SUFFIX = ".partial"


class MappedFile(mmap.mmap):
    """Ours, and read-only: its pages can be dropped at any time, since they come back from the file."""


def read_file(path: FilePath) -> memoryview:
    """A read-only view of a file's bytes. A large file is mapped, and costs memory only as it is used."""
    if "\0" in os.fspath(path):
        raise ParseError("cannot read the file: a path cannot hold a zero byte")
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if stat.S_ISCHR(status.st_mode):
                raise ParseError("this is a device, not a file")
            if status.st_size < _MAP_FROM_BYTES:
                return memoryview(file.read())
            return memoryview(_mapped(file.fileno()))
    except OSError as error:
        raise ParseError(f"cannot read the file: {_cause(error, path)[1]}") from error


def _mapped(descriptor: int) -> MappedFile:
    if sys.platform == "win32":
        from tflparse.windows_files import renamable

        with renamable(descriptor) as reopened:
            return MappedFile(reopened, 0, access=mmap.ACCESS_READ)
    return MappedFile(descriptor, 0, access=mmap.ACCESS_READ)


def _cause(error: OSError, path: FilePath) -> tuple[int | None, str | None]:
    """Of a folder that is opened as a file, Windows says only that permission is denied."""
    if isinstance(error, PermissionError) and os.path.isdir(path):
        return errno.EISDIR, os.strerror(errno.EISDIR)
    return error.errno, error.strerror


def may_name_a_host(path: str) -> bool:
    """Windows logs in to a host as soon as such a path is looked at, so one from a file never is."""
    return sys.platform == "win32" and path.startswith(("/", "\\"))


def frozen(source: bytes | bytearray | memoryview) -> memoryview:
    """A view that the caller's later writes do not change."""
    view = memoryview(source)
    return view.cast("B") if view.readonly and view.c_contiguous and view.nbytes else memoryview(bytes(view))


def split_member(text: str) -> tuple[str, str | None]:
    """`PATH:MEMBER`. Both may hold colons themselves, so the longest path that exists wins."""
    path = text
    while not os.path.lexists(path) or (path != text and os.path.isdir(path)):
        path = path.rpartition(":")[0]
        if len(path) <= len(os.path.splitdrive(text)[0]):
            return text, None
    return path, text[len(path) + 1 :] or None


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Start the message of any deliberate error with the name of the file."""
    try:
        yield
    except TflError as error:
        error.args = (f"{name}: {error}",)
        raise error from None


class _Stream(io.BufferedWriter):
    """A pipe or a device, which cannot be replaced, only written to."""

    def tell(self) -> int:
        raise OSError(errno.ESPIPE, os.strerror(errno.ESPIPE))  # the null device would mislead `zipfile`


def replaced_file(path: FilePath) -> str | None:
    """The file that writing to a path makes or replaces. None for a pipe, a device or a folder."""
    target = os.path.realpath(path)  # which also finds a file for `file/` and `missing/../file`
    return None if any(os.path.exists(x) and not os.path.isfile(x) for x in (path, target)) else target


@contextmanager
def atomic_write(path: FilePath, durable: bool = True) -> Iterator[BinaryIO]:
    """Give a binary file that replaces `path` once the block ends well, and otherwise leaves no trace.

    A symbolic link is followed, and on Unix a replaced file keeps its permissions. An `OSError` names `path`.
    Unless `durable`, it does not wait for the disk, and a power cut may damage the file.
    """
    try:
        if os.path.basename(path) and (target := replaced_file(path)):  # `out/` is no name for a file
            yield from _replace(target, durable)
        else:
            with _Stream(io.FileIO(os.fspath(path), "w")) as file:
                yield file
    except OSError as error:
        is_ours = error.filename in (None, os.fspath(path)) or str(error.filename).endswith(_TEMPORARY_SUFFIX)
        if error.errno and is_ours:
            raise OSError(*_cause(error, path), os.fspath(path)) from None
        raise


def write_text(path: FilePath, pieces: Iterable[str]) -> None:
    with atomic_write(path) as file:
        file.writelines(piece.encode() for piece in pieces)


def temporary_path(folder: FilePath) -> str:
    return os.path.join(folder, f".{os.urandom(8).hex()}{_TEMPORARY_SUFFIX}")


def move(source: FilePath, target: FilePath) -> None:
    """`os.replace`, also where the target is a file that `read_file` has mapped."""
    if sys.platform == "win32":
        from tflparse.windows_files import replace

        may_be_mapped = os.path.isfile(target) and os.path.getsize(target) >= _MAP_FROM_BYTES
        aside = temporary_path(os.path.dirname(target)) if may_be_mapped else None
        replace(os.fspath(source), os.fspath(target), aside)
    else:
        os.replace(source, target)


def discard(path: FilePath) -> None:
    """Remove a file if it is there and can be, also one that `read_file` has mapped."""
    with suppress(OSError):
        if sys.platform == "win32":
            from tflparse.windows_files import remove

            remove(os.fspath(path))
        else:
            os.unlink(path)


def _replace(target: str, durable: bool) -> Iterator[BinaryIO]:
    from tflparse.termination import ending_with

    def clean_up() -> None:
        if file:
            file.raw.close()  # Windows removes no open file
        discard(temporary)

    temporary = temporary_path(os.path.dirname(target))
    file: io.BufferedWriter | None = None
    with ending_with(clean_up):
        with open(temporary, "xb") as file:
            if sys.platform != "win32":  # where a file takes its folder's permissions
                with suppress(FileNotFoundError):
                    os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        move(temporary, target)

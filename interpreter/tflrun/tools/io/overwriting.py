"""Decides, before any work, whether a command or function may write the files that it was told to."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tflparse import InputError, TflError
from tflparse.files import FilePath, replaced_file, split_member
from tflparse.footprint import is_bundle, is_model, model_files
from tflrun.tools.io.folders import FOLDER_RESULTS, STREAM_RESULTS, class_folders, sample_files
from tflrun.tools.io.inputs.matching import FileArgument
from tflrun.tools.io.npy import MAGIC


def _a_model(file: str) -> str | None:
    return "a model" if not _holds_saved_values(file) and is_model(file) else None


def _holds_saved_values(file: str) -> bool:
    """An earlier output may be long, and a search for a model in it would read all of it into memory."""
    with suppress(OSError, TflError):
        if not _starts(file, b"PK"):
            return _starts(file, b"|".join((MAGIC, FOLDER_RESULTS, STREAM_RESULTS)))
        from tflrun.tools.io.npz import Npz

        return len((archive := Npz(file)).keys) == len(archive.sizes)
    return False


def _all_but_pages(file: str) -> str | None:
    is_page = file.lower().endswith((".htm", ".html")) or _starts(file, rb"(?i)\W*<(!doctype html|html)")
    return _a_model(file) or (None if is_page else "a file that is not HTML")


def _starts(file: str, pattern: bytes) -> bool:
    with open(file, "rb") as opened:
        return bool(re.match(pattern, opened.read(256)))


def _data_files(path: str) -> Iterable[str]:
    if not os.path.isdir(path):
        return [path]
    folders = class_folders(path) or [""]
    return (os.path.join(path, name) for folder in folders for name in sample_files(path, folder))


def _every_file(path: str) -> Iterable[str]:
    return [os.path.join(path, name) for name in sample_files(path, "")] if os.path.isdir(path) else [path]


class Kind(NamedTuple):
    """What a path holds."""

    files: Callable[[str], Iterable[str]] = lambda path: [path]  # those that it is read from, or replaces
    holds: Callable[[str], bool] = lambda file: False  # whether a new one may replace this one that is read
    spares: Callable[[str], str | None] = _a_model  # what this file is, if a new one may never replace it
    path: Callable[[str], str] = lambda text: FileArgument.parse(text).path  # in an argument that is read


MODEL = Kind(
    model_files,
    holds=lambda file: is_model(file) and not is_bundle(file),  # whose other members would be lost
    spares=lambda file: None,
    path=lambda text: split_member(text)[0],
)
C_ARRAY = Kind(spares=MODEL.spares)
# Inputs and outputs, so that a state can be carried in one file.
TENSORS = Kind(_every_file, holds=lambda file: _starts(file, MAGIC + b"|PK"))
DATA_SET = Kind(_data_files)
EVERY_FILE = Kind(_every_file)
PAGE = Kind(spares=_all_but_pages)
OTHER = Kind()


class Use(NamedTuple):
    role: str  # for messages, as "the labels"
    path: FilePath  # one that is read may be written as `[NAME=]PATH[:KEY]` or `PATH:MEMBER`
    kind: Kind = OTHER
    is_written: bool = False


def refuse_losses(uses: Sequence[Use]) -> None:
    """Only a model replaces a model, only its own kind a file that is read, and no output another."""
    written = [use for use in uses if use.is_written]
    writers: dict[object, Use] = {}
    for use in written:
        bundle, member = split_member(os.fspath(use.path))
        if member and os.path.isfile(bundle) and is_bundle(bundle):  # the new file would hide that member
            raise InputError(
                f"{os.fspath(use.path)}: a bundle's member cannot be written; choose another name"
            )
        for file in _replaced_files(use):
            if (other := writers.setdefault(_identity(file), use)) is not use:
                raise _loss(use, other.role)
    for use in uses:
        if writers and not use.is_written:
            _spare_what_is_read(use, writers)
    for use in written:  # not a trace's raw tensors, which may start as any format does
        target = replaced_file(use.path)
        if (
            target
            and os.path.exists(target)
            and os.path.getsize(target)
            and (victim := use.kind.spares(target))
        ):
            raise _loss(use, victim)


def _replaced_files(use: Use) -> Iterable[str]:
    folder = os.path.realpath(use.path)
    return filter(None, map(replaced_file, use.kind.files(folder) if os.path.isdir(folder) else [use.path]))


def _spare_what_is_read(use: Use, writers: Mapping[object, Use]) -> None:
    """A file that is missing counts too, or what is written would be read in its place."""
    path = use.kind.path(os.fspath(use.path))
    for file in use.kind.files(path):
        writer = writers.get(_identity(file))
        if writer and not (writer.kind is use.kind and (not os.path.exists(file) or use.kind.holds(file))):
            raise _loss(writer, use.role if file == path else f"{file}, a part of {use.role}")


def _identity(file: str) -> object:
    """The same through every link. Some of Windows' network drives number every file zero."""
    if os.path.exists(file) and (status := os.stat(file)).st_ino:
        return status.st_dev, status.st_ino
    return os.path.normcase(os.path.realpath(file))


def _loss(writer: Use, victim: str) -> InputError:
    return InputError(f"{os.fspath(writer.path)}: {writer.role} would replace {victim}; choose another name")

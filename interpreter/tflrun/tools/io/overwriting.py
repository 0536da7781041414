"""Decides, before any work, whether a command or function may write the files that it was told to."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tflparse import InputError
from tflparse.files import FilePath
from tflparse.footprint import is_model, model_files
from tflrun.tools.io.inputs.matching import FileArgument
from tflrun.tools.io.npy import MAGIC


class Kind(NamedTuple):
    """What a path holds."""

    files: Callable[[str], Iterable[str]] = lambda path: [path]  # those that it is read from, or replaces
    holds: Callable[[str], bool] = lambda file: False  # whether a new one may replace this one that is read


def _holds_arrays(file: str) -> bool:
    with open(file, "rb") as opened:
        return opened.read(len(MAGIC)).startswith((MAGIC, b"PK"))


def _sample_files(path: str) -> Iterable[str]:
    """A folder's samples are in its subfolders, if it has any."""
    if not os.path.isdir(path):
        return [path]
    classes = [entry.path for entry in os.scandir(path) if entry.is_dir() and entry.name[0] != "."]
    walks = (step for top in classes or [path] for step in os.walk(top))
    return (os.path.join(folder, name) for folder, _, names in walks for name in names)


MODEL = Kind(model_files, is_model)
TENSORS = Kind(holds=_holds_arrays)  # inputs and outputs, so that a state can be carried in one file
DATA_SET = Kind(_sample_files)
OTHER = Kind()


class Use(NamedTuple):
    role: str  # for messages, as "the labels"
    path: FilePath  # one that is read may be written as `[NAME=]PATH[:KEY]`
    kind: Kind = OTHER
    is_written: bool = False


def refuse_losses(uses: Sequence[Use]) -> None:
    """Only a model replaces a model, only its own kind a file that is read, and no output another."""
    written = [(use, file) for use in uses if use.is_written for file in _replaced_files(use)]
    writers: dict[object, Use] = {}
    for use, file in written:
        if (other := writers.setdefault(_identity(file), use)) is not use:
            raise _loss(use, other.role)
    existing = [(use, file) for use, file in written if os.path.exists(file)]
    for use in uses:
        if existing and not use.is_written:
            _spare_what_is_read(use, writers)
    for use, file in existing:
        if use.kind is not MODEL and os.path.getsize(file) and is_model(file):
            raise _loss(use, "a model")


def _replaced_files(use: Use) -> list[str]:
    """Writing to a pipe or a device replaces nothing."""
    path = os.fspath(use.path)
    files = use.kind.files(path) if os.path.isdir(path) else [path]
    return [file for file in files if os.path.isfile(file) or not os.path.exists(file)]


def _spare_what_is_read(use: Use, writers: Mapping[object, Use]) -> None:
    path = FileArgument.parse(os.fspath(use.path)).path
    for file in filter(os.path.isfile, use.kind.files(path)):
        writer = writers.get(_identity(file))
        if writer and not (writer.kind is use.kind and use.kind.holds(file)):
            raise _loss(writer, use.role if file == path else f"{file}, a part of {use.role}")


def _identity(file: str) -> object:
    """The same through every link."""
    if not os.path.exists(file):
        return os.path.normcase(os.path.realpath(file))
    status = os.stat(file)
    return status.st_dev, status.st_ino


def _loss(writer: Use, victim: str) -> InputError:
    return InputError(f"{os.fspath(writer.path)}: {writer.role} would replace {victim}; choose another name")

"""Data sets: stacked arrays, or a folder of files for each class."""

import os
import unicodedata
from collections.abc import Iterator, Mapping, Sequence, ValuesView
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from tflparse import InputError, TflError
from tflparse.files import read_file
from tflparse.listing import listed
from tflrun.prepare import Array
from tflrun.tools.evaluation.stacks import Stack, array_stack, npy_stack, npz_stack
from tflrun.tools.evaluation.truth_text import USUAL_NAMES, TruthText
from tflrun.tools.io.files import naming
from tflrun.tools.io.folders import class_folders, sample_files
from tflrun.tools.io.inputs.matching import FileArgument, by_name
from tflrun.tools.io.labels import Labels
from tflrun.tools.io.npz import Npz
from tflrun.tools.io.ports import Port, Ports

Data = str | os.PathLike[str] | Array
_SAMPLE_KEYS = ("x", "x_test", "inputs", "input", "images", "data", "samples", "features", "arr_0")
_TRUTH_KEYS = (*USUAL_NAMES, "arr_1")


class Sample(NamedTuple):
    name: str  # its row, or its path within the folder
    truth: int | None = None
    rows: Sequence[Array] = ()  # one for each input
    content: bytes | None = None  # or a file's, so that workers need not see the folder
    problem: str | None = None


class Dataset(NamedTuple):
    size: int
    samples: Iterator[Sample]
    notes: Sequence[str] = ()


class Classes:
    """Finds the class that a number or name stands for."""

    def __init__(self, count: int, labels: Labels) -> None:
        self.count = count
        self._named: dict[str, list[int]] = {}
        for index, label in labels.items():
            self._named.setdefault(_plain(label), []).append(index)
        # ImageNet's labels are "n01440764 tench, Tinca tinca", and its folders take the first word or name.
        whole = set(self._named)
        for index, label in labels.items():
            for short in {_plain(label.partition(separator)[0]) for separator in ", "} - whole:
                if short and not short.isdecimal():
                    self._named.setdefault(short, []).append(index)

    def is_label(self, name: str) -> bool:
        return _plain(name) in self._named

    def knows(self, name: str) -> bool:
        return self.is_label(name) or (name.isdecimal() and len(name) < 10)

    def of_name(self, name: str) -> int:
        if not self.knows(name):
            raise InputError(f"{name!r} is neither a class number nor one of the labels; see --labels")
        found = self._named.get(_plain(name)) or [int(name)]
        if len(found) > 1:
            raise InputError(
                f"{name!r} may be any of the classes {listed(map(str, found))}; use the number instead"
            )
        return self._checked(found[0])

    def of_row(self, row: Array) -> int:
        """A row of true classes holds a number, a name, or a weight for each class."""
        if row.size == self.count and row.dtype.kind in "biuf":
            if np.count_nonzero(row == row.max()) != 1:
                raise InputError("its row of true classes has no one highest weight")
            return int(np.argmax(row))
        value = row.item() if row.size == 1 and row.dtype.kind not in "VMm" else None
        if not isinstance(value, bytes | str | int | float | np.number):
            raise InputError(f"a true class cannot be {row.dtype} {list(row.shape)}")
        if isinstance(value, bytes | str):
            return self.of_name(value if isinstance(value, str) else value.decode(errors="replace"))
        return self._checked(value)

    def _checked(self, number: Any) -> int:
        if not 0 <= number < self.count or number != int(number):
            raise InputError(f"the true class is {number}, and the model's are 0 to {self.count - 1}")
        return int(number)


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("_", " ").strip()


def open_dataset(data: Data | Mapping[Any, Data], truth: Any, inputs: Ports, classes: Classes) -> Dataset:
    needed = inputs.required
    if not needed:
        raise InputError("the model has no input to feed")
    if isinstance(data, str | os.PathLike) and os.path.isdir(data):
        if len(needed) > 1 or truth is not None:
            raise InputError("a folder suits a model of one input, and its subfolders give the true classes")
        with naming(data):
            return _folder(os.fspath(data), classes)
    given = {needed[0]: data} if not isinstance(data, Mapping) else {inputs.find(x): data[x] for x in data}
    stacks: dict[Port, Stack] = {}
    truths = None
    for port, source in given.items():
        found, own_truths = _stacks(source, port, inputs, is_alone=not isinstance(data, Mapping))
        stacks |= found
        truths = truths or own_truths
    if missing := [port for port in needed if port not in stacks]:
        raise InputError(f"there are no samples for {inputs.listing(missing)}")
    columns = [stacks[port] for port in needed]
    first = columns[0]
    if truth is not None:
        truths = _truths(truth, inputs, classes, first.size)
    for stack in [*columns, *filter(None, [truths])]:
        if stack.size != first.size:
            raise InputError(f"{first.source} has {first.size:,} rows, and {stack.source} has {stack.size:,}")
    return Dataset(first.size, _stacked_samples(columns, truths, classes), truths.notes if truths else ())


def _archive(source: FileArgument) -> Npz | None:
    with naming(source.path):
        if not os.path.isfile(source.path):
            return None
        with open(source.path, "rb") as file:
            return Npz(source.path) if file.read(2) == b"PK" else None


def _usual_key(archive: Npz, usual: Sequence[str], taken: Sequence[str] = ()) -> str | None:
    keys = {key.lower(): key for key in archive.keys if key not in taken}
    return next((keys[key] for key in usual if key in keys), None)


def _stacks(data: Data, port: Port, inputs: Ports, is_alone: bool) -> tuple[dict[Port, Stack], Stack | None]:
    """A file's samples, and its true classes if it has any. Alone, an archive may feed every input."""
    if not isinstance(data, str | os.PathLike):
        return {port: array_stack(np.asarray(data))}, None
    source = FileArgument.parse(os.fspath(data))
    archive = _archive(source)
    if archive is None:
        return {port: npy_stack(source.path, inputs.limits)}, None
    pairs = {source.key: port} if source.key else by_name(archive.keys, inputs)
    pairs = {key: found for key, found in pairs.items() if is_alone or found is port}
    if not pairs:
        key = archive.keys[0] if len(archive.keys) == 1 else _usual_key(archive, _SAMPLE_KEYS)
        if key is None:
            keys = listed(map(repr, archive.keys)) or "no arrays"
            raise InputError(f"{source.path}: which of {keys} holds the samples? Name it as FILE.npz:KEY")
        pairs = {key: port}
    # With x_train chosen, y_test would be the wrong guess.
    twins = [f"y{key[1:].lower()}" for key in pairs if key.lower().startswith("x_")]
    truth_key = _usual_key(archive, twins or _TRUTH_KEYS, list(pairs))
    stacks = {found: npz_stack(archive, source.path, key, inputs.limits) for key, found in pairs.items()}
    return stacks, npz_stack(archive, source.path, truth_key, inputs.limits) if truth_key else None


def _truths(truth: Any, inputs: Ports, classes: Classes, samples: int) -> Stack:
    if not isinstance(truth, str | os.PathLike):
        is_lazy = isinstance(truth, Iterator | ValuesView)
        return array_stack(np.asarray(list(truth) if is_lazy else truth), "the list of true classes")
    source = FileArgument.parse(os.fspath(truth))
    if archive := _archive(source):
        fallback = archive.keys[0] if len(archive.keys) == 1 else "y"
        key = source.key or _usual_key(archive, _TRUTH_KEYS) or fallback
        return npz_stack(archive, source.path, key, inputs.limits)
    if source.path.lower().endswith(".npy"):
        return npy_stack(source.path, inputs.limits)
    with naming(source.path):
        cells, notes = TruthText(classes.is_label, classes.count, samples).read(read_file(source.path))
    stack = array_stack(np.array(cells, object), source.path)
    return stack._replace(notes=[f"{source.path}: {note}" for note in notes])


def _stacked_samples(columns: Sequence[Stack], truths: Stack | None, classes: Classes) -> Iterator[Sample]:
    readers = [stack.rows() for stack in columns]
    truth_rows: Iterator[Array | None] = truths.rows() if truths else repeat(None)
    count = columns[0].size
    for number in range(count):
        try:
            rows, truth = [next(reader) for reader in readers], next(truth_rows)
        except TflError as error:
            yield Sample(f"{number} to {count - 1}", problem=str(error))
            return
        try:
            yield Sample(str(number), None if truth is None else classes.of_row(truth), rows)
        except InputError as error:
            yield Sample(str(number), problem=str(error))


def _folder(root: str, classes: Classes) -> Dataset:
    names = class_folders(root)
    notes = []
    truths: Mapping[str, int | None] = {"": None}
    if len(names) == classes.count and not any(map(classes.knows, names)):
        truths = {name: index for index, name in enumerate(names)}
        notes.append(
            f"the folders match no label, so they count as classes 0 to {len(names) - 1} in sorted order"
        )
    elif names:
        truths = {name: classes.of_name(name) for name in names}
    size = sum(1 for folder in truths for _ in sample_files(root, folder))
    if not size:
        raise InputError("the folder holds no samples")
    samples = (
        _file_sample(root, path, truth)
        for folder, truth in truths.items()
        for path in sample_files(root, folder)
    )
    return Dataset(size, samples, notes)


def _file_sample(root: str, path: str, truth: int | None) -> Sample:
    try:
        if not os.path.isfile(os.path.join(root, path)):
            raise InputError("this is not a regular file")
        return Sample(path, truth, content=bytes(read_file(os.path.join(root, path))))
    except TflError as error:
        return Sample(path, truth, problem=str(error))

"""Counts predictions, and writes them to a file, as they arrive."""

import codecs
import csv
import os
import shutil
import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from tflparse import InputError
from tflparse.files import atomic_write
from tflrun.prepare import Array
from tflrun.tools.evaluation.scoring import Prediction
from tflrun.tools.io.folders import PREDICTION_COLUMNS
from tflrun.tools.io.labels import Labels

_KEPT_PROBLEMS = 1000
Writer = Callable[[Prediction], Any]


class Evaluation:
    """Shares run from 0 to 1, over the samples evaluated. One is None if there was nothing to compare."""

    def __init__(self, size: int, classes: int, labels: Labels, k: int, backend: str) -> None:
        self.classes, self.labels, self.k, self.backend = classes, labels, k, backend
        self.samples = 0  # evaluated
        self.problems: list[tuple[str, str]] = []  # sample and cause, for the first thousand that were not
        self.notes: list[str] = []  # what was assumed, and what was done to the first sample
        self.pairs: Counter[tuple[int, int]] = Counter()  # of true and predicted class
        self._size = size
        self._hits: Counter[str] = Counter()

    def _add(self, prediction: Prediction) -> None:
        if prediction.problem is not None:
            if len(self.problems) < _KEPT_PROBLEMS:
                self.problems.append((prediction.sample, prediction.problem))
            return
        if not self.samples and prediction.steps:
            self.notes.append(f"sample {prediction.sample}: {'; '.join(prediction.steps)}")
        self.samples += 1
        first, truth, other = prediction.best[0], prediction.truth, prediction.other
        if truth is not None:
            self.pairs[truth, first] += 1
            self._hits["top1"] += truth == first
            self._hits["topk"] += truth in prediction.best
        if other is not None:
            self._hits["agreement"] += other == first
        if truth is not None and other is not None:
            self._hits["other_top1"] += other == truth

    def _share(self, name: str) -> float | None:
        return self._hits[name] / self.samples if name in self._hits else None

    @property
    def skipped(self) -> int:
        return self._size - self.samples

    @property
    def top1(self) -> float | None:
        return self._share("top1")

    @property
    def topk(self) -> float | None:
        return self._share("topk")

    @property
    def agreement(self) -> float | None:
        """How often the second model picks the same class."""
        return self._share("agreement")

    @property
    def other_top1(self) -> float | None:
        return self._share("other_top1")

    @property
    def confusion(self) -> Array:
        """Counts, with a row for each true class and a column for each predicted one."""
        matrix = np.zeros((self.classes, self.classes), np.int64)
        for pair, count in self.pairs.items():
            matrix[pair] = count
        return matrix

    def __repr__(self) -> str:
        shares = "".join(f", {name} {self._share(name):.4f}" for name in self._hits)
        return f"<Evaluation of {self.samples} samples, {self.skipped} skipped{shares}>"


@contextmanager
def prediction_writer(path: str | os.PathLike[str] | None, labels: Labels) -> Iterator[Writer]:
    if path is None:
        yield lambda _: None
        return
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in (".csv", ".npy", ".npz", ""):
        raise InputError(f"{os.fspath(path)}: predictions are saved as .csv, .npy or .npz")
    with atomic_write(path) as file:
        if suffix == ".npz":
            yield from _npz_writer(file)
        else:
            yield from _npy_writer(file) if suffix == ".npy" else _csv_writer(file, labels)


def _npz_writer(file: IO[bytes]) -> Iterator[Writer]:
    """A zip's member cannot be rewound, so the array is finished in a temporary file."""
    with tempfile.TemporaryFile() as array, zipfile.ZipFile(file, "w") as archive:
        yield from _npy_writer(array)
        array.seek(0)
        with archive.open(zipfile.ZipInfo("predictions.npy"), "w", force_zip64=True) as member:
            shutil.copyfileobj(array, member)


def _npy_writer(file: IO[bytes]) -> Iterator[Writer]:
    """Each sample's class, or -1. NumPy pads a header so that the length can be filled in later."""
    header = {"descr": "<i8", "fortran_order": False, "shape": (0,)}
    np.lib.format.write_array_header_1_0(file, header)
    start = file.tell()
    yield lambda prediction: file.write((prediction.best or [-1])[0].to_bytes(8, "little", signed=True))
    header["shape"] = ((file.tell() - start) // 8,)
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, header)


def _csv_writer(file: IO[bytes], labels: Labels) -> Iterator[Writer]:
    writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
    writer.writerow(PREDICTION_COLUMNS)

    def write(prediction: Prediction) -> None:
        result: list[object] = [None] * 5
        if best := prediction.best:
            label, top = _as_text(labels.get(best[0], "")), " ".join(map(str, best))
            result = [best[0], label, f"{prediction.score:.9g}", top, prediction.other]
        writer.writerow(
            [_as_text(prediction.sample), prediction.truth, *result, _as_text(prediction.problem or "")]
        )

    yield write


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if is_formula else cell

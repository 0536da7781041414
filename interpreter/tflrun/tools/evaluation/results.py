"""Counts predictions, and writes them to a file, as they arrive."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from tflparse import InputError
from tflparse.files import atomic_write
from tflrun.prepare import Array
from tflrun.tools.evaluation.scoring import Prediction
from tflrun.tools.io.cells import as_text, csv_writer
from tflrun.tools.io.folders import PREDICTION_COLUMNS
from tflrun.tools.io.growing import GrowingArray, save_npz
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
        is_table = suffix not in (".npy", ".npz")
        yield from _csv_writer(file, labels) if is_table else _array_writer(file, suffix == ".npz")


def _array_writer(file: IO[bytes], is_archive: bool) -> Iterator[Writer]:
    """Each sample's class, or -1."""
    with tempfile.TemporaryFile() as spool:
        array = GrowingArray(spool)
        yield lambda prediction: array.append(np.array((prediction.best or [-1])[0], np.int64))
        if is_archive:
            save_npz(file, {"predictions": array})
        else:
            array.save(file)


def _csv_writer(file: IO[bytes], labels: Labels) -> Iterator[Writer]:
    write_line = csv_writer(file)
    write_line(PREDICTION_COLUMNS)

    def write(prediction: Prediction) -> None:
        result: list[object] = [None] * 5
        if best := prediction.best:
            label, top = as_text(labels.get(best[0], "")), " ".join(map(str, best))
            result = [best[0], label, f"{prediction.score:.9g}", top, prediction.other]
        write_line([as_text(prediction.sample), prediction.truth, *result, as_text(prediction.problem or "")])

    yield write

"""Class names, from a text file or packed into the model, and the best classes of a result."""

import math
import os
import re
import warnings
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tflparse import InputError, TflError
from tflparse.files import FilePath, read_file
from tflparse.metadata import packed_files, read_packed_file
from tflrun.engine.feeds import dequantized
from tflrun.prepare import Array, Shape
from tflrun.tools.io.files import decode, naming
from tflrun.tools.io.ports import Port
from tflrun.tools.io.scores import Calibration, calibration_for, least_score

Labels = dict[int, str]
_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;]\s*|\s+)(\S.*)")


class Ranked(NamedTuple):
    index: int  # type: ignore[assignment]
    label: str | None
    score: float


def parse_labels(data: bytes | memoryview, classes: int | None = None) -> Labels:
    """One name a line, or `number name` lines from 0 up. A plain list must have one name for each class."""
    lines = [line.strip() for line in decode(data, "a list of labels").rstrip().split("\n")]
    filled = [line for line in lines if line]
    if not filled:
        raise InputError("the file holds no labels")
    if numbered := _numbered(filled):
        return numbered
    if len(filled) == classes:
        lines = filled  # otherwise a blank line is a class without a name
    elif classes is not None and len(lines) == classes + 1 and lines[0].strip("_").lower() == "background":
        del lines[0]
    elif classes is None and lines[0] == "???":
        del lines[0]  # the background's line in COCO lists, which detectors do not count
    if classes is not None and len(lines) != classes:
        hint = "; if class 0 is the background, add a line for it" if len(lines) == classes - 1 else ""
        raise InputError(
            f"there are {len(lines):,} labels, from {lines[0][:40]!r} to {lines[-1][:40]!r}, "
            f"and the model has {classes:,} classes{hint}"
        )
    return {index: _unquoted(line) for index, line in enumerate(lines) if line}


def _numbered(lines: list[str]) -> Labels | None:
    pairs = [(int(found[1]), _unquoted(found[2])) for found in map(_NUMBERED.fullmatch, lines) if found]
    labels = dict(pairs)
    return labels if len(labels) == len(lines) and pairs[0][0] == 0 else None


def _unquoted(label: str) -> str:
    """A spreadsheet quotes the names that hold a comma."""
    return label[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', label) else label


def labels_for(port: Port, classes: int | None, path: str | os.PathLike[str] | None = None) -> Labels:
    """The labels in that file, or else those packed into the model for this output, if any."""
    if path is not None:
        with naming(path):
            return parse_labels(read_file(path), classes)
    names = port.file_names("TENSOR_AXIS_LABELS", "TENSOR_VALUE_LABELS")
    try:
        if not names and len(port.model.subgraphs[0].outputs) == 1:
            names = [name for name in packed_files(port.model) if "label" in name.lower()]
        return parse_labels(read_packed_file(port.model, names[0], port.limits), classes) if names else {}
    except TflError as error:
        warnings.warn(f"the model's own labels are ignored: {error}", stacklevel=2)
        return {}


def class_count(shape: Shape) -> int | None:
    """How many classes an output of this shape scores: it is one row of them, or a batch of rows."""
    sizes = [size for size in shape[len(shape) > 1 :] if size != 1]
    return math.prod(sizes) if shape and len(sizes) <= 1 and min(sizes, default=1) > 0 else None


def best_classes(scores: Array, count: int) -> Array:
    """Of equal scores the lower class comes first, as with argmax. NaN comes last."""
    return np.argsort(-scores.astype(np.float64), axis=-1, kind="stable")[..., :count]


class Ranker:
    """Finds the best classes in each row of an output. It reads the labels and the metadata once."""

    def __init__(
        self, port: Port, classes: int, count: int, path: FilePath | None, threshold: float | None
    ) -> None:
        self.port, self.classes, self.count = port, classes, min(count, classes)
        self._labels = labels_for(port, classes, path)
        self._least = least_score(port, threshold)

    @cached_property
    def _calibration(self) -> Calibration | None:
        return calibration_for(self.port, self.classes)

    def rank(self, array: Array) -> list[list[Ranked]]:
        if array.size % self.classes:
            raise InputError(
                f"{self.port} has {array.size:,} values, and had {self.classes:,} classes before"
            )
        rows = dequantized(array, self.port.tensor).reshape(-1, self.classes)
        if self._calibration:
            rows = self._calibration.apply(rows)
        return [self._ranked(row) for row in rows]

    def _ranked(self, row: Array) -> list[Ranked]:
        best = best_classes(row, self.count).tolist()
        ranked = (Ranked(at, self._labels.get(at), float(row[at])) for at in best)
        return [item for item in ranked if not item.score < self._least]  # NaN is shown

"""True classes in a text file: one a line, or a column of a table."""

import csv
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tflparse import InputError
from tflrun.tools.io.files import decode
from tflrun.tools.io.inputs.table import COMMENT

USUAL_NAMES = ("y", "y_test", "labels", "label", "targets", "target", "classes", "truth")
_SEPARATORS = "\n;\t,| "  # the first leaves a line whole, since a name may hold any of the others
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.I | re.A)
_WORDS = {"false": "0", "true": "1"}
_SAMPLED_LINES = 50


class _Row(NamedTuple):
    line: int
    cells: list[str]


class TruthText:
    """`is_label` tells the model's names for its `classes`, and `samples` is how many rows are due."""

    def __init__(self, is_label: Callable[[str], bool], classes: int, samples: int) -> None:
        self._is_label, self._classes, self._samples = is_label, classes, samples

    def read(self, data: bytes | memoryview) -> tuple[list[str], list[str]]:
        """A name or a whole number for each sample, and what was assumed."""
        rows = self._rows(decode(data, "a list of classes"))
        has_index = bool(rows and rows[-1].cells[0])
        is_heading = (self._is_heading(row.cells, has_index) for row in rows)
        first = next((at for at, answer in enumerate(is_heading) if not answer), len(rows))
        headings, body = rows[:first], rows[first:]
        self._check_count(headings, body)
        notes = [f"line {row.line}, {_shown(row)}, is taken for a header" for row in headings[-1:]]
        column = self._column(headings[-1].cells if headings else [], body)
        return list(map(self._spelled, column)), notes

    def _is_class(self, cell: str) -> bool:
        return bool(self._is_label(cell) or _NUMBER.fullmatch(cell) or cell.lower() in _WORDS)

    def _is_heading(self, cells: list[str], has_index: bool) -> bool:
        """pandas leaves the cell above its index empty, whatever it calls the columns."""
        is_above_index = has_index and len(cells) > 1 and not cells[0]
        return is_above_index or not any(map(self._is_class, cells))

    def _rows(self, text: str) -> list[_Row]:
        """Split by the first separator that shows a class in most of the last lines."""
        lines = [
            (number, line)
            for number, line in enumerate(text.split("\n"), 1)
            if line.strip(" \t,;") and (self._is_label(line) or not COMMENT.match(line))
        ]

        def shows_classes(separator: str) -> bool:
            found = [any(map(self._is_class, _split(*line, separator))) for line in lines[-_SAMPLED_LINES:]]
            return 2 * sum(found) >= len(found)

        separator = next(filter(shows_classes, _SEPARATORS), "\n")
        return [_Row(number, _split(number, line, separator)) for number, line in lines]

    def _check_count(self, headings: Sequence[_Row], body: Sequence[_Row]) -> None:
        """Only the count tells a header from a class, so any doubt is refused, lest the rows shift."""
        if len(body) == self._samples:
            return
        counts = f"there are {len(body):,} true classes for {self._samples:,} samples"
        if headings:
            row = headings[-1 if body else 0]
            cause = f"line {row.line}, {_shown(row)}, is neither a class number nor one of the labels"
            raise InputError(f"{cause} (see --labels); if it is a header, {counts}")
        if len(body) == self._samples + 1:
            counts += f"; if line {body[0].line}, {_shown(body[0])}, is a header, remove it"
        raise InputError(counts)

    def _column(self, header: Sequence[str], body: Sequence[_Row]) -> list[str]:
        """The only one, the one that the header calls so, or what remains beside an index."""
        width = max(len(header), *(len(row.cells) for row in body))
        table = zip(*(row.cells + [""] * (width - len(row.cells)) for row in body), strict=True)
        names = dict(enumerate(header, width - len(header)))  # R writes no cell above its index
        columns = {at: list(cells) for at, cells in enumerate(table) if any(cells) or names.get(at)}
        named = [at for at in columns if names.get(at, "").lower() in (*USUAL_NAMES, "class")]
        if len(named) == 1:
            return columns[named[0]]
        first = min(columns)
        if len(columns) > 1 and ((header and not names.get(first)) or self._is_index(columns[first])):
            del columns[first]
        if len(columns) == 1:
            return columns.popitem()[1]
        if len(columns) == self._classes and (hottest := _of_one_hot(list(columns.values()))):
            return hottest
        row = max(body, key=lambda row: len(row.cells))
        raise InputError(
            f"line {row.line}, {_shown(row)}, has several columns; "
            "keep only that of the true classes, or call it 'label' in a header"
        )

    def _is_index(self, cells: list[str]) -> bool:
        numbers = list(map(self._spelled, cells))
        return len(cells) > 2 and any(numbers == [str(at + x) for at in range(len(cells))] for x in (0, 1))

    def _spelled(self, cell: str) -> str:
        """`1.0` and `1e+00` mean what `1` does."""
        if self._is_label(cell):
            return cell
        is_whole = _NUMBER.fullmatch(cell) and float(cell).is_integer()
        return str(int(float(cell))) if is_whole else _WORDS.get(cell.lower(), cell)


def _split(number: int, line: str, separator: str) -> list[str]:
    """A line at a time, so that a stray quote cannot swallow the next."""
    delimiter = separator.replace("\n", "\x1f")  # csv takes no line break for one
    try:
        cells = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"line {number}: {error}") from None
    cells = [cell.strip() for cell in cells]
    while len(cells) > 1 and not cells[-1]:
        cells.pop()
    return cells


def _shown(row: _Row) -> str:
    return repr(" ".join(row.cells).strip()[:40])


def _of_one_hot(columns: list[list[str]]) -> list[str] | None:
    """None unless each row is weights that add up to 1."""
    cells = [[_WORDS.get(cell.lower(), cell) for cell in column] for column in columns]
    if not all(_NUMBER.fullmatch(cell) for column in cells for cell in column):
        return None
    weights = np.array(cells, np.float64)
    are_shares = ((weights >= 0) & (weights <= 1)).all() and np.allclose(weights.sum(axis=0), 1, atol=0.02)
    return list(map(str, weights.argmax(axis=0))) if are_shares else None

"""True classes in a text file: one a line, or a column of a table."""

import csv
import os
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
_DECIMAL_COMMA = re.compile(r"(\d{1,9}),0+")
_FILE_NAME = re.compile(r"[\d./\\]")
_WORDS = {"false": "0", "true": "1"}
_SAMPLED_LINES = 50


class _Row(NamedTuple):
    line: int
    text: str
    cells: list[str]

    def __str__(self) -> str:
        return f"line {self.line}, {self.text.strip()[:40]!r},"


class _Column(NamedTuple):
    number: int
    name: str | None  # None unless a header has a cell for each column
    cells: Sequence[str]


class TruthText:
    """`is_label` tells the model's names for its `classes`, and `samples` is how many rows are due."""

    def __init__(self, is_label: Callable[[str], bool], classes: int, samples: int) -> None:
        self._is_label, self._classes, self._samples = is_label, classes, samples
        self._notes: list[str] = []

    def read(self, data: bytes | memoryview) -> tuple[list[str], list[str]]:
        """A name or a whole number for each sample, and what was assumed."""
        rows, comment = self._rows(decode(data, "a list of classes"))
        header, body = self._header_and_body(rows)
        if not body:
            return [], self._notes
        cells = self._chosen(self._columns(header or self._as_header(comment, body), body), body[0])
        return list(map(self._spelled, cells)), self._notes

    def _kind(self, cell: str) -> str | None:
        """How a cell spells a class, if it may be one."""
        if _NUMBER.fullmatch(cell):
            return "number"
        return "label" if self._is_label(cell) else "word" if cell.lower() in _WORDS else None

    def _rows(self, text: str) -> tuple[list[_Row], list[str]]:
        """And the comment above them, split by the first separator that shows a class in most last lines."""
        lines: list[tuple[int, str]] = []
        comment = 0, ""
        for number, line in enumerate(text.split("\n"), 1):
            is_label = line.strip() and self._is_label(line)
            if not is_label and (mark := COMMENT.match(line)):
                comment = comment if lines else (number, line[mark.end() :])
            elif is_label or line.strip(" \t,;"):
                lines.append((number, line))

        def shows_classes(separator: str) -> bool:
            sampled = lines[-_SAMPLED_LINES:]
            if separator == " " and any(self._is_label(line) for _, line in sampled[1:]):
                return False  # a list of names, some of them unknown and of several words
            found = [any(map(self._kind, self._split(*line, separator))) for line in sampled]
            return 2 * sum(found) >= len(found)

        separator = next(filter(shows_classes, _SEPARATORS), "\n")
        rows = [_Row(*line, self._split(*line, separator)) for line in lines]
        if 0 < len(rows) < self._samples == len(rows[-1].cells) and all(map(self._kind, rows[-1].cells)):
            rows[-1:] = [rows[-1]._replace(cells=[cell]) for cell in rows[-1].cells]  # all on one line
        return rows, self._split(*comment, separator)

    def _split(self, number: int, line: str, separator: str) -> list[str]:
        """A line at a time, so that a stray quote cannot swallow the next."""
        if separator == "\n" and self._is_label(line):
            return [line.strip()]
        delimiter = separator.replace("\n", "\x1f")  # csv takes no line break for one
        try:
            cells = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"line {number}: {error}") from None
        return [cell.strip() for cell in cells]

    def _header_and_body(self, rows: list[_Row]) -> tuple[list[str], list[_Row]]:
        """The count says how many rows are headings. Any doubt is refused, lest the rows shift."""
        spare = max(len(rows) - self._samples, 0)
        headings, body = rows[:spare], rows[spare:]
        counts = f"there are {len(rows):,} true classes for {self._samples:,} samples"
        if body and self._is_header(body[0]):
            raise InputError(
                f"{body[0]} is a header, with {len(body) - 1:,} rows for {self._samples:,} samples"
            )
        if len(body) < self._samples:
            raise InputError(counts)
        if not all(self._may_be_heading(row, rows[-1], is_alone=spare == 1) for row in headings):
            raise InputError(counts + f"; if {rows[0]} is a header, remove it" * (spare == 1))
        if headings:
            self._notes.append(f"{headings[-1]} is taken for a header")
        elif body and not any(map(self._kind, body[0].cells)):
            self._notes.append(f"{body[0]} is no class; if it is a header, every class is one row off")
        return headings[-1].cells if headings else [], body

    def _as_header(self, comment: list[str], body: list[_Row]) -> list[str]:
        """It may be prose, so over one-hot rows it counts only if it lists classes."""
        is_one_hot = self._of_one_hot(self._columns([], body)) if comment else False
        return [] if is_one_hot and not self._are_classes(self._unprefixed(comment)) else comment

    def _is_header(self, row: _Row) -> bool:
        return any(map(_is_usual, row.cells)) and not any(map(self._kind, row.cells))

    def _may_be_heading(self, row: _Row, last: _Row, is_alone: bool) -> bool:
        """Unlike the last row; or as pandas writes it, with nothing above an index, and numbers for names."""
        if is_alone and self._classes > 2 and row.cells == list(map(str, range(self._classes))):
            return True  # but `0` and `0,1` may be a sample's
        if not any(map(self._kind, row.cells)) or (last.cells[0] and not row.cells[0]):
            return True
        pairs = zip(map(self._kind, row.cells), map(self._kind, last.cells), strict=False)
        return any(map(self._kind, last.cells)) and not any(own and own == below for own, below in pairs)

    def _columns(self, header: list[str], body: list[_Row]) -> list[_Column]:
        """Those that have a name or a value."""
        width = len(body[0].cells)
        if uneven := next((row for row in body if len(row.cells) != width), None):
            raise InputError(f"{uneven} has {len(uneven.cells)} cells, and {body[0]} has {width}")
        decimals = (_DECIMAL_COMMA.fullmatch(row.text.strip()) for row in body)
        if len(header) != 2 and all(found and int(found[1]) <= self._classes for found in decimals):
            raise InputError(
                f"{body[0]} may have a decimal comma or two columns; write one whole number a line"
            )
        table = list(zip(*(row.cells for row in body), strict=True))
        while len(table) > max(len(header), 1) and not any(table[-1]):
            table.pop()
        if header and len(table) == len(header) + 1 and self._is_index(table[0]):
            header = ["", *header]  # R writes no cell above its index
        fits = len(header) >= len(table) and not any(header[len(table) :])
        columns = [_Column(at + 1, header[at] if fits else None, cells) for at, cells in enumerate(table)]
        return [column for column in columns if column.name or any(column.cells)] or columns[:1]

    def _chosen(self, columns: list[_Column], first: _Row) -> Sequence[str]:
        """The only one, the one that the header calls so, or what remains beside an index and file names."""
        if len(columns) == 1:
            return columns[0].cells
        _, name, cells = columns[0]
        if name == "" or (not _is_usual(name) and self._is_index(cells)):
            columns = columns[1:]
        columns = [x for x in columns if _is_usual(x.name) or not self._are_file_names(x.cells)] or columns
        shares = [column for column in columns if all(0 <= _weight(cell) <= 1 for cell in column.cells)]
        hottest = self._of_one_hot(shares)
        named = [column for column in columns if _is_usual(column.name)]
        if hottest:  # among them, `y` is a class; but of just two, one may be the true class itself
            named = [
                x for x in named if x not in shares or (len(shares) == 2 and not self._is_label(x.name or ""))
            ]
        if len(chosen := named or columns) == 1:
            self._notes.append(f"column {chosen[0].number} is taken for the true classes, row by row")
            return chosen[0].cells
        if hottest and shares == columns:
            self._notes.append("each column is taken for the class that it is named after, or else in order")
            return hottest
        raise InputError(
            f"{first} has several columns; keep only that of the true classes, or call it 'label' in a header"
        )

    def _of_one_hot(self, columns: list[_Column]) -> list[str] | None:
        """None unless each row adds up to 1. Columns go by names that are classes, or else in order."""
        weights = np.array([list(map(_weight, column.cells)) for column in columns])
        if len(columns) < 2 or not np.allclose(weights.sum(axis=0), 1, atol=0.02):
            return None
        names = self._unprefixed([column.name or "" for column in columns])
        if not self._are_classes(names) and "label" not in map(self._kind, names):
            names = list(map(str, range(self._classes)))
        return [names[at] for at in weights.argmax(axis=0)] if len(names) == len(columns) else None

    def _unprefixed(self, names: list[str]) -> list[str]:
        """pandas' `get_dummies` writes `kind_cat`."""
        if any(map(self._is_label, names)):
            return names
        prefix = os.path.commonprefix(names).rfind("_") + 1  # noqa: RUF071
        return [name[prefix:] for name in names]

    def _are_classes(self, names: list[str]) -> bool:
        numbers = set(map(str, range(self._classes)))
        return all(name in numbers or self._is_label(name) for name in names)

    def _are_file_names(self, cells: Sequence[str]) -> bool:
        """Names of classes that the labels lack would repeat, or be plain words."""
        are_distinct = len(set(cells)) == len(cells) and all(map(_FILE_NAME.search, cells))
        return are_distinct and not any(map(self._kind, cells))

    def _is_index(self, cells: Sequence[str]) -> bool:
        numbers = list(map(self._spelled, cells))
        return len(cells) > 2 and any(numbers == [str(at + x) for at in range(len(cells))] for x in (0, 1))

    def _spelled(self, cell: str) -> str:
        """`1.0` and `1e+00` mean what `1` does."""
        if self._is_label(cell):
            return cell
        is_whole = _NUMBER.fullmatch(cell) and float(cell).is_integer()
        return str(int(float(cell))) if is_whole else _WORDS.get(cell.lower(), cell)


def _is_usual(name: str | None) -> bool:
    return (name or "").lower() in (*USUAL_NAMES, "class")


def _weight(cell: str) -> float:
    return float(cell if _NUMBER.fullmatch(cell) else _WORDS.get(cell.lower(), "nan"))

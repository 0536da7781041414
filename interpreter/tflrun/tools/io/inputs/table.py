"""Numbers in a text file, separated by commas, semicolons, tabs or spaces."""

import csv
import math
import re
from typing import NamedTuple

import numpy as np

from tflparse import InputError
from tflrun.prepare import Array
from tflrun.tools.io.files import decode
from tflrun.tools.io.inputs.preparation import Preparation, Reading, shaped
from tflrun.tools.io.ports import Port

COMMENT = re.compile(r"\s*#(\s|$)")  # as `np.savetxt` writes them; "#N/A" is a spreadsheet's missing value
_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)|true|false", re.I | re.A)
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_WORDS = {"true": 1, "false": 0}


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read(data: memoryview, port: Port, how: Preparation) -> Reading:
    text = decode(data, "a table")
    if port.tensor.type == "STRING":
        return Reading(shaped(np.array(text.removesuffix("\n").split("\n"), object), port))
    rows, steps = _without_headings(_rows(text))
    takes_integers = port.tensor.dtype.kind in "iub" and not (how.quantize and port.tensor.quantization)
    table = _numbers(rows, whole=takes_integers)
    return Reading(_fitted(table, port), [f"{table.shape[0]:,} x {table.shape[1]:,} numbers", *steps])


def _rows(text: str) -> list[_Row]:
    """The lines that hold anything. The last with a number shows the separator, as a title above may not."""
    lines = ["" if COMMENT.match(line) else line for line in text.replace("\u2212", "-").split("\n")]
    last = next((line for line in reversed(lines) if re.search(r"\d|nan|inf|true|false", line, re.I)), "")
    separator = next((mark for mark in ";\t|," if mark in re.sub(r'"[^"]*"', "", last).strip()), " ")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if "".join(cells).strip(",;"):
                rows.append(_Row(reader.line_num, cells))
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}") from None
    return rows


def _without_headings(rows: list[_Row]) -> tuple[list[_Row], list[str]]:
    """Titles and column names go, and so does a first column without a name: pandas' index."""
    steps = []
    last = next((row for row in reversed(rows) if any(map(_NUMBER.fullmatch, row.cells))), None)
    if last is None:
        raise InputError("the file holds no row of numbers")
    first = next(at for at, row in enumerate(rows) if not _is_heading(row, last))
    headings, rows = rows[:first], rows[first:]
    if headings:
        steps.append(f"headings up to line {headings[-1].line} skipped")
    if not any(row.cells[0] for row in headings[-1:] or rows):
        steps.append("unnamed first column skipped")
        rows = [_Row(row.line, row.cells[1:]) for row in rows]
    return rows, steps


def _is_heading(row: _Row, last: _Row) -> bool:
    is_counting = row.cells == ["", *map(str, range(len(row.cells) - 1))]
    if is_counting and last.cells[0]:
        return True  # pandas numbers the columns that have no names
    is_number = [bool(_NUMBER.fullmatch(cell)) for cell in row.cells]
    return not any(is_number) or (not is_number[0] and len(row.cells) != len(last.cells))


def _numbers(rows: list[_Row], whole: bool) -> Array:
    """Integers if `whole` is wanted and they all are, else floats."""
    for line, cells in rows:
        for column, cell in enumerate(cells, 1):
            if not _NUMBER.fullmatch(cell):
                raise InputError(f"line {line}, column {column}: {cell[:40]!r} is not a number")
        if len(cells) != len(rows[0].cells):
            raise InputError(
                f"line {line} has {len(cells)} values, and line {rows[0].line} has {len(rows[0].cells)}"
            )
    _check_decimal_commas(rows)
    values = [_number(cell) for row in rows for cell in row.cells]
    if whole and all(abs(value) < 2**63 and value == int(value) for value in values):
        return np.array(list(map(int, values)), np.int64).reshape(len(rows), -1)
    return np.array(values, np.float64).reshape(len(rows), -1)


def _number(cell: str) -> int | float:
    if cell.lower() in _WORDS:
        return _WORDS[cell.lower()]
    return int(cell) if cell.lstrip("+-").isdecimal() and len(cell) < 21 else float(cell.replace(",", "."))


def _check_decimal_commas(rows: list[_Row]) -> None:
    """A comma in a cell is a decimal mark, if some cell proves it and none has a point."""
    with_comma = [(row.line, cell) for row in rows for cell in row.cells if "," in cell]
    if with_comma and (
        all(_MAY_BE_THOUSANDS.fullmatch(cell) for _, cell in with_comma)
        or any("." in cell for row in rows for cell in row.cells)
    ):
        line, cell = with_comma[0]
        raise InputError(
            f"line {line}: the comma in {cell!r} may mark decimals or thousands; "
            "save numbers with a decimal point and no grouping"
        )


def _fitted(table: Array, port: Port) -> Array:
    """The values in reading order. A row may also be one sample of a batch."""
    shape = port.shape
    sizes = tuple(size for size in shape if size != 1)
    if len(sizes) == 2 and sizes != table.shape and sizes == table.shape[::-1]:
        raise InputError(
            f"the table has {len(table)} rows of {table.shape[1]}, and {port} takes it transposed"
        )
    if len(shape) > 1 and shape[0] == 1 and min(shape) > 0 and table.shape[1] == math.prod(shape):
        return table.reshape(len(table), *shape[1:])
    if sizes == (-1, -1):
        rows_and_columns = iter(table.shape)
        return table.reshape([next(rows_and_columns) if size < 0 else 1 for size in shape])
    return shaped(table, port)

"""Numbers in a text file, separated by commas, semicolons, tabs or spaces."""

import csv
import math
import re
from collections.abc import Iterator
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
_TIME = re.compile(r"(time|time ?stamp|seconds)([\W_].{0,12})?", re.I)  # a column's name, with its unit
_WORDS = {"true": 1, "false": 0}


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read(data: memoryview, port: Port, how: Preparation) -> Reading:
    text = decode(data, "a table")
    if port.tensor.type == "STRING":
        return Reading(shaped(np.array(text.removesuffix("\n").split("\n"), object), port))
    lines = _without_comments(text.split("\n"))
    rows = _rows(lines, _separator(lines))
    first, skipped, steps = _headings(rows)
    table = _numbers(_without_columns(skipped, rows[first:]), _takes_integers(port, how))
    return Reading(_fitted(table, port), [f"{table.shape[0]:,} x {table.shape[1]:,} numbers", *steps])


def read_in_blocks(
    blocks: Iterator[list[str]], port: Port, how: Preparation, steps: list[str]
) -> Iterator[Array]:
    """The rows of a long table, from blocks of its lines. The first block shows how it is laid out."""
    lines = _without_comments(next(blocks, []))
    separator, lines_read = _separator(lines), len(lines)
    rows = _rows(lines, separator)
    first, skipped, said = _headings(rows)
    steps += said
    if time := _time_column(rows[:first], len(rows[first].cells)):
        widths = (1, abs(math.prod(port.shape)), *[size for size in port.shape if size > 1][-1:])
        if len(rows[first].cells) - len(skipped) in widths:
            steps.append(f"column {time[1]!r} kept, as the input is that wide")
        else:
            steps.append(f"column {time[1]!r} skipped")
            skipped.add(time[0])
    rows = _without_columns(skipped, rows[first:])
    yield _numbers(rows, _takes_integers(port, how))
    # Every later block is read with the rows that settle the width and the decimal mark.
    marked = next((row for row in rows if any(map(_shows_decimal_mark, row.cells))), rows[0])
    examples = [rows[0], marked]
    for block in blocks:
        rows = _without_columns(skipped, _rows(_without_comments(block), separator, lines_read))
        lines_read += len(block)
        yield _numbers(examples + rows, _takes_integers(port, how))[len(examples) :]


def _time_column(headings: list[_Row], width: int) -> tuple[int, str] | None:
    """Its place and name. A row of units may follow the names."""
    names = (pair for row in headings if len(row.cells) == width for pair in enumerate(row.cells))
    return next((pair for pair in names if _TIME.fullmatch(pair[1])), None)


def _takes_integers(port: Port, how: Preparation) -> bool:
    return port.tensor.dtype.kind in "iub" and not (how.quantize and port.tensor.quantization)


def _without_comments(lines: list[str]) -> list[str]:
    return ["" if COMMENT.match(line) else line.replace("\u2212", "-") for line in lines]


def _separator(lines: list[str]) -> str:
    """The last line with a number shows it, as a title above may not."""
    last = next((line for line in reversed(lines) if re.search(r"\d|nan|inf|true|false", line, re.I)), "")
    return next((mark for mark in ";\t|," if mark in re.sub(r'"[^"]*"', "", last).strip()), " ")


def _rows(lines: list[str], separator: str, lines_before: int = 0) -> list[_Row]:
    """The lines that hold anything."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if "".join(cells).strip(",;"):
                rows.append(_Row(lines_before + reader.line_num, cells))
    except csv.Error as error:
        raise InputError(f"line {lines_before + reader.line_num}: {error}") from None
    return rows


def _headings(rows: list[_Row]) -> tuple[int, set[int], list[str]]:
    """How many rows are titles and column names, and the column to skip if there is pandas' index."""
    steps = []
    last = next((row for row in reversed(rows) if any(map(_NUMBER.fullmatch, row.cells))), None)
    if last is None:
        raise InputError("the file holds no row of numbers")
    first = next(at for at, row in enumerate(rows) if not _is_heading(row, last))
    headings, rows = rows[:first], rows[first:]
    if headings:
        steps.append(f"headings up to line {headings[-1].line} skipped")
    if has_index := not any(row.cells[0] for row in headings[-1:] or rows):
        steps.append("unnamed first column skipped")
    return first, {0} if has_index else set(), steps


def _without_columns(skipped: set[int], rows: list[_Row]) -> list[_Row]:
    if not skipped:
        return rows
    return [_Row(line, [x for at, x in enumerate(cells) if at not in skipped]) for line, cells in rows]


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


def _shows_decimal_mark(cell: str) -> bool:
    return "." in cell or ("," in cell and not _MAY_BE_THOUSANDS.fullmatch(cell))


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

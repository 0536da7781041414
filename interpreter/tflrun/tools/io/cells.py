"""Writes tables that spreadsheets open."""

import codecs
import csv
from collections.abc import Callable, Iterable
from typing import IO


def csv_writer(file: IO[bytes]) -> Callable[[Iterable[object]], object]:
    return csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace")).writerow


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if is_formula else cell

"""Saves rows as they come: as a table, or as arrays."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import IO, Any

import numpy as np

from tflparse import InputError
from tflrun.prepare import Array
from tflrun.tools.io.cells import as_text, csv_writer
from tflrun.tools.io.growing import GrowingArray, save_npz
from tflrun.tools.io.labels import Ranked
from tflrun.tools.io.npy import widened
from tflrun.tools.io.streams.placing import ROW_KEYS
from tflrun.tools.running.outputs import array_keys
from tflrun.tools.running.rows import Row, Rows

_CLASS_COLUMNS = ("class", "label", "score")
_SIDES = ("left", "top", "right", "bottom")
_BOX_COLUMNS = (*_CLASS_COLUMNS, *_SIDES, *(f"{side}_pixels" for side in _SIDES))
_FLOAT32 = "%.9g"  # which reads back exactly


def own_fields(run: Rows) -> list[str]:
    """Those that say which row it is, and how it went."""
    return [key for key in ROW_KEYS if (run.is_timed if key == "time" else run.files)]


def _first_good(rows: Iterable[Row]) -> tuple[Row, Iterator[Row]]:
    """The row that shows what the others hold; and all the rows, from the start."""
    seen, rest = [], iter(rows)
    for row in rest:
        seen.append(row)
        if row.problem is None:
            break
    return seen[-1], chain(seen, rest)


def _changed_shape(row: Row, key: str, array: Array, first: Array) -> InputError:
    return InputError(
        f"output {key!r} has shape {list(first.shape)} at first, and {list(array.shape)} for "
        f"{row.file or f'time {row.time}'}; only .json can hold both"
    )


def write_csv(file: IO[bytes], run: Rows, rows: Iterable[Row]) -> None:
    """A line for each row, or for each of its detections."""
    first, rows = _first_good(rows)
    fields, write = own_fields(run), csv_writer(file)
    table = (
        _Boxes() if first.detections is not None else _Best(run, first) if first.top else _Values(run, first)
    )
    write(map(as_text, [*fields, *table.header]))
    for row in rows:
        own = [_cell(getattr(row, field)) for field in fields]
        for line in (row.problem is None and table.lines(row)) or [[None] * len(table.header)]:
            write(own + line)


def _cell(value: object) -> object:
    if isinstance(value, bytes):
        value = value.decode("utf-8", "backslashreplace")
    return as_text(value) if isinstance(value, str) else value


def _class_cells(found: Any) -> list[object]:
    return [found.index, _cell(found.label), _FLOAT32 % found.score]


class _Boxes:
    header = _BOX_COLUMNS

    def lines(self, row: Row) -> list[list[object]]:
        return [
            [*_class_cells(x), *(_FLOAT32 % side for side in x.box), *(x.pixels or [None] * 4)]
            for x in row.detections or ()
        ]


class _Best:
    """The second best class is in `class_2`, `label_2` and `score_2`."""

    def __init__(self, run: Rows, first: Row) -> None:
        top = first.top or {}
        self._counts = {key: (len(top[key]), run.ranks[key]) for key in top}
        self.header = [
            f"{key} " * (len(top) > 1) + f"row {at} " * (rows > 1) + column + f"_{rank + 1}" * bool(rank)
            for key, (rows, ranks) in self._counts.items()
            for at in range(rows)
            for rank in range(ranks)
            for column in _CLASS_COLUMNS
        ]

    def lines(self, row: Row) -> list[list[object]]:
        """A batch that is larger than the first goes on in further lines."""
        top, lines = row.top or {}, []
        for part in range(max(-(-len(top[key]) // rows) for key, (rows, _) in self._counts.items())):
            line: list[object] = []
            for key, (rows, ranks) in self._counts.items():
                for at in range(part * rows, (part + 1) * rows):
                    best: Sequence[Ranked] = top[key][at] if at < len(top[key]) else ()
                    line += chain(*map(_class_cells, best), [None] * 3 * (ranks - len(best)))
            lines.append(line)
        return lines


class _Values:
    """A column for each value. An output whose size depends on the file has them all in one cell."""

    def __init__(self, run: Rows, first: Row) -> None:
        self._keys, self._first = array_keys(run.ports.all), first.outputs or ()
        self._varies = [not run.is_timed and _varies(x.shape) for x in run.entry.outputs]
        self.header = []
        for key, array, varies in zip(self._keys, self._first, self._varies, strict=False):
            self.header += (
                [key] if varies or array.size == 1 else [f"{key}[{at}]" for at in range(array.size)]
            )

    def lines(self, row: Row) -> list[list[object]]:
        line: list[object] = []
        for key, array, first, varies in zip(
            self._keys, row.outputs or (), self._first, self._varies, strict=True
        ):
            if varies:
                line.append(" ".join(map(str, _cells(array))))
            elif array.size == first.size:
                line += _cells(array)
            else:
                raise _changed_shape(row, key, array, first)
        return [line]


def _varies(shape: Sequence[int]) -> bool:
    return -1 in (shape[1:] or shape)


def _cells(array: Array) -> list[object]:
    values = widened(array).ravel().tolist()
    if array.dtype == object:
        return list(map(_cell, values))
    return [_FLOAT32 % x for x in values] if array.dtype.kind in "fV" and array.itemsize <= 4 else values


def write_arrays(
    file: IO[bytes], run: Rows, rows: Iterable[Row], folder: str | None, is_archive: bool
) -> None:
    """Each output gains a first axis. A bad file's values are NaN or zero. The rows wait in `folder`."""
    first, rows = _first_good(rows)
    ports, fields = run.ports.all, own_fields(run) if is_archive else []
    if first.outputs is None and not is_archive:
        raise InputError("no file gave outputs to save")
    keys = [f"#{x.index}" if key in fields else key for key, x in zip(array_keys(ports), ports, strict=True)]
    blanks = list(map(_blank, first.outputs or ()))
    no_time = -1 if isinstance(first.time, int) else -1.0
    with ExitStack() as stack:
        arrays = {
            key: GrowingArray(stack.enter_context(tempfile.TemporaryFile(dir=folder)))
            for key in fields + keys[: len(blanks)]
        }
        for row in rows:
            for field in fields:
                if field == "time":
                    arrays[field].append(np.array(no_time if row.time is None else row.time))
                else:
                    arrays[field].append(np.array(getattr(row, field) or "", object))
            for key, array, blank in zip(keys, row.outputs or blanks, blanks, strict=False):
                if array.shape != blank.shape:
                    raise _changed_shape(row, key, array, blank)
                arrays[key].append(array)
        if is_archive:
            save_npz(file, arrays)
        else:
            arrays[keys[0]].save(file)


def _blank(array: Array) -> Array:
    return np.full_like(array, b"" if array.dtype == object else np.nan if array.dtype.kind in "fc" else 0)

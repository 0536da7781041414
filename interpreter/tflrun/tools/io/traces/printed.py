"""Finds the tensors in what firmware printed. docs/devices.md has the grammar."""

import math
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tflparse import InputError, ir
from tflparse.dtypes import numpy_dtype
from tflparse.names import TensorId, UnknownTensor
from tflrun.entry import EntryPoint
from tflrun.tools.io.files import naming
from tflrun.tools.io.traces.printed_lines import Row, clean_lines, tag_of
from tflrun.tools.io.traces.printed_values import Held, bare_hex_width, held_of

BY_INDEX = re.compile(
    r"""(?<![a-z0-9/])(?:
        \#(?P<subgraph>\d{1,9}):(?=\d{1,9}\ ?(?:[:=(]|$))
        | (?:(?P<side>input|output)[_ ])?tensor[ _]?(?:index|idx|id)?"?\ ?[-_\#:=,\[(]?\ *\#?
        | (?<!\S)(?:\#|t)(?=\d{1,9}\ ?[:=(\[])
    )(?P<index>\d{1,9})(?:_data|_values)?(?!\w|\.\d)[])]?""",
    re.VERBOSE | re.IGNORECASE,
)
_BY_NAME = re.compile(r"(?<!\S)[^\s:=(\[]+(?::\d+)?(?= ?[:=(\[])")
_BY_PORT = re.compile(r"(input|output)[ _]?(\d{1,4})?(?= ?[:=(\[])(?:\[(\d{1,4})\])?", re.IGNORECASE)
_BARE_INDEX = re.compile(r"(0|[1-9]\d{,8})(?= ?[:=])")
_STEP = re.compile(r"\b(?:layer|op|operator|node)[ _#]*\d+", re.IGNORECASE)
_ELEMENT = re.compile(r" ?\[(\d{1,9})\] ?[:=]")
_OFFSET_OR_DATA = re.compile(r"(data|values?|hex|raw|(row ?)?\[?(0x)?\d[0-9a-f]*\]?)?")
_EMPTY_CELL = re.compile(r'[\w"] ?[,;][ "]*[,;][ ",;]*[-+.\w]')
_DECIMAL_COMMA = re.compile(r"(?<![\d,])-?\d+,\d+(?![\d,])")


class Print:
    """The numbers that follow one heading."""

    def __init__(self, tensor: TensorId, declared: ir.Tensor, place: str, tag: str, says_hex: bool) -> None:
        self.tensor, self.declared, self.place, self.says_hex = tensor, declared, place, says_hex
        self.size, self.count = math.prod(declared.shape), 0
        self.rows: list[Row] = []
        self.is_closed = False
        self._tag = tag
        self._unbroken: int | None = None  # how many rows came before another line got in between

    def add(self, row: Row, number: int) -> None:
        if self.is_closed or (self._unbroken is not None and self.count == self.size):
            return
        if row.is_bracketed and self.count != self.size:
            raise InputError(f"line {number}: {row.stray!r:.40} may be negative; write it with a minus sign")
        if row.is_garbled and not self.rows:
            raise InputError(f"line {number}: {row.stray!r:.40} is not a number")
        if row.stray:
            self._interrupt()
        elif row.words:
            self.rows.append(row)
            self.count += len(row.words)
        self.is_closed = row.is_last and not row.stray

    def follow(self, row: Row, number: int) -> None:
        """Take a later line, if it has the heading's tag or none."""
        tag, _, last = row.lead.rstrip(":= ").rpartition(":")
        is_plain = _OFFSET_OR_DATA.fullmatch(last.strip()) and tag_of(tag) in ("", self._tag)
        if is_plain or tag_of(row.lead) == self._tag:
            self.add(row, number)
        else:
            self._interrupt()
            self.is_closed |= not row.words  # it heads something else

    def _interrupt(self) -> None:
        if self.rows and self._unbroken is None:
            self._unbroken = len(self.rows)

    def words(self) -> list[str]:
        """Numbers after a stray line count only if they complete the tensor: they may be anything."""
        rows = [row.words for row in self.rows]
        if self.count != self.size:
            self._refuse_decimal_commas()
            self._refuse_empty_cells()
            if _are_numbered(rows):
                rows = [row[1:] for row in rows]
        if rows[self._unbroken or len(rows) :] and sum(map(len, rows)) not in self._complete_counts():
            warnings.warn(f"{self.place}: numbers after a stray line are left out", stacklevel=2)
            rows = rows[: self._unbroken]
        return [word for row in rows for word in row]

    def _complete_counts(self) -> tuple[int, int]:
        """Of values, and of bytes."""
        return self.size, self.size * numpy_dtype(self.declared.type).itemsize

    def _refuse_empty_cells(self) -> None:
        """They would shift all that follows. One at a row's end shows only by the count."""
        cells = sum(len(re.split("[,;]", row.text)) for row in self.rows)
        is_short = self.count < cells == self.size and len(self.rows[0].words) > 1
        if is_short or any(_EMPTY_CELL.search(row.text.rstrip(' ",;')) for row in self.rows):
            raise InputError(f"{self.place}: a cell is empty; give every value, or only the first ones")

    def _refuse_decimal_commas(self) -> None:
        text = " ".join(row.text for row in self.rows)
        if "FLOAT" in self.declared.type and "." not in text and (found := _DECIMAL_COMMA.search(text)):
            raise InputError(
                f"{self.place}: the comma in {found[0]!r} may mark decimals; use a decimal point"
            )


def _are_numbered(rows: Sequence[list[str]]) -> bool:
    """Whether the first column only counts the rows or the values."""
    firsts, width = [row[0] for row in rows], len(rows[0]) - 1
    counts = (range(start, start + step * len(rows), step) for start, step in ((0, 1), (1, 1), (0, width)))
    return len(rows) > 2 and width > 0 and any(firsts == list(map(str, count)) for count in counts)


def read_lone(text: str, tensor: TensorId, entry: EntryPoint, name: str) -> Print:
    """A file with the values of one tensor, which needs no heading."""
    declared = entry.ir.subgraphs[tensor[0]].tensors[tensor[1]]
    rows = []
    for number, line in clean_lines(text):
        start = found.end() if (found := BY_INDEX.search(line)) else 0
        row = (
            Row.of(_without_shape(line[start:], declared))._replace(is_last=False) if start else Row.of(line)
        )
        # pandas numbers the columns that have no names.
        if not (line[0] in ",;" and row.words == list(map(str, range(len(row.words))))):
            rows.append((number, row))
    numeric = [(len(row.words), -number, row.lead) for number, row in rows if not row.stray and row.words]
    lone = Print(tensor, declared, name, tag_of(max(numeric, default=(0, 0, ""))[2]), False)
    for number, row in rows:
        lone.is_closed &= bool(lone.rows)
        lone.follow(row, number)
    if not lone.rows and lone.size:
        raise InputError("it holds no line of numbers")
    return lone


class _Heading(NamedTuple):
    tensor: TensorId
    start: int
    end: int


def read_log(text: str, entry: EntryPoint) -> list[Print]:
    lines, known = clean_lines(text), {*entry.names.by_id.values(), *dict(entry.names.aliases)}
    headings = [_by_index(line, entry) or _by_name(line, entry, known) for _, line in lines]
    if not any(headings):  # elsewhere a bare number may be an offset
        bare = (_BARE_INDEX.match(line) for _, line in lines)
        headings = [_Heading((entry.names.entry, int(x[0])), *x.span()) if x else None for x in bare]
    prints: list[Print] = []
    for (number, line), heading in zip(lines, headings, strict=True):
        if heading:
            _start(prints, heading, line, number, entry)
            continue
        row = Row.of(line)
        if (step := _STEP.search(row.lead)) and row.words[1:] and not row.stray:
            raise InputError(
                f"line {number}: {step[0]!r} may count operators or tensors; "
                "print the tensor's index, as in 'tensor 12:'"
            )
        if prints:
            prints[-1].follow(row, number)
    return _joined([found for found in prints if found.rows])


def _by_index(line: str, entry: EntryPoint) -> _Heading | None:
    if not (found := BY_INDEX.search(line)):
        return None
    index = int(found["index"])
    ports = [info.index for info in getattr(entry, f"{found['side'].lower()}s")] if found["side"] else []
    if index < len(ports) and index not in ports:
        index = ports[index]  # "output tensor 0"
    return _Heading((int(found["subgraph"] or entry.names.entry), index), *found.span())


def _by_name(line: str, entry: EntryPoint, known: set[str]) -> _Heading | None:
    """By the tensor's name or its signature's, or as an input or output, by position."""
    for name in _BY_NAME.finditer(line):
        for key in (name[0], name[0].partition(":")[0]):
            if key in known and not key.isdecimal():
                with suppress(UnknownTensor):
                    return _Heading(entry.names.resolve(key), name.start(), name.start() + len(key))
    port = _BY_PORT.search(line)
    # After other words, as in "conv output:", it may be any layer's.
    if not port or not re.search(r"(?i)(^|[:\]]|model)\s*$", line[: port.start()]):
        return None
    ports = getattr(entry, f"{port[1].lower()}s")
    if len(ports) == 1 and not int(port[2] or 0):
        return _Heading((entry.names.entry, ports[0].index), port.start(), port.end(2 if port[2] else 1))
    position = int(port[2] or port[3] or len(ports))
    return (
        _Heading((entry.names.entry, ports[position].index), *port.span()) if position < len(ports) else None
    )


def _start(prints: list[Print], heading: _Heading, line: str, number: int, entry: EntryPoint) -> None:
    (subgraph, index), rest = heading.tensor, line[heading.end :]
    is_known = heading.tensor in entry.names.by_id
    declared = entry.ir.subgraphs[subgraph].tensors[index] if is_known else ir.Tensor()
    row = Row.of(_without_shape(rest, declared))
    element = _ELEMENT.match(rest)
    is_open = prints and prints[-1].tensor == heading.tensor and not prints[-1].is_closed
    if element and is_open and 0 < int(element[1]) == prints[-1].count and "{" not in rest:
        prints[-1].add(row, number)
        return
    tag, says_hex = tag_of(line[: heading.start]), bool(re.search(r"(?i)\bhex\b", rest))
    prints.append(Print(heading.tensor, declared, f"line {number}", tag, says_hex))
    # One value after other words, as in "took: 15", is not the first of several.
    is_remark = len(row.words) == 1 < prints[-1].size and re.search("[a-z]", row.lead) and "{" not in rest
    if element and int(element[1]) not in (0, prints[-1].size) and len(row.words) == 1:
        prints[-1].is_closed = True
    elif not is_remark or re.search(r"data|value", row.lead):
        prints[-1].add(row, number)


def _without_shape(text: str, declared: ir.Tensor) -> str:
    text = re.sub(r"^ ?\(\d+\)", " ", text)  # a size or a count
    if math.prod(declared.shape) == len(declared.shape) or not declared.shape:
        return text
    return re.sub(r"\[ ?{} ?\]".format("[, x]+".join(map(str, declared.shape))), " ", text, count=1)


def _joined(prints: Sequence[Print]) -> list[Print]:
    """A heading may be repeated on each line, if together they make up the tensor."""
    joined: list[Print] = []
    start = 0
    while start < len(prints):
        first, end, count = prints[start], start, 0
        while (
            end < len(prints) and prints[end].tensor == first.tensor and (end == start or count < first.size)
        ):
            count, end = count + prints[end].count, end + 1
        if count == first.size:
            first.rows, first.count = [row for part in prints[start:end] for row in part.rows], count
        joined += prints[start : start + 1 if count == first.size else end]
        start = end
    return joined


def values_of(prints: Sequence[Print]) -> list[Held]:
    """Hexadecimal without 0x shows by its letters: in the tensor itself, or in others printed as wide."""
    words = [found.words() for found in prints]
    own = list(map(bare_hex_width, words))
    widths = set(own) - {None}
    fits = [{len(x) if x.isalnum() else 0 for x in each} <= widths for each in words]
    has_decimals = any(not width and not fit for width, fit in zip(own, fits, strict=True))
    values = []
    for found, each, width, fit in zip(prints, words, own, fits, strict=True):
        with naming(found.place):
            is_hex = bool(width) or found.says_hex or (fit and not has_decimals)
            if fit and not is_hex and all(word[0] != "0" for word in each):
                raise InputError(f"{each[0]!r} and the rest may be decimal or hexadecimal; print 0x")
            values.append(held_of(each, found.declared, is_hex or fit))
    return values

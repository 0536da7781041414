"""Opens a file or an array as the steps for one tensor."""

import io
import json
import math
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from typing import IO

import numpy as np

from tflparse import InputError
from tflrun.prepare import Array, Shape
from tflrun.tools.io import npy
from tflrun.tools.io.files import naming, refuse_other_kind
from tflrun.tools.io.inputs import table
from tflrun.tools.io.inputs.matching import FileArgument
from tflrun.tools.io.inputs.preparation import Preparation
from tflrun.tools.io.inputs.reading import kind_of, read_value
from tflrun.tools.io.npz import Npz
from tflrun.tools.io.ports import Port
from tflrun.tools.io.streams.pieces import PIECE_BYTES, open_data, pieces, size_of
from tflrun.tools.io.streams.sound import sound_steps
from tflrun.tools.io.streams.stacks import array_blocks, fortran_blocks, npy_blocks
from tflrun.tools.io.streams.steps import Steps, named

_FIRST_LINES = 32  # enough to get past a table's headings


class Opener(ExitStack):
    """It keeps the files open until it is closed."""

    def __init__(self, how: Preparation, rate: int | None = None, slides: bool = False) -> None:
        """`rate` is in steps a second. If the window `slides`, a raw file holds its steps, not whole ones."""
        super().__init__()
        self._how, self._rate, self._slides = how, rate, slides

    def steps(self, source: FileArgument | Array, port: Port) -> Steps:
        done: list[str] = []
        if not isinstance(source, FileArgument):
            name, blocks = "the array", array_blocks(source, _stack_shape(source.shape, port))
        else:
            name = source.path if source.key is None else f"{source.path}:{source.key}"
            with naming(name):
                file = self.enter_context(open_data(source.path))
                kind = kind_of(source.path, file.read(32))
                file.seek(0)
                if kind == "audio":
                    return sound_steps(name, file, port, self._rate)
            blocks = named(name, self._blocks(kind, source, file, port, done))
        return Steps(name, blocks, done, rate=self._rate)

    def _blocks(
        self, kind: str | None, source: FileArgument, file: io.BufferedReader, port: Port, done: list[str]
    ) -> Iterator[Array]:
        if kind == "table":
            yield from _table_blocks(file, port, self._how, done)
        elif kind == "raw" and port.tensor.dtype != object:
            yield from self._raw_blocks(file, port, done)
        elif kind == "npz" and source.key is not None:
            archive = Npz(source.path)
            with archive.stream(archive.member(source.key)) as member:
                if not (header := npy.read_header(member)).is_fortran:
                    yield from npy_blocks(member, header, _stack_shape(header.shape, port), port.limits)
                    return
            array = archive.array(source.key, port.limits)  # each row is spread over all of it
            yield from array_blocks(array, _stack_shape(array.shape, port))
        elif kind == "npy" and not (header := npy.read_header(file)).is_fortran:
            yield from npy_blocks(file, header, _stack_shape(header.shape, port), port.limits)
        elif kind == "npy" and size_of(file):
            yield from fortran_blocks(file, header, _stack_shape(header.shape, port), port.limits)
        elif size_of(file) is None:
            raise InputError("a pipe must hold a WAV recording, or a .npy array in C order")
        else:  # one value, such as a picture
            reading = read_value(source.path, port, self._how)
            done += reading.steps
            yield reading.array[None]

    def _raw_blocks(self, file: io.BufferedReader, port: Port, done: list[str]) -> Iterator[Array]:
        sizes = [abs(size) for size in port.shape if size != 1]
        if len(sizes) > 1 and port.shape[0] == -1:
            del sizes[0]
        count, size = math.prod(sizes[self._slides :]) or 1, size_of(file)
        holds_floats = self._how.quantize and port.tensor.quantization and not (size or 0) % (4 * count)
        dtype = np.dtype(np.float32) if holds_floats else port.tensor.dtype
        unit = count * dtype.itemsize
        done.append(f"read as raw {dtype}, {count:,} a row")
        misfit = InputError(f"the file does not end with a whole row of {unit:,} bytes, for {port}")
        if not (head := file.peek(1)) or head.startswith(b"version https://git-lfs") or (size or 0) % unit:
            refuse_other_kind(head, "raw values")
            raise misfit
        for data in pieces(file, unit, 1 << 62):
            if len(data) < unit:
                raise misfit
            values = (
                np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype).copy()
            )
            yield values.reshape(-1, count)


def _stack_shape(shape: Shape, port: Port) -> Shape:
    """A sequence may be saved as a batch of one, and a lone value has no axis."""
    if not math.prod(shape):
        raise InputError(f"an array of shape {list(shape)} holds no rows")
    is_fixed = min(port.shape[1:] or port.shape, default=0) >= 0
    is_too_large = is_fixed and math.prod(shape) > abs(math.prod(port.shape))
    while is_too_large and shape[0] == 1:
        shape = shape[1:]
    return shape or (1,)


def _table_blocks(file: IO[bytes], port: Port, how: Preparation, done: list[str]) -> Iterator[Array]:
    head = file.read(4096)
    encoding = json.detect_encoding(head)
    if not head or encoding.startswith("utf-8"):
        refuse_other_kind(head, "a table")
    file.seek(0)
    is_text = port.tensor.type == "STRING"  # elsewhere, what is no text is no number either
    with io.TextIOWrapper(file, encoding, "strict" if is_text else "replace") as text:
        if is_text:
            yield from _strings(text)
        else:
            yield from table.read_in_blocks(_line_blocks(text), port, how, done)


def _strings(text: IO[str]) -> Iterator[Array]:
    try:
        yield from (np.array([line.removesuffix("\n")], object) for line in text)
    except UnicodeDecodeError as error:
        raise InputError(f"this is not {error.encoding.upper()} text; save the file as UTF-8") from None


def _line_blocks(text: IO[str]) -> Iterator[list[str]]:
    lines = list(islice(text, _FIRST_LINES))
    while lines := lines + text.readlines(PIECE_BYTES):
        yield [line.strip("\ufeff\x1a\n") for line in lines]
        lines = []

"""Products of a few vectors with a recurrent layer's matrices: float, dynamic-range or integer.

Each gate's columns are padded to whole vectors, in the weights and in the sums. The weights are strips, one
for each vector of columns, so their layout does not depend on the number of rows.
"""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tflrun.forms.recurrent import Product
from tflrun.native.codegen.emit import ELEMENTS, Function, Pointer, Value, bits
from tflrun.native.codegen.loops import ceil_div, covering, fitting_lanes, indices
from tflrun.native.lower import Buffer, Program
from tflrun.native.lower.linear.hybrid import quantize_row
from tflrun.native.lower.linear.words import Words
from tflrun.prepare import Array, Operand
from tflrun.prepare.memory import ALIGNMENT

_DEEPEST = 1 << 16  # products of bytes that surely fit in an int32 sum
_SHORT_RUN = 255  # likewise, words of int16
_MOST_ROWS = 48  # that share a pass over the weights
_TALLEST, _WIDEST = 6, 8  # of a tile, in rows and vectors


class Rows(NamedTuple):
    """Rows in equal groups, which are a call's parts. Only the last may be short."""

    total: int
    tiles: int  # in a group
    height: int  # of a tile

    @staticmethod
    def of(total: int, threads: int) -> Rows:
        size = ceil_div(total, max(ceil_div(total, _MOST_ROWS), threads))
        tiles = ceil_div(size, _TALLEST)
        return Rows(total, tiles, ceil_div(size, tiles))

    @property
    def size(self) -> int:
        return self.tiles * self.height

    @property
    def parts(self) -> int:
        return ceil_div(self.total, self.size)

    def in_part(self, part: Value) -> Value | int:
        return (self.total - part * self.size).min(self.size) if self.total % self.size else self.size


class ProductSpec(NamedTuple):
    source: str  # the vectors' element
    words: Words
    depth: int
    gates: int
    pitch: int  # a gate's columns
    asymmetric: bool
    is_diagonal: bool

    @property
    def columns(self) -> int:
        return self.gates * self.pitch

    @property
    def is_hybrid(self) -> bool:
        return self.source == "float" != self.words.element

    @property
    def sum(self) -> str:
        return {"float": "float", "i8": "i32", "i16": "i64"}[self.source]

    @property
    def sum_bytes(self) -> int:
        """Of a row."""
        return self.columns * bits(self.sum) // 8

    @property
    def runs(self) -> int:
        """The pieces of a sum that are each taken in 32 bits."""
        return ceil_div(self.depth, 2 * _SHORT_RUN) if self.source == "i16" else 1

    @property
    def steps(self) -> int:
        """The words in a row."""
        return ceil_div(self.depth, self.runs * self.words.depth) * self.runs

    def staged_bytes(self, rows: Rows) -> int:
        """Each row's words, scale and zero point; and one row of bytes."""
        return rows.size * 4 * (self.steps + 2) + self.depth

    def cycles(self, lanes: int) -> int:
        return self.columns // lanes * (1 if self.is_diagonal else self.steps)


def can_multiply(product: Product) -> bool:
    kinds = {(matrix.rank, matrix.type == "FLOAT32") for matrix in product.matrices}
    return len(kinds) == 1 and product.matrices[0].shape[-1] <= _DEEPEST


def real_values(weights: Operand) -> Array:
    return weights.value if weights.type == "FLOAT32" else weights.value.view(np.int8) * weights.scale


def pack(program: Program, product: Product, units: int) -> tuple[ProductSpec, list[Buffer]]:
    """The buffers are those that a `Matrix` takes."""
    matrices, lanes, first = product.matrices, program.cpu.lanes, product.matrices[0]
    is_real = first.type == "FLOAT32" or first.rank == 1
    words = Words() if is_real else Words.of(program.cpu, np.dtype(np.int8), wide=product.type == "INT16")
    gates, pitch = sum(matrix.shape[0] for matrix in matrices) // units, units + -units % lanes
    depth, source = first.shape[-1], ELEMENTS[product.type]
    spec = ProductSpec(source, words, depth, gates, pitch, product.asymmetric, first.rank == 1)
    scales = [] if first.type == "FLOAT32" else [matrix.scale for matrix in matrices]

    def padded(arrays: list[Array], dtype: type, width: int = 1) -> Array:
        whole: Array = np.zeros((gates, pitch, width), dtype)
        for target, array in zip(np.split(whole, len(arrays)), arrays, strict=True):
            values = array.reshape(len(target), units, -1)
            target[:, :units, : values.shape[2]] = values
        return whole

    def strips() -> Buffer:
        if spec.is_diagonal:
            return Buffer.of(padded(list(map(real_values, matrices)), np.float32))
        whole = padded(
            [x.value for x in matrices], np.float32 if is_real else np.int8, spec.steps * words.depth
        )
        by_word = whole.view(f"u{whole.itemsize * words.depth}")
        return Buffer.of(by_word.reshape(-1, lanes, spec.steps).swapaxes(1, 2))

    def table() -> Buffer:
        """What is added to each sum. With dynamic range, also each column's scale and total weight."""
        dtype = np.float32 if source == "float" else np.int64
        bias = padded([x.value for x in product.biases] or [np.zeros((gates, units))], dtype).ravel()
        if is_real:
            return Buffer.of(bias)
        totals = padded([x.value.view(np.int8).sum(1) for x in matrices], np.int64).ravel()
        if spec.is_hybrid:
            by_column = np.repeat(scales, spec.columns // len(scales))
            return Buffer.of(np.stack([bias, by_column, totals.astype(np.int32).view(np.float32)]))
        return Buffer.of((bias - (product.zero_point + words.offset) * totals).astype(f"int{bits(spec.sum)}"))

    key = spec, units, *(x.constant for x in matrices)
    offsets = product.zero_point, *(x.constant for x in product.biases)
    return spec, [
        program.shared(strips, "recurrent strips", *key, *(scales if spec.is_diagonal else ())),
        program.shared(table, "recurrent table", *key, *scales, *offsets),
    ]


def area_starts(sizes: list[int]) -> list[int]:
    """Where areas of these sizes lie in scratch memory, and then their end."""
    return list(accumulate((size + -size % ALIGNMENT for size in sizes), initial=0))


class Matrix:
    """Takes the buffers of `pack` from the arguments. Rows are first staged, and then multiplied at once."""

    def __init__(self, f: Function, spec: ProductSpec, rows: Rows, staged: Pointer) -> None:
        self.f, self.spec, self.rows, self.staged = f, spec, rows, staged.view("float")
        self.weights = f.argument("float" if spec.words.element == "float" else "i8")
        self.table = f.argument(spec.sum)

    def _row(self, row: Value) -> Pointer:
        return self.staged + row * (self.spec.steps + 2)

    def stage(self, row: Value, vector: Pointer) -> None:
        spec, words, target = self.spec, self.spec.words, self._row(row)
        if spec.is_hybrid:
            quantized = self._row(self.f.index(self.rows.size)).view("i8")
            scale, zero_point = quantize_row(vector, quantized, spec.depth, spec.asymmetric)
            (target + spec.steps).store(scale)
            (target + spec.steps + 1).store(zero_point + words.offset)
            vector = quantized
        lanes = fitting_lanes(spec.depth, self.f.cpu.lanes * words.depth)
        for start in covering(self.f, spec.depth, lanes):
            (target.view(words.element) + start).store(words.convert((vector + start).load(lanes)))

    def multiply(self, target: Pointer) -> None:
        """Writes a whole group's sums. Those of rows that were not staged are junk."""
        f, spec, height, lanes = self.f, self.spec, self.rows.height, self.f.cpu.lanes
        strips, width = spec.columns // lanes, self._width()
        for first_strip in covering(f, strips, width):
            columns = [(first_strip + strip) * lanes for strip in range(width)]
            for tile in indices(f, self.rows.tiles):
                rows = [tile * height + row for row in range(height)]
                for row, totals in zip(rows, self._totals(list(map(self._row, rows)), columns), strict=True):
                    for column, total in zip(columns, totals, strict=True):
                        (target + (row * spec.columns + column)).store(self._finish(total, row, column))

    def _width(self) -> int:
        """A tile's vectors. Beside its sums it holds a step's weights, an input, and products of int16."""
        cpu, height = self.f.cpu, self.rows.height
        held = height + (height > 1) + (self.spec.words.element == "i16")
        strips = self.spec.columns // cpu.lanes
        return ceil_div(strips, ceil_div(strips, min(_WIDEST, (cpu.registers - 1) // held)))

    def _totals(self, rows: list[Pointer], columns: list[Value]) -> list[list[Value]]:
        f, spec, lanes = self.f, self.spec, self.f.cpu.lanes
        if spec.is_diagonal:
            return [
                [(row + at % spec.pitch).load(lanes) * (self.weights + at).load(lanes) for at in columns]
                for row in rows
            ]
        if spec.runs == 1:
            totals = self._run(rows, columns, f.index(0))
        else:
            totals = [f.constant("i64", 0, lanes)] * (len(rows) * len(columns))
            with f.loop(0, spec.steps, spec.steps // spec.runs, totals) as start:
                terms = zip(totals, self._run(rows, columns, start), strict=True)
                totals[:] = [total + term.to("i64") for total, term in terms]
        return [totals[at : at + len(columns)] for at in range(0, len(totals), len(columns))]

    def _run(self, rows: list[Pointer], columns: list[Value], start: Value) -> list[Value]:
        f, spec, words, lanes = self.f, self.spec, self.spec.words, self.f.cpu.lanes
        width, count = len(columns), lanes * words.depth
        strips = [self.weights + (at * spec.steps + start * lanes) * words.depth for at in columns]
        totals = [f.constant("float" if words.element == "float" else "i32", 0, lanes)] * (len(rows) * width)
        with f.loop(0, spec.steps // spec.runs, carry=totals) as step:
            weights = [(strip + step * count).load(count).to(words.element) for strip in strips]
            for at, row in zip(range(0, len(totals), width), rows, strict=True):
                word = (row + start + step).load().splat(lanes).reinterpret(words.element)
                totals[at : at + width] = words.dots(totals[at : at + width], word, weights)
        return totals

    def _finish(self, total: Value, row: Value, column: Value) -> Value:
        spec, lanes, entry = self.spec, total.lanes, self.table + column
        if spec.is_hybrid:
            quantization = self._row(row) + spec.steps
            if spec.asymmetric or spec.words.offset:
                zero_point = (quantization + 1).view("i32").load()
                total -= (entry + 2 * spec.columns).view("i32").load(lanes) * zero_point
            total = total.to("float") * ((entry + spec.columns).load(lanes) * quantization.load())
        return total.to(spec.sum) + entry.load(lanes)


def add_product(program: Program, product: Product, x: Operand, units: int) -> tuple[ProductSpec, Buffer]:
    """A call of its own for all the rows of `x`. Gives their sums."""
    spec, constants = pack(program, product, units)
    rows = Rows.of(x.size // spec.depth, program.threads)
    sums = Buffer(rows.parts * rows.size * spec.sum_bytes)
    cycles, scratch = rows.total * spec.cycles(program.cpu.lanes), spec.staged_bytes(rows)
    program.call(
        multiply_rows, (spec, rows), *constants, x, sums, parts=rows.parts, cycles=cycles, scratch=scratch
    )
    return spec, sums


def multiply_rows(f: Function, specs: tuple[ProductSpec, Rows]) -> None:
    spec, rows = specs
    matrix, source, target = Matrix(f, spec, rows, f.scratch), f.argument(spec.source), f.argument(spec.sum)
    with f.parts() as part:
        with f.loop(0, rows.in_part(part)) as row:
            matrix.stage(row, source + (part * rows.size + row) * spec.depth)
        matrix.multiply(target + part * (rows.size * spec.columns))

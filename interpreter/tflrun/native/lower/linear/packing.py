"""Lays weights out in the order that the kernels read them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tflparse.dtypes import numpy_dtype
from tflrun.native.codegen.emit import Function, Pointer, Value
from tflrun.native.codegen.loops import ceil_div
from tflrun.native.lower import Buffer, Program
from tflrun.native.lower.linear.gemm import GemmShape, Tiling
from tflrun.native.lower.linear.strips import WORD_TYPES, Strips
from tflrun.native.lower.linear.words import Words
from tflrun.prepare import Array
from tflrun.prepare.memory import aligned_zeros

_CACHED_BYTES = 128 << 10


def middle_of(dtype: np.dtype[Any]) -> int:
    return 128 * (dtype.kind == "u")


def centred(weights: Array, zero_point: Array, element: str) -> Array:
    """Weights, channels first, less their zero point; or, to fit in int8, less the middle of their type."""
    if element == "i8":
        return (weights ^ 128).view(np.int8) if middle_of(weights.dtype) else weights
    if not np.count_nonzero(zero_point):
        return weights
    return np.subtract(weights.T, zero_point.astype(np.int16), dtype=np.int16).T


def pack_constant(
    program: Program, weights: Array, shape: GemmShape, strips: Strips, parameters: Sequence[Array] = ()
) -> Buffer:
    """From [channel, row, column, depth] to [group, strip, step, channel, element of the word]."""
    depth, run, lanes = shape.words.depth, shape.run_length // strips.coding.spread, strips.lanes
    dtype = np.uint8 if strips.coding.spread > 1 else numpy_dtype(strips.coding.type)
    count, (whole, rest) = ceil_div(shape.units, lanes), divmod(shape.units, lanes)
    packed = program.room_for_weights((shape.sums_input + shape.groups * count, strips.size))

    def as_words(array: Array) -> Array:
        """As [channel, step], so that moving an entry moves a whole word."""
        runs = array.reshape(len(array), -1, run)
        if run % depth:
            runs = np.concatenate([runs, np.zeros((*runs.shape[:2], -run % depth), dtype)], 2)
        plain = np.ascontiguousarray(runs, dtype).reshape(len(array), -1)
        return plain.view(f"u{depth * plain.itemsize}")

    def room(rows: Array, offset: int, like: Array) -> Array:
        return rows[:, offset : offset + like[0].nbytes * lanes].view(like.dtype)

    for source, offset in zip([*parameters, as_words(weights)], strips.offsets, strict=True):
        target = room(packed[int(shape.sums_input) :], offset, source).reshape(shape.groups, count, -1, lanes)
        source = source.reshape(shape.groups, shape.units, -1)
        _transpose(source[:, : whole * lanes].reshape(shape.groups, whole, lanes, source.shape[2]), target)
        target[:, -1, :, :rest] = source[:, whole * lanes :].mT
    if strips.coding.centres:
        packed[:, strips.offsets[-1] :] ^= strips.coding.centres
    if shape.sums_input:
        ones = as_words(np.ones_like(weights[:1], dtype))
        room(packed[:1], 0, ones).reshape(-1, lanes)[:] = ones.T
    return Buffer.over(packed)


def _transpose(source: Array, target: Array) -> None:
    """From [group, strip, lane, step]. NumPy is quickest along the steps, on strips that fit in a cache."""
    together = max(_CACHED_BYTES // max(source[:, :1].nbytes, 1), 1)
    for first in range(0, source.shape[1], together):
        some = source[:, first : first + together]
        for lane in range(source.shape[2]):
            target[:, first : first + some.shape[1], :, lane] = some[:, :, lane]


def pack_matrices(f: Function, spec: tuple[GemmShape, Tiling, Words, bool]) -> None:
    """The same at run time, for matrices of [depth, channels] or their transposes. A part is one strip."""
    shape, tiling, words, transposed = spec
    depth, units = shape.channels, shape.units
    source, packed = f.argument(words.source), f.argument("i8")
    strips = ceil_div(units, tiling.lanes)

    def row(matrix: Pointer, at: Value, channel: Value) -> Value:
        """Past the edges it holds zeros down the matrix, and anything across it."""
        inside = at.min(depth - 1)
        if transposed:
            columns = [(channel + lane).min(units - 1) for lane in range(tiling.lanes)]
            values = f.vector([(matrix + column * depth + inside).load() for column in columns])
        else:
            values = (matrix + (inside * units + channel)).load(tiling.lanes)
        values = words.convert(values)
        return at.compare("slt", depth).select(values, 0) if depth % words.depth else values

    with f.parts() as part, f.loop(0, shape.steps) as step:
        matrix, channel = source + part // strips * (depth * units), part % strips * tiling.lanes
        rows = [row(matrix, step * words.depth + at, channel) for at in range(words.depth)]
        target = tiling.strips.address(packed + part * tiling.strips.size, step)
        target.store(rows[0].interleave(rows[1]) if rows[1:] else rows[0])


def pack_depthwise(weights: Array, zero_point: Array, words: Words) -> Buffer:
    """From [channel, row, column, 1] to [row of words, column, channel, element of the word]."""
    (channels, height, width, _), weights = weights.shape, centred(weights, zero_point, words.element)
    shape = ceil_div(height, words.depth), width, channels, words.depth
    packed = aligned_zeros(shape, numpy_dtype(WORD_TYPES[words.element]))
    for element in range(words.depth):
        rows = weights[:, element :: words.depth, :, 0].transpose(1, 2, 0)
        packed[: len(rows), ..., element] = rows
    return Buffer.over(packed)

"""The sums of products in each kind of layer, whatever the number format.

Large layers go block by block, so that each block's temporaries stay in the cache until it is finished.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tflrun.forms.linear import Window
from tflrun.numerics.epilogue import Epilogue
from tflrun.ops.common.windows import Patches, span
from tflrun.prepare import Array, Shape

_CACHED_ELEMENTS = 1 << 15
_MATRIX_ROWS = 256  # BLAS repacks the weights for each product, which takes this many rows to repay
_PATCH_ELEMENTS = 1 << 20
_WIDENED_ELEMENTS = 1 << 17
_WIDENED_UNITS = 64  # fewer at a time would slow BLAS down

Block = tuple[slice, ...]


class Contraction(NamedTuple):
    """`multiply(x, arrange(weights), zero, finish)` is `finish` of the sums, in the dtype of the weights.

    `arrange` takes weights with the output channels first. Padding has the value `zero`.
    """

    shape: Shape
    depth: int  # the most products in one sum
    arrange: Callable[[Array], Array]
    multiply: Callable[[Array, Array, int, Epilogue], Array]
    layout: Hashable = None  # what `arrange` takes from the input's shape
    uniform: bool = True  # every sum of a channel takes each of its weights once
    macs: int | None = None  # unless it is `depth` for each output
    work: int = 0
    scratch_elements: int = 0

    @property
    def takes_matrix(self) -> bool:
        return self.arrange is _as_matrix


class NarrowMatrix:
    """Serves as the arranged `weights - zero_point` in `dtype`, but widens them anew for each product."""

    __array_ufunc__ = None  # so that `@` comes here

    def __init__(self, weights: Array, zero_point: Array, dtype: type) -> None:
        self._rows, self.dtype = weights.reshape(len(weights), -1), np.dtype(dtype)
        self._zero_points: Array = np.broadcast_to(zero_point.astype(dtype), len(weights))[:, None]

    def __rmatmul__(self, x: Array) -> Array:
        units, depth = self._rows.shape
        sums = np.empty((len(x), units), self.dtype)
        for (part,) in _blocks((units,), (max(_WIDENED_ELEMENTS // depth, _WIDENED_UNITS),)):
            wide = self._rows[part].astype(self.dtype)
            if self._zero_points[part].any():
                wide -= self._zero_points[part]
            np.matmul(x, wide.T, out=sums[:, part])
        return sums


def _block_shape(shape: Shape, positions: int) -> Shape:
    """Blocks of even size, and of at most this many positions, that are whole along the last axes."""
    block: list[int] = []
    for size in reversed(shape):
        pieces = max(-(-size // max(positions, 1)), 1)
        block.insert(0, max(-(-size // pieces), 1))
        positions //= max(size, 1)
    return tuple(block)


def _blocks(shape: Shape, block: Shape) -> Iterator[Block]:
    cuts = (
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(shape, block, strict=True)
    )
    return itertools.product(*cuts)


def _assemble(shape: Shape, pieces: Iterator[tuple[Block, Array]]) -> Array:
    block, piece = next(pieces)
    whole = np.empty(shape, piece.dtype)
    whole[block] = piece
    for block, piece in pieces:
        whole[block] = piece
    return whole


def _as_matrix(weights: Array) -> Array:
    return weights.reshape(len(weights), -1).T


def _product(x: Array, weights: Array | NarrowMatrix) -> Array:
    return x.dot(weights) if isinstance(weights, np.ndarray) else x @ weights  # `dot` is the cheaper call


def dense(shape: Shape, depth: int) -> Contraction:
    """The input, read as rows of `depth` elements, times weights [units, depth]."""
    rows, units = math.prod(shape[:-1]), shape[-1]
    block = _block_shape((rows,), max(_CACHED_ELEMENTS // max(units, 1), _MATRIX_ROWS))

    def whole(x: Array, weights: Array, _: int, finish: Epilogue) -> Array:
        x = x.astype(weights.dtype, copy=False).reshape(rows, depth)
        return finish(_product(x, weights)).reshape(shape)

    def in_blocks(x: Array, weights: Array, _: int, finish: Epilogue) -> Array:
        x = x.reshape(rows, depth)
        pieces = (
            (part, finish(x[part].astype(weights.dtype, copy=False) @ weights))
            for part in _blocks((rows,), block)
        )
        return _assemble((rows, units), pieces).reshape(shape)

    return Contraction(shape, depth, _as_matrix, whole if rows <= block[0] else in_blocks)


def stacked_matrices(shape: Shape, depth: int, weights_rank: int) -> Contraction:
    """Matrices [..., rows, depth] times weights [columns, ..., depth], whose other axes broadcast."""
    if weights_rank == 2:
        return dense(shape, depth)
    columns_last = (*range(1, weights_rank), 0)

    def multiply(x: Array, weights: Array, _: int, finish: Epilogue) -> Array:
        return finish(np.matmul(x.astype(weights.dtype, copy=False), weights, order="C"))

    count = math.prod(shape[:-2])
    return Contraction(
        shape, depth, lambda w: w.transpose(columns_last), multiply, uniform=False, work=60 * count
    )


def _sliding(
    source: Shape, window: Window, shape: Shape, block: Shape, combine: Callable[[Array, Array], Array]
) -> Callable[[Array, Array, int, Epilogue], Array]:
    """`combine(patches, weights)`, finished, for each block of the output."""
    plans: dict[np.dtype[Any], list[tuple[Block, Patches]]] = {}

    def multiply(x: Array, weights: Array, zero: int, finish: Epilogue) -> Array:
        dtype = weights.dtype
        if dtype not in plans:
            plans[dtype] = [
                (part, Patches(source, window, part, dtype)) for part in _blocks(shape[:-1], block)
            ]
        plan = plans[dtype]
        if len(plan) == 1:
            return finish(combine(plan[0][1](x, zero), weights))
        return _assemble(shape, ((part, finish(combine(read(x, zero), weights))) for part, read in plan))

    return multiply


def _sliding_cost(source: Shape, window: Window, shape: Shape, block: Shape, run: int) -> dict[str, Any]:
    """Patches are read in runs of `run` neighbouring elements, and short runs are slow."""
    count = math.prod(-(-size // step) for size, step in zip(shape, block, strict=False))
    padded = block[0] * math.prod(span(window, block[1:])) * source[-1]
    copied = padded + math.prod((*block, *window.size, source[-1]))
    return {"work": count * (1000 + copied // min(1 + run // 2, 8)), "scratch_elements": copied}


def convolution(source: Shape, window: Window, channels: int, groups: int = 1) -> Contraction:
    """Weights [channels, *taps, input channels / groups]: each patch becomes the row of a matrix."""
    shape = (source[0], *window.output, channels)
    taps, group_depth = math.prod(window.size), source[-1] // groups
    depth = taps * group_depth
    if groups == 1 and taps == 1 and window.output == source[1:-1]:
        return dense(shape, depth)

    def arrange_groups(weights: Array) -> Array:
        return weights.reshape(groups, channels // groups, depth).transpose(0, 2, 1)

    def combine(patches: Array, weights: Array) -> Array:
        positions = patches.shape[: len(shape) - 1]
        rows = math.prod(positions)
        if groups == 1:
            sums = _product(np.ascontiguousarray(patches).reshape(rows, depth), weights)
        else:
            by_group = patches.reshape(rows, taps, groups, group_depth).transpose(2, 0, 1, 3)
            matrices = np.ascontiguousarray(by_group).reshape(groups, rows, depth)
            sums = np.ascontiguousarray((matrices @ weights).transpose(1, 0, 2))
        return sums.reshape(*positions, channels)

    patch = max(depth * groups, 1)
    positions = max(2 * _CACHED_ELEMENTS // (patch + 2 * channels), _MATRIX_ROWS)
    block = _block_shape(shape[:-1], min(positions, _PATCH_ELEMENTS // patch))
    multiply = _sliding(source, window, shape, block, combine)
    arrange, layout = (_as_matrix, None) if groups == 1 else (arrange_groups, ("groups", groups))
    cost = _sliding_cost(source, window, shape, block, group_depth)
    return Contraction(shape, depth, arrange, multiply, layout, **cost)


def depthwise(source: Shape, window: Window, channels: int) -> Contraction:
    """Weights [channels, 1, height, width], each output channel reading one input channel."""
    if channels != source[-1]:
        return convolution(source, window, channels, groups=source[-1])
    shape = (source[0], *window.output, channels)
    taps = math.prod(window.size)
    block = _block_shape(shape[:-1], min(_CACHED_ELEMENTS, _PATCH_ELEMENTS // taps) // channels)
    # einsum's inner loop is over the last axis, so it pays to join a row's pixels into one long axis.
    # With a stride that takes a copy, which only short pixels repay.
    joined = block[-1] if window.stride[1] == 1 or channels < 64 else 1

    def arrange(weights: Array) -> Array:
        return np.ascontiguousarray(np.tile(weights[:, 0].transpose(1, 2, 0), joined))

    def combine(patches: Array, weights: Array) -> Array:
        if joined == 1:
            return np.einsum("nhwijc,ijc->nhwc", patches, weights)
        images, height, width = patches.shape[:3]
        rows = patches.transpose(0, 1, 3, 4, 2, 5).reshape(images, height, *window.size, -1)
        sums = np.einsum("nhijc,ijc->nhc", rows, weights[..., : width * channels])
        return sums.reshape(images, height, width, channels)

    multiply = _sliding(source, window, shape, block, combine)
    cost = _sliding_cost(source, window, shape, block, channels)
    return Contraction(shape, taps, arrange, multiply, joined, **cost)


def transposed_convolution(source: Shape, window: Window, channels: int) -> Contraction:
    """Weights [channels, *taps, input channels]: each tap adds a product to a lattice of output pixels."""
    shape = (source[0], *window.output, channels)
    taps, pixels = math.prod(window.size), math.prod(source[:-1])

    def placements(axis: int) -> Iterator[tuple[int, slice, slice]]:
        """Each tap along an axis, the input pixels whose products land inside the output, and where."""
        step = window.stride[axis]
        for tap in range(window.size[axis]):
            origin = tap * window.dilation[axis] - window.before[axis]
            first = max(-(origin // step), 0)
            end = min(-((origin - window.output[axis]) // step), source[1 + axis])
            if first < end:
                landing = slice(origin + first * step, origin + (end - 1) * step + 1, step)
                yield tap, slice(first, end), landing

    def multiply(x: Array, weights: Array, _: int, finish: Epilogue) -> Array:
        rows = x.astype(weights.dtype, copy=False).reshape(pixels, source[-1])
        sums = np.zeros(shape, weights.dtype)
        for placement in itertools.product(*map(placements, range(len(window.size)))):
            tap, taken, landing = zip(*placement, strict=True)
            products = (rows @ weights[tap]).reshape(*source[:-1], channels)
            sums[(slice(None), *landing)] += products[(slice(None), *taken)]
        return finish(sums)

    return Contraction(
        shape,
        taps * source[-1],
        lambda weights: np.ascontiguousarray(np.moveaxis(weights, 0, -1)),
        multiply,
        uniform=False,
        macs=taps * pixels * source[-1] * channels,
        work=taps * (1000 + pixels * (3 + channels // 4)),
        scratch_elements=pixels * channels,
    )

"""Resampling of NHWC images."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial, reduce
from typing import NamedTuple

import numpy as np

from tflrun.forms.movement import Bilinear, Take, Taps
from tflrun.numerics.fixed_point import round_half_away
from tflrun.numerics.targets import arithmetic
from tflrun.ops.common.delegation import are_declared_images, are_stored, is_delegated
from tflrun.ops.common.views import per_axis
from tflrun.prepare import Array, Kernel, Op, Operand, Shape, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import ANY, BYTES, FLOATS, QUANTIZED

_REFERENCE_BITS = 10  # of a position's fraction, in the integer kernels
_XNNPACK_BITS = 11


class _Axis(NamedTuple):
    """How the output's positions along one axis map to the input's."""

    source: int
    target: int
    align_corners: bool
    half_pixel: bool

    @property
    def spans(self) -> tuple[int, int]:
        aligned = self.align_corners and self.target > 1
        return self.source - aligned, self.target - aligned

    @property
    def scale(self) -> np.float32:
        return np.float32(self.spans[0]) / np.float32(self.spans[1])

    def centers(self) -> Array:
        return (np.arange(self.target).astype(np.float32) + np.float32(self.half_pixel / 2)) * self.scale

    def inside(self, positions: Array) -> Array:
        return np.clip(positions.astype(np.intp), 0, self.source - 1)

    def nearest(self) -> Array:
        return self.inside(round_half_away(self.centers()) if self.align_corners else self.centers())

    def nearest_q16(self) -> Array:
        """LiteRT's optimised 8-bit kernel steps in fixed point, unless either flag is set."""
        if self.align_corners or self.half_pixel:
            return self.nearest()
        return self.inside(np.arange(self.target) * ((self.source << 16) // self.target + 1) >> 16)

    def taps(self) -> Taps:
        positions = self.centers() - np.float32(self.half_pixel / 2)
        lower = self.inside(np.floor(positions))
        return Taps(lower, self.inside(np.ceil(positions)), positions - lower.astype(np.float32))

    def integer_taps(self) -> Taps:
        (source, target), one = self.spans, 1 << _REFERENCE_BITS
        scale = (source * one + target // 2) // target
        positions = np.arange(self.target) * scale + (scale // 2 - one // 2) * self.half_pixel
        lower = self.inside(positions // one)
        return Taps(lower, self.inside(-(-positions // one)), positions - lower * one)

    def xnnpack_taps(self) -> Taps:
        offset = (self.scale / 2 - np.float32(0.5)) * self.half_pixel
        positions = (np.arange(self.target).astype(np.float32) * self.scale + offset).clip(0, self.source - 1)
        lower = self.inside(positions)
        return Taps(lower, self.inside(lower + 1), np.rint((positions - lower) * (1 << _XNNPACK_BITS)))


def _geometry(op: Op, x: Operand, size: Operand) -> tuple[_Axis, _Axis, Shape]:
    """The two axes, and the output's shape."""
    same_type(x, op.output)
    x.require_rank(4)
    height, width = per_axis(size, 2)
    require(height > 0 and width > 0, f"the size {[height, width]} in tensor {size} must be positive")
    batch, rows, columns, depth = x.shape
    require(rows and columns, f"an image of {rows} by {columns} has nothing to resample")
    flags = bool(op.options.align_corners), bool(op.options.half_pixel_centers)
    return _Axis(rows, height, *flags), _Axis(columns, width, *flags), (batch, height, width, depth)


@operator("RESIZE_NEAREST_NEIGHBOR", types=ANY)
def resize_nearest_neighbor(op: Op, x: Operand, size: Operand) -> Kernel:
    vertical, horizontal, shape = _geometry(op, x, size)
    nearest = _Axis.nearest_q16 if arithmetic(op.runtime.target, op.name, x.type) == "q16" else _Axis.nearest
    rows, columns = cache(partial(nearest, vertical)), cache(partial(nearest, horizontal))
    return op.result(
        lambda x, _: _along_both(np.ndarray.take, x, rows(), columns(), shape[1]),
        shape,
        form=Take(lambda: {1: rows(), 2: columns()}),
        scratch_bytes=24 * (shape[1] + shape[2]),
    )


@operator("RESIZE_BILINEAR", types=(*FLOATS, *QUANTIZED), widens=True)
def resize_bilinear(op: Op, x: Operand, size: Operand) -> Kernel:
    both = op.options.align_corners and op.options.half_pixel_centers
    require(not both, "align_corners and half_pixel_centers cannot both be set")
    vertical, horizontal, shape = _geometry(op, x, size)
    target = op.runtime.target
    if target == "xnnpack" and not (
        is_delegated(op, x) and are_declared_images(x, op.output) and are_stored(op, size)
    ):
        target = "optimized"
    variant = arithmetic(target, op.name, x.type)
    blend, taps = _BILINEAR.get(variant) or _BILINEAR.get(x.type, (_blend_floats, _Axis.taps))
    rows, columns = cache(partial(taps, vertical)), cache(partial(taps, horizontal))
    has_form = x.type in ("FLOAT32", *BYTES) and variant not in _BILINEAR
    batch, height, width, depth = shape
    held = batch * height * max(width, x.shape[2]) * depth
    return op.result(
        lambda x, _: blend(x, rows(), columns()),
        shape,
        form=Bilinear(rows, columns, _REFERENCE_BITS * (x.type == "INT8")) if has_form else None,
        scratch_bytes=held * (12 if x.type == "FLOAT32" else 24) + 48 * (height + width),
    )


def _along_both(
    resample: Callable[..., Array], x: Array, rows: object, columns: object, height: int
) -> Array:
    """Resample one axis and then the other, so that the image between is no larger than the first or last."""
    if height < x.shape[1]:
        return resample(resample(x, rows, 1), columns, 2)
    return resample(resample(x, columns, 2), rows, 1)


def _weighted_sums(x: Array, rows: Taps, columns: Taps, dtype: np.dtype | type, one: int) -> Array:
    def interpolate(x: Array, taps: Taps, axis: int) -> Array:
        share = taps.share.astype(dtype).reshape(-1, *[1] * (3 - axis))
        lower, upper = (x.take(at, axis).astype(dtype, copy=False) for at in (taps.lower, taps.upper))
        lower *= one - share
        upper *= share
        lower += upper
        return lower

    return _along_both(interpolate, x, rows, columns, len(rows.share))


def _blend_floats(x: Array, rows: Taps, columns: Taps) -> Array:
    return _weighted_sums(x, rows, columns, x.dtype, 1)


def _blend_integers(x: Array, rows: Taps, columns: Taps, bits: int, halves_up: bool) -> Array:
    """Exact sums, rounded once: halves go up, or else away from zero."""
    total = _weighted_sums(x, rows, columns, np.int32 if x.itemsize == 1 else np.int64, 1 << bits)
    if not halves_up:
        total -= total < 0
    total += 1 << 2 * bits - 1
    total >>= 2 * bits
    return total.astype(x.dtype)


def _blend_corners(x: Array, rows: Taps, columns: Taps) -> Array:
    """The four float32 products in the reference's order, which decides the rounding of halves."""
    down, across = rows.share[:, None, None], columns.share[:, None]
    top, bottom = x.take(rows.lower, 1) * (1 - down), x.take(rows.upper, 1) * down
    total = top.take(columns.lower, 2) * (1 - across)
    total += bottom.take(columns.lower, 2) * (1 - across)
    total += top.take(columns.upper, 2) * across
    total += bottom.take(columns.upper, 2) * across
    total += 0.5
    return total.astype(x.dtype)


def _blend_weights(x: Array, rows: Taps, columns: Taps) -> Array:
    """LiteRT's optimised kernel multiplies the two shares first, and adds the corners row by row."""
    down, across = rows.share[:, None, None], columns.share[:, None]
    products = (
        x.take(row, 1).take(column, 2) * (vertical * horizontal)
        for row, vertical in ((rows.lower, 1 - down), (rows.upper, down))
        for column, horizontal in ((columns.lower, 1 - across), (columns.upper, across))
    )
    return (reduce(np.add, products) + 0.5).astype(x.dtype)


_REFERENCE_INTEGERS = partial(_blend_integers, bits=_REFERENCE_BITS, halves_up=False), _Axis.integer_taps
# By the target's arithmetic, or for the reference's by type.
_BILINEAR: dict[str, tuple[Callable[[Array, Taps, Taps], Array], Callable[[_Axis], Taps]]] = {
    "UINT8": (_blend_corners, _Axis.taps),
    "INT8": _REFERENCE_INTEGERS,
    "INT16": _REFERENCE_INTEGERS,
    "weights_first": (_blend_weights, _Axis.taps),
    "q11": (partial(_blend_integers, bits=_XNNPACK_BITS, halves_up=True), _Axis.xnnpack_taps),
}

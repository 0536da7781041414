"""Resampling of NHWC images."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from tflrun.forms.movement import Bilinear, Nearest, Taps
from tflrun.numerics.fixed_point import round_half_away
from tflrun.ops.movement._layout import per_axis
from tflrun.prepare import Array, Kernel, Op, Operand, Shape, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import ANY, FLOATS, QUANTIZED

_BITS = 10  # of a position's fraction, in the integer kernel
_ONE = 1 << _BITS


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

    def centers(self) -> Array:
        scale = np.float32(self.spans[0]) / np.float32(self.spans[1])
        return (np.arange(self.target).astype(np.float32) + np.float32(self.half_pixel / 2)) * scale

    def inside(self, positions: Array) -> Array:
        return np.clip(positions.astype(np.intp), 0, self.source - 1)

    def nearest(self) -> Array:
        return self.inside(round_half_away(self.centers()) if self.align_corners else self.centers())

    def taps(self) -> Taps:
        positions = self.centers() - np.float32(self.half_pixel / 2)
        lower = self.inside(np.floor(positions))
        return Taps(lower, self.inside(np.ceil(positions)), positions - lower.astype(np.float32))

    def integer_taps(self) -> Taps:
        source, target = self.spans
        scale = (source * _ONE + target // 2) // target
        positions = np.arange(self.target) * scale + (scale // 2 - _ONE // 2) * self.half_pixel
        lower = self.inside(positions >> _BITS)
        return Taps(lower, self.inside(-(-positions >> _BITS)), positions - lower * _ONE)


def _geometry(op: Op, x: Operand, size: Operand) -> tuple[_Axis, _Axis, Shape, int]:
    """The two axes, the output's shape, and the most elements held on the way there."""
    same_type(x, op.output)
    x.require_rank(4)
    height, width = per_axis(size, 2)
    require(height > 0 and width > 0, f"the size {[height, width]} in tensor {size} must be positive")
    batch, rows, columns, depth = x.shape
    require(rows and columns, f"an image of {rows} by {columns} has nothing to resample")
    flags = bool(op.options.align_corners), bool(op.options.half_pixel_centers)
    held = batch * max(rows, height) * max(columns, width) * depth + height + width
    return _Axis(rows, height, *flags), _Axis(columns, width, *flags), (batch, height, width, depth), held


@operator("RESIZE_NEAREST_NEIGHBOR", types=ANY)
def resize_nearest_neighbor(op: Op, x: Operand, size: Operand) -> Kernel:
    vertical, horizontal, shape, held = _geometry(op, x, size)
    rows, columns = cache(vertical.nearest), cache(horizontal.nearest)
    return op.result(
        lambda x, _: x.take(columns(), 2).take(rows(), 1),
        shape,
        form=Nearest(rows, columns),
        scratch_bytes=held * x.dtype.itemsize + 24 * (shape[1] + shape[2]),
    )


@operator("RESIZE_BILINEAR", types=(*FLOATS, *QUANTIZED), widens=True)
def resize_bilinear(op: Op, x: Operand, size: Operand) -> Kernel:
    both = op.options.align_corners and op.options.half_pixel_centers
    require(not both, "align_corners and half_pixel_centers cannot both be set")
    vertical, horizontal, shape, held = _geometry(op, x, size)
    blend: Callable[[Array, Taps, Taps], Array]
    blend, taps = {
        "UINT8": (_blend_corners, _Axis.taps),
        "INT8": (_blend_integers, _Axis.integer_taps),
        "INT16": (_blend_integers, _Axis.integer_taps),
    }.get(x.type, (_blend_floats, _Axis.taps))
    rows, columns = cache(partial(taps, vertical)), cache(partial(taps, horizontal))
    return op.result(
        lambda x, _: blend(x, rows(), columns()),
        shape,
        form=Bilinear(rows, columns) if x.type == "FLOAT32" else None,
        scratch_bytes=held * (12 if x.type == "FLOAT32" else 32),
    )


def _interpolate(x: Array, taps: Taps, axis: int, one: int) -> Array:
    share = taps.share.astype(x.dtype).reshape(-1, *[1] * (3 - axis))
    lower, upper = x.take(taps.lower, axis), x.take(taps.upper, axis)
    lower *= one - share
    upper *= share
    lower += upper
    return lower


def _blend_floats(x: Array, rows: Taps, columns: Taps) -> Array:
    return _interpolate(_interpolate(x, columns, 2, 1), rows, 1, 1)


def _blend_integers(x: Array, rows: Taps, columns: Taps) -> Array:
    """ResizeBilinearInteger: exact sums, rounded once with halves away from zero."""
    wide = x.astype(np.int32 if x.itemsize == 1 else np.int64)
    total = _interpolate(_interpolate(wide, columns, 2, _ONE), rows, 1, _ONE)
    total -= total < 0
    total += _ONE * _ONE // 2
    total >>= 2 * _BITS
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

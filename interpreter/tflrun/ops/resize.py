"""Resampling of NHWC images."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from tflrun.forms.movement import Bilinear, Take, Taps
from tflrun.forms.pointwise import Formula
from tflrun.numerics.fixed_point import round_half_away
from tflrun.numerics.float_functions import MultiplyAdd, multiply_add
from tflrun.ops.common.views import per_axis
from tflrun.prepare import Array, Kernel, Op, Operand, Shape, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.target import overridable
from tflrun.prepare.types import ANY, FLOATS, QUANTIZED

REFERENCE_BITS = 10  # of a position's fraction, in the integer kernels


class ResizedAxis(NamedTuple):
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

    def taps(self, add_product: MultiplyAdd = multiply_add) -> Taps:
        half = np.float32(self.half_pixel / 2)
        positions = add_product(np.arange(self.target).astype(np.float32) + half, self.scale, -half)
        lower = self.inside(np.floor(positions))
        return Taps(lower, self.inside(np.ceil(positions)), positions - lower.astype(np.float32))

    def integer_taps(self) -> Taps:
        (source, target), one = self.spans, 1 << REFERENCE_BITS
        scale = (source * one + target // 2) // target
        positions = np.arange(self.target) * scale + (scale // 2 - one // 2) * self.half_pixel
        lower = self.inside(positions // one)
        return Taps(lower, self.inside(-(-positions // one)), positions - lower * one)


def _geometry(op: Op, x: Operand, size: Operand) -> tuple[ResizedAxis, ResizedAxis, Shape]:
    """The two axes, and the output's shape."""
    same_type(x, op.output)
    x.require_rank(4)
    height, width = per_axis(size, 2)
    require(height > 0 and width > 0, f"the size {[height, width]} in tensor {size} must be positive")
    batch, rows, columns, depth = x.shape
    require(rows and columns, f"an image of {rows} by {columns} has nothing to resample")
    flags = bool(op.options.align_corners), bool(op.options.half_pixel_centers)
    vertical, horizontal = ResizedAxis(rows, height, *flags), ResizedAxis(columns, width, *flags)
    return vertical, horizontal, (batch, height, width, depth)


@operator("RESIZE_NEAREST_NEIGHBOR", types=ANY)
def resize_nearest_neighbor(op: Op, x: Operand, size: Operand) -> Kernel:
    vertical, horizontal, shape = _geometry(op, x, size)
    nearest = nearest_positions(op, x)
    rows, columns = cache(partial(nearest, vertical)), cache(partial(nearest, horizontal))
    return op.result(
        lambda x, _: _along_both(np.ndarray.take, x, rows(), columns(), shape[1]),
        shape,
        form=Take(lambda: {1: rows(), 2: columns()}),
        scratch_bytes=24 * (shape[1] + shape[2]),
    )


@overridable
def nearest_positions(op: Op, x: Operand) -> Callable[[ResizedAxis], Array]:
    return ResizedAxis.nearest


@operator("RESIZE_BILINEAR", types=(*FLOATS, *QUANTIZED), widens=True)
def resize_bilinear(op: Op, x: Operand, size: Operand) -> Kernel:
    both = op.options.align_corners and op.options.half_pixel_centers
    require(not both, "align_corners and half_pixel_centers cannot both be set")
    vertical, horizontal, shape = _geometry(op, x, size)
    blend, taps, form = interpolation(op, x, size)
    rows, columns = cache(partial(taps, vertical)), cache(partial(taps, horizontal))
    batch, height, width, depth = shape
    held = batch * height * max(width, x.shape[2]) * depth
    return op.result(
        lambda x, _: blend(x, rows(), columns()),
        shape,
        form=form and form(rows, columns),
        scratch_bytes=held * (12 if x.type == "FLOAT32" else 24) + 48 * (height + width),
    )


class Interpolation(NamedTuple):
    blend: Callable[[Array, Taps, Taps], Array]  # of an image, by the taps of its rows and columns
    taps: Callable[[ResizedAxis], Taps]
    form: Callable[..., Bilinear] | None = None  # of the same taps


def in_fixed_point(taps: Callable[[ResizedAxis], Taps], bits: int, halves_up: bool) -> Interpolation:
    blend = partial(_blend_integers, bits=bits, halves_up=halves_up)
    return Interpolation(blend, taps, partial(Bilinear, fraction_bits=bits, halves_up=halves_up))


def by_formula(taps: Callable[[ResizedAxis], Taps], formula: Formula) -> Interpolation:
    def blend(x: Array, rows: Taps, columns: Taps) -> Array:
        lines = x.take(rows.lower, 1), x.take(rows.upper, 1)
        corners = (line.take(column, 2) for line in lines for column in (columns.lower, columns.upper))
        return formula.function(*corners, rows.share[:, None, None], columns.share[:, None])

    return Interpolation(blend, taps, partial(Bilinear, blend=formula))


@overridable
def interpolation(op: Op, x: Operand, size: Operand) -> Interpolation:
    if x.type in ("INT8", "INT16"):
        return in_fixed_point(ResizedAxis.integer_taps, REFERENCE_BITS, halves_up=False)
    if x.type == "UINT8":
        return Interpolation(_blend_corners, ResizedAxis.taps, Bilinear)
    blend = partial(_weighted_sums, dtype=x.dtype, one=1)
    return Interpolation(blend, ResizedAxis.taps, Bilinear if x.type == "FLOAT32" else None)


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

"""Positions that a tensor gives: their checks, and what finding them costs."""

from types import EllipsisType

import numpy as np

from tflparse import ExecutionError
from tflrun.ops.common.views import require_axes
from tflrun.prepare import Array, Operand, Shape
from tflrun.prepare.checks import require
from tflrun.prepare.types import INTEGERS

_ROW_WORK = 60


def checked_indices(indices: Array, extent: int, what: str = "index") -> Array:
    """The indices as NumPy takes them, once all are in range. NumPy itself would wrap negative ones round."""
    checked = indices.astype(np.int64, copy=False)
    if checked.size and checked.view(np.uint64).max() >= extent:
        bad = indices[(checked < 0) | (checked >= extent)].flat[0]
        raise ExecutionError(f"{what} {bad} is out of range for an axis of size {extent}")
    return checked


def flat_positions(coordinates: Array, shape: Shape) -> Array:
    positions = np.zeros(coordinates.shape[:-1], np.int64)
    for axis, extent in enumerate(shape):
        positions *= extent
        positions += checked_indices(coordinates[..., axis], extent)
    return positions


def addressed_axes(shape: Shape, indices: Operand) -> tuple[Shape, Shape]:
    """The axes that the last axis of `indices` has coordinates for, and the rest."""
    indices.require_type(*INTEGERS)
    require_axes(indices)
    width = indices.shape[-1]
    require(width <= len(shape), f"tensor {indices} has {width} coordinates, for only {len(shape)} axes")
    return shape[:width], shape[width:]


def check_window(x: Operand, sizes: Shape, starts: tuple[Operand, ...]) -> None:
    """A window on `x` starts at one vector of indices, or at a scalar for each axis."""
    fits = len(sizes) == x.rank and all(0 <= a <= b for a, b in zip(sizes, x.shape, strict=True))
    require(fits, f"a slice of shape {list(sizes)} does not fit in {list(x.shape)}")
    for start in starts:
        start.require_type(*INTEGERS)
    given = sum(start.size for start in starts)
    require(given == x.rank, f"there are {given} start indices for {x.rank} axes")


def clamped_window(shape: Shape, sizes: Shape, starts: tuple[Array, ...]) -> tuple[slice | EllipsisType, ...]:
    """The window, moved as little as it takes to lie inside."""
    wanted = [index for start in starts for index in start.ravel().tolist()]
    firsts = (min(max(at, 0), extent - size) for at, extent, size in zip(wanted, shape, sizes, strict=True))
    return (*(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True)), ...)


def sort_work(size: int, length: int) -> int:
    """The cost of sorting `size` elements in rows of `length`."""
    return size * (length.bit_length() + _ROW_WORK // max(length, 1))

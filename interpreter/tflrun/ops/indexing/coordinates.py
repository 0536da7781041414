"""Reading and writing at coordinates that a tensor gives."""

from __future__ import annotations

import math
from types import EllipsisType

import numpy as np

from tflrun.forms.movement import Gather, Overwrite
from tflrun.ops.movement._layout import require_single, sizes_in
from tflrun.ops.movement.gather import checked_indices
from tflrun.prepare import Array, Kernel, Op, Operand, Shape, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import ANY, COMPLEX, INTEGERS, NUMBERS


@operator("GATHER_ND", types=ANY)
def gather_nd(op: Op, x: Operand, indices: Operand) -> Kernel:
    same_type(x, op.output)
    outer, inner = _addressed(x.shape, indices)
    shape = (*indices.shape[:-1], *inner)
    rows = op.precompute(lambda indices: flat_positions(indices, outer), indices, key=outer)
    return op.result(
        lambda x, indices: x.reshape(math.prod(outer), *inner).take(rows(indices), 0),
        shape,
        form=Gather(1, outer, math.prod(indices.shape[:-1]), math.prod(inner)),
        scratch_bytes=16 * math.prod(indices.shape[:-1]),
    )


@operator("SCATTER_ND", types=(*NUMBERS, *COMPLEX, "BOOL"), typed=1, widens=True)
def scatter_nd(op: Op, indices: Operand, updates: Operand, shape: Operand) -> Kernel:
    same_type(updates, op.output)
    sizes = sizes_in(shape)
    outer, inner = _addressed(sizes, indices)
    updates.require_shape(*indices.shape[:-1], *inner)

    def run(indices: Array, updates: Array, _: Array) -> Array:
        result = np.zeros((math.prod(outer), *inner), updates.dtype)
        np.add.at(result, flat_positions(indices, outer), updates)
        return result.reshape(sizes)

    return op.result(run, sizes, work=4 * updates.size, scratch_bytes=16 * math.prod(indices.shape[:-1]))


@operator("SPARSE_TO_DENSE", types=ANY, typed=2)
def sparse_to_dense(op: Op, indices: Operand, shape: Operand, values: Operand, default: Operand) -> Kernel:
    same_type(values, default, op.output)
    require_single(default)
    indices.require_type(*INTEGERS)
    indices.require_rank(0, 1, 2)
    count, width = indices.shape if indices.rank == 2 else (indices.size, 1)
    shape.require_shape(width)
    if values.rank:
        values.require_shape(count)
    sizes = sizes_in(shape)

    def run(indices: Array, _: Array, values: Array, default: Array) -> Array:
        result = np.full(sizes, default.reshape(()))
        result.put(flat_positions(indices.reshape(count, width), sizes), values)
        return result

    return op.result(run, sizes, scratch_bytes=16 * count)


@operator("DYNAMIC_UPDATE_SLICE", "STABLEHLO_DYNAMIC_UPDATE_SLICE", types=ANY)
def dynamic_update_slice(op: Op, x: Operand, update: Operand, *starts: Operand) -> Kernel:
    same_type(x, update, op.output)
    check_window(x, update.shape, starts)

    def run(x: Array, update: Array, *starts: Array) -> Array:
        result = x.copy()
        result[clamped_window(x.shape, update.shape, starts)] = update
        return result

    return op.result(run, x.shape, form=Overwrite(clamps=True) if len(starts) == 1 else None)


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


def _addressed(shape: Shape, indices: Operand) -> tuple[Shape, Shape]:
    """The axes that the last axis of `indices` has coordinates for, and the rest."""
    indices.require_type(*INTEGERS)
    require(indices.rank >= 1, f"tensor {indices} must have at least one axis")
    width = indices.shape[-1]
    require(width <= len(shape), f"tensor {indices} has {width} coordinates, for only {len(shape)} axes")
    return shape[:width], shape[width:]


def flat_positions(coordinates: Array, shape: Shape) -> Array:
    positions = np.zeros(coordinates.shape[:-1], np.int64)
    for axis, extent in enumerate(shape):
        positions *= extent
        positions += checked_indices(coordinates[..., axis], extent)
    return positions

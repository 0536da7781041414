"""Sparse tensors: a tree with one level for each dimension, dense or compressed, and values at its leaves."""

import math
from typing import NamedTuple

import numpy as np

from tflparse.errors import ValidationError
from tflparse.ir import Shape, SparseDimension, Sparsity


class _Level(NamedTuple):
    stored: SparseDimension
    size: int
    stride: int  # of one step at this level, in elements of the dense tensor


def _levels(sparsity: Sparsity, shape: Shape) -> list[_Level]:
    """The levels in traversal order. Axes past the tensor's rank run within the blocks of `block_map`."""
    order, block_map, rank = sparsity.traversal_order, sparsity.block_map, len(shape)
    axes = rank + len(block_map)
    if sorted(order) != list(range(axes)) or len(sparsity.dimensions) != axes:
        raise ValidationError(f"its sparsity must describe and traverse each of {axes} dimensions once")
    if len(set(block_map)) != len(block_map) or not all(0 <= axis < rank for axis in block_map):
        raise ValidationError(f"its block map {list(block_map)} must name different axes of the tensor")
    stored = dict(zip(order, sparsity.dimensions, strict=True))
    sizes = list(shape)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(block_map, rank):
        block = stored[inner].dense_size
        if block < 1 or shape[axis] % block:
            raise ValidationError(f"sparse blocks of {block} do not divide axis {axis}")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block
    return [_Level(stored[axis], sizes[axis], strides[axis]) for axis in order]


def stored_count(sparsity: Sparsity, shape: Shape) -> int:
    """How many values the buffer must hold. Checks every segment and index on the way."""
    nodes = 1
    for depth, (stored, size, _) in enumerate(_levels(sparsity, shape)):
        where = f"sparse dimension {depth}"
        if stored.format == "DENSE":
            if stored.dense_size != size:
                raise ValidationError(f"{where} has size {stored.dense_size}, and the shape needs {size}")
            nodes *= size
            continue
        if stored.format != "SPARSE_CSR":
            raise ValidationError(f"{where} has the unknown format {stored.format}")
        segments = list(stored.segments[: nodes + 1])
        if len(segments) <= nodes:
            raise ValidationError(f"{where} has {len(segments):,} segment bounds, and needs {nodes + 1:,}")
        nodes = segments[-1]
        if segments[0] != 0 or segments != sorted(segments) or nodes > len(stored.indices):
            raise ValidationError(f"{where} needs segments that rise from 0 to its count of indices")
        indices = stored.indices[:nodes]
        if nodes and not 0 <= min(indices) <= max(indices) < size:
            raise ValidationError(f"{where} has an index outside its size of {size}")
    return nodes


def densify(values: np.ndarray, sparsity: Sparsity, shape: Shape) -> np.ndarray:
    """Scatter the `stored_count` values. As in LiteRT the gaps hold 0, whatever the zero point."""
    dense = np.zeros(math.prod(shape), values.dtype)
    if values.size:
        offsets = np.zeros(1, np.intp)
        for stored, size, stride in _levels(sparsity, shape):
            if stored.format == "DENSE":
                offsets = np.add.outer(offsets, np.arange(size) * stride).reshape(-1)
            else:
                offsets = np.repeat(offsets, np.diff(stored.segments[: offsets.size + 1]))
                offsets += np.array(stored.indices[: offsets.size], np.intp) * stride
        dense[offsets] = values
    return dense

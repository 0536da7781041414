"""Looking up rows of embedding tables."""

import math
from collections.abc import Callable

import numpy as np

from tflparse import UnsupportedError
from tflrun.forms.movement import Gather
from tflrun.ops.common.indices import checked_indices, flat_positions
from tflrun.ops.common.quantization import block_size, channel_quantization, is_blockwise, tabled_dequantizer
from tflrun.ops.common.views import require_axes, sizes_in
from tflrun.ops.indexing._stored_rows import stored_rows, stored_table
from tflrun.ops.indexing.gather import GGML
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import ANY, BYTES, FLOATS, INDICES, PACKED

_RowDequantizer = Callable[[Array, Array], Array]  # from some rows of a table and their numbers


@operator("EMBEDDING_LOOKUP", types=(*ANY, *GGML), typed=1)
def embedding_lookup(op: Op, ids: Operand, table: Operand) -> Kernel:
    ids.require_type(*INDICES)
    require_axes(table, 2)
    shape = (*ids.shape, *table.shape[1:])
    dequantize: _RowDequantizer | None = None
    if op.output.type not in FLOATS:
        same_type(table, op.output)
    elif table.type not in (*FLOATS, *GGML):
        table.require_type(*BYTES, *PACKED, "INT16")
        dequantize = _dequantizer(op, table)
    dtype = op.output.dtype
    form = Gather(1, table.shape[:1], ids.size, math.prod(table.shape[1:]), position=1)
    if stored := stored_table(op, table):
        is_signed = dequantize and _is_mislabelled(op, table)
        return stored_rows(op, stored.replace(type="INT8") if is_signed else stored, form, shape)

    def run(ids: Array, table: Array) -> Array:
        numbers = checked_indices(ids.reshape(-1), len(table))
        rows = table.take(numbers, 0)
        if dequantize and rows.size:
            rows = dequantize(rows.reshape(len(rows), -1), numbers)
        return rows.astype(dtype, copy=False).reshape(shape)

    return op.result(run, shape, form=form if table.type == op.output.type else None)


def _is_mislabelled(op: Op, table: Operand) -> bool:
    """Old converters stored symmetric int8 under the type UINT8, and LiteRT still reads it so."""
    if table.type != "UINT8" or op.runtime.format != "tflite" or is_blockwise(table):
        return False
    return not channel_quantization(table, 0)[1].any()


def _dequantizer(op: Op, table: Operand) -> _RowDequantizer:
    stored = table.tensor.quantization
    if is_blockwise(table):
        width = math.prod(table.shape[1:])
        size = block_size(table, width)
        real = tabled_dequantizer(op, table, (table.shape[0], width // size, 1))
        return lambda rows, numbers: real(rows.reshape(len(rows), -1, size), numbers)
    if stored and stored.details_type:
        raise UnsupportedError(f"the table {table} has {stored.details_type}, which is not supported here")
    scales, zero_points = channel_quantization(table, 0)
    signed, offsets = _is_mislabelled(op, table), zero_points.astype(np.float32)

    def dequantize(rows: Array, numbers: Array) -> Array:
        picked = numbers[:, None] if scales.size > 1 else slice(None)
        return ((rows.view(np.int8) if signed else rows) - offsets[picked]) * scales[picked]

    return dequantize


@operator("EMBEDDING_LOOKUP_SPARSE", types=FLOATS, typed=4, widens=True)
def embedding_lookup_sparse(
    op: Op, ids: Operand, indices: Operand, dense_shape: Operand, weights: Operand, table: Operand
) -> Kernel:
    same_type(table, weights, op.output)
    require_axes(table, 2)
    ids.require_type(*INDICES)
    indices.require_type(*INDICES)
    ids.require_rank(1)
    weights.require_shape(ids.size)
    indices.require_shape(ids.size, dense_shape.size)
    require(dense_shape.size, f"the shape in tensor {dense_shape} must have at least one axis")
    bags = sizes_in(dense_shape)[:-1]  # the last axis is the one that is combined
    shape = (*bags, *table.shape[1:])
    combiner = op.options.combiner

    def run(ids: Array, indices: Array, _: Array, weights: Array, table: Array) -> Array:
        bag_of = flat_positions(indices[:, :-1], bags)

        def totals(values: Array) -> Array:
            result = np.zeros((math.prod(bags), *values.shape[1:]), values.dtype)
            np.add.at(result, bag_of, values)
            return result

        weights = weights.reshape(-1, *[1] * (table.ndim - 1))
        result = totals(table.take(checked_indices(ids, len(table)), 0) * weights)
        if combiner != "SUM":
            divisors = totals(weights) if combiner == "MEAN" else np.sqrt(totals(weights * weights))
            result[bag_of] /= divisors[bag_of]  # empty bags stay zero
        return result.reshape(shape)

    touched = ids.size * math.prod(table.shape[1:])
    return op.result(run, shape, work=8 * touched, scratch_bytes=16 * touched + 8 * math.prod(bags))


@operator("CONCAT_EMBEDDINGS", types=(*FLOATS, *INDICES))
def concat_embeddings(op: Op, first: Operand, *others: Operand) -> Kernel:
    """For each example, the embeddings of every column of every channel, end to end.

    The schema fixes the options but not the operands. A channel is either its embeddings or, as two operands,
    its ids and its table; the types tell which operand is which.
    """
    operands = (first, *others)
    op.output.require_type(*FLOATS)
    options = op.options
    columns = list(options.num_columns_per_channel or ())
    widths = list(options.embedding_dim_per_channel or ())
    id_positions = [at for at, operand in enumerate(operands) if operand.type in INDICES]
    positions = [at for at, operand in enumerate(operands) if operand.type not in INDICES]
    same_type(op.output, *(operands[at] for at in positions))
    count = options.num_channels
    complete = count == len(positions) == len(columns) > 0 and len(id_positions) in (0, count)
    require(
        complete, f"each of {count} channels needs a column count, and embeddings or else ids and a table"
    )
    if id_positions:
        for at in positions:
            operands[at].require_rank(2)
        found = [operands[at].shape[1] for at in positions]
        require(widths in ([], found), f"the tables are {found} wide, not {widths}")
        widths = found
    require(len(widths) == count and min(*columns, *widths) > 0, "each channel needs positive sizes")
    lengths = [column * width for column, width in zip(columns, widths, strict=True)]
    sources, needed = (id_positions, columns) if id_positions else (positions, lengths)
    batch = operands[sources[0]].size // needed[0]
    for at, each in zip(sources, needed, strict=True):
        require(operands[at].size == batch * each, f"tensor {operands[at]} must hold {batch} rows of {each}")

    def run(*arrays: Array) -> Array:
        parts = [arrays[at] for at in positions]
        for channel, at in enumerate(id_positions):
            parts[channel] = parts[channel].take(checked_indices(arrays[at], len(parts[channel])), 0)
        return np.hstack([part.reshape(batch, length) for part, length in zip(parts, lengths, strict=True)])

    return op.result(run, (batch, sum(lengths)))

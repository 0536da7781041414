"""Gathers rows of a table where the file holds it, unpacking and scaling them on the way."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tflparse.dtypes import PACKED_BITS, numpy_dtype, type_name
from tflrun.forms.movement import StoredRows
from tflrun.native.codegen.emit import ELEMENTS, Function, Pointer, Value
from tflrun.native.codegen.halves import NARROW, WIDEN
from tflrun.native.codegen.loops import covering, fitting_lanes, indices
from tflrun.native.lower import Buffer, Program, lowers, raw_element
from tflrun.native.lower.movement.indexing import GatherSpec, gathered_row
from tflrun.prepare import Array
from tflrun.prepare.node import Node

_NIBBLE_RUN = 16  # a GGML_Q4 block has this many elements in low nibbles, and then as many in high ones


class Column(NamedTuple):
    """A parameter of each block."""

    type: str
    stride: int  # in bytes


class RowsSpec(NamedTuple):
    gather: GatherSpec
    type: str
    block: int
    block_stride: int  # of a GGML type, in bytes
    columns: tuple[Column | None, ...]  # zero points, scales and minimums
    output_type: str


@lowers(StoredRows, accepts=lambda node, _: node.outputs[0].type != "FLOAT64")
def lower_stored_rows(program: Program, node: Node, form: StoredRows) -> None:
    gather, table, output = form.gather, form.table, node.outputs[0]
    coordinates, rows = node.operands[1 - gather.position], output.size // gather.width
    arrays = [x if x is None else _readable(x) for x in (table.zero_points, table.scales, table.minimums)]
    spec = RowsSpec(
        GatherSpec(gather, raw_element(output), raw_element(coordinates), coordinates.dtype.kind == "i"),
        table.type,
        table.block,
        table.data.strides[0],
        tuple(None if x is None else Column(type_name(x.dtype), x.strides[0]) for x in arrays),
        output.type,
    )
    sources = [_where_it_lies(program, x) for x in (table.data, *arrays) if x is not None]
    fault, cycles = program.fault_flag(node, coordinates), 8 * rows + output.size // 2
    program.call(stored_rows, spec, coordinates, output, fault, *sources, parts=rows, cycles=cycles)


def _readable(parameters: Array) -> Array:
    return parameters if type_name(parameters.dtype) in {*ELEMENTS, *WIDEN} else parameters.astype(np.float32)


def _where_it_lies(program: Program, array: Array) -> Buffer:
    """The bytes from its first element to its last."""
    first = array[(slice(1),) * array.ndim].reshape(1).view(np.uint8)
    size = first.size + sum(
        (count - 1) * step for count, step in zip(array.shape, array.strides, strict=True)
    )
    span = as_strided(first, (size,), (1,), writeable=False)
    return program.shared(lambda: Buffer.over(span), "in place", span.ctypes.data, size)


def stored_rows(f: Function, spec: RowsSpec) -> None:
    gather, width = spec.gather, spec.gather.form.width
    coordinates, target, fault, data = map(f.argument, (gather.index_element, gather.element, "i8", "i8"))
    columns = [column and (column, f.argument("i8")) for column in spec.columns]
    # Within a run the parameters stay the same, and the elements follow each other.
    run = math.gcd(width, _NIBBLE_RUN if spec.type.startswith("GGML_Q4") else spec.block)
    starts_on_a_byte = run * PACKED_BITS.get(spec.type, 8) % 8 == 0
    lanes = fitting_lanes(run, 2 * f.cpu.lanes) if starts_on_a_byte else 1
    with f.parts() as row:
        first = gathered_row(gather, row, coordinates, fault) * width
        for index in indices(f, width // run):
            start, written = first + index * run, target + (row * width + index * run)
            zero_point, scale, minimum = (x and _parameter(*x, start // spec.block) for x in columns)
            for at in covering(f, run, lanes):
                x = _elements(spec, data, start + at, lanes)
                if scale:
                    x = (x.to("float") - zero_point if zero_point else x.to("float")) * scale
                    x = x + minimum if minimum else x
                narrow = NARROW.get(spec.output_type)
                (written + at).store(narrow(x) if narrow else x if x.is_real else x.to(gather.element))


def _numbers(source: Pointer, type: str, lanes: int) -> Value:
    if type in WIDEN:
        return WIDEN[type](source.view("i16").load(lanes))
    x = source.view(ELEMENTS[type]).load(lanes)
    return x.to("i32", signed=type not in ("UINT8", "BOOL")) if x.element in ("i8", "i16") else x


def _parameter(column: Column, source: Pointer, block: Value) -> Value:
    return _numbers(source + block * column.stride, column.type, 1).to("float")


def _elements(spec: RowsSpec, data: Pointer, position: Value, lanes: int) -> Value:
    """As float32 or int32."""
    if spec.type.startswith("GGML"):
        block, place = data + position // spec.block * spec.block_stride, position % spec.block
        if spec.type.startswith("GGML_Q8"):
            return _numbers(block + place, "INT8", lanes)
        shift = (place // _NIBBLE_RUN * 4).to("i32")
        return _numbers(block + place % _NIBBLE_RUN, "UINT8", lanes) >> shift & 15
    if not (bits := PACKED_BITS.get(spec.type)):
        return _numbers(data + position * numpy_dtype(spec.type).itemsize, spec.type, lanes)
    count = 8 // bits
    packed = _numbers(data + position // count, "UINT8", max(lanes // count, 1))
    if lanes == 1:
        highest = packed << 32 - bits - (position % count * bits).to("i32")
    else:
        spread = (
            packed.shuffle([lane // count for lane in range(lanes)]) if lanes > count else packed.splat(lanes)
        )
        highest = spread << packed.f.constants(
            "i32", [32 - bits - lane % count * bits for lane in range(lanes)]
        )
    return highest.shift_in_zeros(32 - bits) if spec.type.startswith("U") else highest >> 32 - bits

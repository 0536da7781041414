"""Operators that join tensors, and rescale those of another quantisation."""

from collections.abc import Callable, Sequence

import numpy as np

from tflparse import ValidationError
from tflparse.dtypes import integer_range
from tflrun.forms.movement import Concatenate
from tflrun.numerics.activation import activation_function, quantized_bounds
from tflrun.numerics.fixed_point import round_half_away
from tflrun.ops.common.quantization import quantized_differently
from tflrun.ops.common.quantized_kernels import every_value, float_multiply_add
from tflrun.ops.common.views import replace_axis
from tflrun.prepare import Array, Kernel, Op, Operand, Shape, operator
from tflrun.prepare.checks import normalize_axis, require, same_type
from tflrun.prepare.target import overridable
from tflrun.prepare.types import ANY, BYTES, NUMBERS, QUANTIZED


@operator("CONCATENATION", types=ANY)
def concatenation(op: Op, first: Operand, *others: Operand) -> Kernel:
    parts = (first, *others)
    if first.rank == 0:  # LiteRT joins scalars into a vector
        kernel = stacked(op, parts, op.options.axis)
    else:
        kernel = concatenated(op, parts, op.options.axis)
    name = op.options.fused_activation_function
    if name == "NONE":
        return kernel
    activate = _activation(name, op.output)
    # Left to NumPy in CONCATENATION: a fused activation.
    return kernel._replace(run=lambda *arrays: activate(kernel.run(*arrays)), form=None)


@operator("PACK", types=ANY)
def pack(op: Op, first: Operand, *others: Operand) -> Kernel:
    count = op.options.values_count
    require(count == 1 + len(others), f"values_count is {count}, but there are {1 + len(others)} operands")
    return stacked(op, (first, *others), op.options.axis)


def _activation(name: str, output: Operand) -> Callable[[Array], Array]:
    output.require_type(*NUMBERS)
    if output.dtype.kind not in "iu":
        return activation_function(name)
    scale, zero_point = (output.scale, output.zero_point) if output.quantization else (np.float32(1), 0)
    low, high = quantized_bounds(name, output.type, scale, zero_point)
    return lambda x: np.clip(x, low, high)


def concatenated(op: Op, parts: Sequence[Operand], axis: int) -> Kernel:
    first = parts[0]
    at = normalize_axis(axis, first.rank)
    for part in parts:
        if part.rank != first.rank or replace_axis(part.shape, at) != replace_axis(first.shape, at):
            raise ValidationError(
                f"shapes {list(first.shape)} and {list(part.shape)} may differ only on axis {at}"
            )
    shape = replace_axis(first.shape, at, sum(part.shape[at] for part in parts))
    return _joined(op, parts, at, shape, lambda *arrays: np.concatenate(arrays, at))


def stacked(op: Op, parts: Sequence[Operand], axis: int) -> Kernel:
    first = parts[0]
    at = normalize_axis(axis, first.rank + 1)
    for part in parts:
        part.require_shape(*first.shape)
    shape = (*first.shape[:at], len(parts), *first.shape[at:])
    widen = (*[slice(None)] * at, None)
    return _joined(op, parts, at, shape, lambda *arrays: np.concatenate([x[widen] for x in arrays], at))


def _joined(op: Op, parts: Sequence[Operand], axis: int, shape: Shape, join: Callable[..., Array]) -> Kernel:
    output = op.output
    same_type(*parts, output)
    rescalable = rescales_parts(op, parts[0])
    rescales = [
        _rescale(op, part) if rescalable and quantized_differently(part, output) else None for part in parts
    ]
    if not any(rescales):
        return op.result(join, shape, form=Concatenate(axis))

    def run(*arrays: Array) -> Array:
        return join(*(rescale(x) if rescale else x for rescale, x in zip(rescales, arrays, strict=True)))

    if output.type not in BYTES:
        return op.result(run, shape)
    every_byte = every_value(output).astype(output.dtype)
    tables = tuple(rescale(every_byte) if rescale else None for rescale in rescales)
    return op.result(run, shape, form=Concatenate(axis, tables))


@overridable
def rescales_parts(op: Op, x: Operand) -> bool:
    """LiteRT copies int16 whatever its scales."""
    return x.type in (QUANTIZED if op.runtime.format == "circle" else BYTES)


def _rescale(op: Op, part: Operand) -> Callable[[Array], Array]:
    """ConcatenationWithScaling, in float32."""
    output, add_product = op.output, float_multiply_add(op, part)
    scale = part.scale * (np.float32(1) / output.scale)
    bias = np.float32(-part.zero_point) * scale
    zero_point, dtype, (low, high) = output.zero_point, output.dtype, integer_range(output.type)

    def rescale(x: Array) -> Array:
        return np.clip(round_half_away(add_product(x, scale, bias)) + zero_point, low, high).astype(dtype)

    if output.type not in BYTES:
        return rescale
    table = rescale(every_value(output).astype(dtype))
    return lambda x: table.take(x.view(np.uint8))

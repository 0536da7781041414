"""Between real numbers and quantised ones."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tflrun.forms.control import Widened
from tflrun.forms.pointwise import Cast, Dequantize, Quantize
from tflrun.numerics import affine
from tflrun.numerics.fixed_point import round_half_away
from tflrun.ops.common.quantization import block_size, channel_parameters, is_blockwise, tabled_dequantizer
from tflrun.ops.common.quantized_kernels import saturated, scale_ratio, tabulated, wide_cost
from tflrun.ops.common.stored import stored_form
from tflrun.prepare import Array, Form, Kernel, Op, Operand, Shape, operator
from tflrun.prepare.checks import normalize_axis, require, same_type
from tflrun.prepare.target import multiplication, overridable
from tflrun.prepare.types import BYTES, FLOAT8, FLOATS, HALVES, PACKED, QUANTIZED

_STORED = (*QUANTIZED, *PACKED, "UINT16", "INT32")
_BY_SCALE_TENSOR = ("BlockwiseQuantization", "MultiAxisQuantization")


@operator("QUANTIZE", types=(*FLOATS, *_STORED), widens=True)
def quantize(op: Op, x: Operand) -> Kernel:
    op.output.require_type(*_STORED)
    return from_floats(op, x) if x.dtype.kind == "f" else between_integers(op, x)


@overridable
def from_floats(op: Op, x: Operand) -> Kernel:
    output = op.output
    scale, zero_point = channel_parameters(output, x.shape)
    # Left to NumPy in QUANTIZE DEQUANTIZE: a scale for each channel, or packed values, unless they are
    # constants.
    is_common = x.type == "FLOAT32" and output.type in QUANTIZED and np.ndim(scale) == 0
    form = Quantize(float(scale), zero_point) if is_common else None
    return op.result(lambda x: affine.quantize(x, scale, zero_point, output.type), x.shape, form=form)


@overridable
def between_integers(op: Op, x: Operand) -> Kernel:
    ratio = scale_ratio(x, op.output)
    zero_point, rescale = op.output.zero_point, multiplication(op).rescale

    def convert(steps: Array) -> Array:
        return rescale(steps, ratio) + zero_point

    if x.type in BYTES:
        return tabulated(op, x, convert)
    form = saturated(op, x, convert)
    return op.result(form.function, x.shape, form=form, **wide_cost(x.size))


@operator("DEQUANTIZE", types=(*_STORED, "INT64", *FLOATS, *FLOAT8))
def dequantize(op: Op, x: Operand) -> Kernel:
    op.output.require_type(*FLOATS)
    dtype, stored = op.output.dtype, x.tensor.quantization
    if x.type in (*FLOATS, *FLOAT8):
        return _dequantizing(op, x, lambda x: x.astype(dtype), Cast())
    if stored and ("scales" in stored.details or stored.details_type in _BY_SCALE_TENSOR):
        restore = _by_scale_tensor(op, x, stored.details)
        return _dequantizing(op, x, lambda x: restore(x).astype(dtype, copy=False))
    return to_floats(op, x)


@overridable
def to_floats(op: Op, x: Operand) -> Kernel:
    dtype, shape = op.output.dtype, x.shape
    scale, zero_point = channel_parameters(x, shape)
    is_common = x.type in QUANTIZED and op.output.type in ("FLOAT32", *HALVES) and np.ndim(scale) == 0
    form = Dequantize(float(scale), zero_point) if is_common else None
    return _dequantizing(
        op, x, lambda x: affine.dequantize(x, scale, zero_point).astype(dtype, copy=False), form
    )


def _dequantizing(op: Op, x: Operand, run: Callable[[Array], Array], form: Form | None = None) -> Kernel:
    """Of a constant, a layer or a lookup reads the stored values, so that the result is never made."""
    if op.output.type != "FLOAT64" and (stored := stored_form(op, x)):
        form = Widened(stored, run, (x,)) if op.output.type in HALVES else stored
    return op.result(run, x.shape, form=form)


def _by_scale_tensor(op: Op, x: Operand, details: dict[str, Any]) -> Callable[[Array], Array]:
    """Scales kept in a tensor: one for each block of the last axis, or for each index along several axes."""
    grouped: Shape
    layout: Shape
    if is_blockwise(x) or details.get("block_size"):
        size = block_size(x, math.prod(x.shape[-1:]))
        grouped, layout = (x.size // size, size), (x.size // size, 1)
    else:
        axes = {normalize_axis(axis, x.rank) for axis in details.get("quantized_dimensions") or ()}
        grouped, layout = x.shape, tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))
    real, shape = tabled_dequantizer(op, x, layout), x.shape
    return lambda x: real(x.reshape(grouped)).reshape(shape)


@operator("FAKE_QUANT", types=("FLOAT32", *HALVES), widens=True)
def fake_quant(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    bits, low, high = op.options.num_bits, np.float32(op.options.min), np.float32(op.options.max)
    require(1 + op.options.narrow_range <= bits <= 16, f"it cannot quantise to {bits} bits")
    require(0 < high - low < np.inf, f"the range from {low} to {high} is empty or infinite")
    first, last = int(op.options.narrow_range), 2**bits - 1
    scale = (high - low) / (last - first)
    # The range moves a little, so that zero falls on a step.
    zero_point = round_half_away(np.clip(first - low / scale, first, last))
    low, high = (first - zero_point) * scale, (last - zero_point) * scale

    def run(x: Array) -> Array:
        return round_half_away((np.fmin(np.fmax(x, low), high) - low) * (1 / scale)) * scale + low

    return op.result(run, x.shape)

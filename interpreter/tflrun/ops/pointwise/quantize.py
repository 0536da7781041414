"""QUANTIZE and DEQUANTIZE."""

from __future__ import annotations

import numpy as np

from tflrun.forms.pointwise import Dequantize, Quantize
from tflrun.numerics import affine
from tflrun.numerics.fixed_point import rescale
from tflrun.ops.pointwise._quantized import channel_parameters, tabulated
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.types import BYTES, FLOAT8, FLOATS, PACKED, QUANTIZED

_STORED = (*QUANTIZED, *PACKED, "UINT16", "INT32")


@operator("QUANTIZE", types=(*FLOATS, *_STORED), widens=True)
def quantize(op: Op, x: Operand) -> Kernel:
    output = op.output
    output.require_type(*_STORED)
    if x.dtype.kind != "f":
        return _requantize(op, x)
    scale, zero_point = channel_parameters(output, x.shape)
    is_common = x.type == "FLOAT32" and output.type in QUANTIZED and np.ndim(scale) == 0
    form = Quantize(float(scale), zero_point) if is_common else None
    return op.result(lambda x: affine.quantize(x, scale, zero_point, output.type), x.shape, form=form)


def _requantize(op: Op, x: Operand) -> Kernel:
    ratio, type = float(x.scale) / float(op.output.scale), op.output.type
    x_zero, zero_point = x.zero_point, op.output.zero_point

    def convert(steps: Array) -> Array:
        return rescale(steps, ratio) + zero_point

    if x.type in BYTES:
        return tabulated(op, x, convert)
    return op.result(
        lambda x: affine.to_integers(convert(np.subtract(x, x_zero, dtype=np.int64)), type), x.shape
    )


@operator("DEQUANTIZE", types=(*_STORED, "INT64", *FLOATS, *FLOAT8))
def dequantize(op: Op, x: Operand) -> Kernel:
    op.output.require_type(*FLOATS)
    dtype = op.output.dtype
    if x.type in FLOATS or (x.type in FLOAT8 and not (x.tensor.quantization and x.tensor.quantization.scale)):
        return op.result(lambda x: x.astype(dtype), x.shape)
    scale, zero_point = channel_parameters(x, x.shape)
    is_common = x.type in QUANTIZED and op.output.type == "FLOAT32" and np.ndim(scale) == 0
    form = Dequantize(float(scale), zero_point) if is_common else None
    return op.result(
        lambda x: affine.dequantize(x, scale, zero_point).astype(dtype, copy=False), x.shape, form=form
    )

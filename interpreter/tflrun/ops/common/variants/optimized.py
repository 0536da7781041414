"""Where LiteRT's optimised kernels for x86-64 differ from its reference kernels.

Several round one way in their vector loop, and another way in the elements that are left over.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tflrun.numerics import affine, transcendental
from tflrun.numerics.affine import to_integers
from tflrun.numerics.fixed_point import power_of_two, round_half_away, saturate
from tflrun.numerics.float_functions import correctly_rounded
from tflrun.numerics.requantize import Requantization
from tflrun.ops.activations.softmax import distances_below_maximum
from tflrun.ops.common.axes import Reduction, summation
from tflrun.ops.common.quantized_kernels import requantization, scale_ratio, tabulated, wide_cost
from tflrun.prepare import Array, Kernel, Op, Operand
from tflrun.prepare.types import BYTES, QUANTIZED


def _in_vectors(
    x: Array, width: int, vector: Callable[[Array], Array], rest: Callable[[Array], Array]
) -> Array:
    split = x.shape[-1] // width * width
    return np.concatenate([vector(x[..., :split]), rest(x[..., split:])], -1)


def _requantize_in_vectors(x: Array, by: Requantization) -> Array:
    return _in_vectors(x, 16, by._replace(rounding="twice_up").__call__, by.__call__)


def quantize(op: Op, x: Operand) -> Kernel | None:
    output = op.output
    if output.type not in QUANTIZED or (output.quantization and output.quantization.scale.size > 1):
        return None
    scale, zero_point = np.float64(output.scale), output.zero_point
    inverse = np.float32(1 / scale)

    def run(x: Array) -> Array:
        steps = _in_vectors(
            x.ravel(), 8, lambda x: np.rint(x * inverse), lambda x: round_half_away(x / scale)
        )
        return to_integers(steps + zero_point, output.type).reshape(x.shape)

    return op.result(run, x.shape, **wide_cost(x.size))


def dequantize(op: Op, x: Operand) -> Kernel | None:
    if x.quantization and x.quantization.scale.size > 1:
        return None
    scale, zero_point, dtype = x.scale, x.zero_point, op.output.dtype
    offset = -zero_point * scale

    def run(x: Array) -> Array:
        real = _in_vectors(
            x.ravel(), 8, lambda x: x * scale + offset, lambda x: affine.dequantize(x, scale, zero_point)
        )
        return real.reshape(x.shape).astype(dtype, copy=False)

    return op.result(run, x.shape, **wide_cost(x.size))


def requantize(op: Op, x: Operand) -> Kernel | None:
    if op.output.type not in BYTES:
        return None
    by, zero_point = requantization(op.output, scale_ratio(x, op.output)), x.zero_point

    def run(x: Array) -> Array:
        return _requantize_in_vectors(np.subtract(x.ravel(), zero_point, dtype=np.int64), by).reshape(x.shape)

    return op.result(run, x.shape, **wide_cost(x.size))


def mean(op: Op, x: Operand, over: Reduction) -> Kernel | None:
    """Only the mean over an image's pixels has a kernel of its own. It rounds the zero point apart."""
    if not (x.rank == 4 and over.axes == (1, 2) and op.options.keep_dims):
        return None
    output, total = op.output, summation(x, over)
    by = requantization(output, x.scale / (over.terms * output.scale))
    zero = np.clip(x.zero_point * x.scale / output.scale, -(2**30), 2**30)
    by = by._replace(zero_point=by.zero_point - int(zero + np.copysign(np.float32(0.5), zero)))
    return op.result(
        lambda x, _: _requantize_in_vectors(total(x), by), over.shape, **wide_cost(x.size // over.terms)
    )


def float_sum(op: Op, x: Operand, over: Reduction) -> Kernel:
    total, ratio = summation(x, over), x.scale / op.output.scale
    bias, zero_point, type = -x.zero_point * ratio * np.float32(over.terms), op.output.zero_point, x.type

    def run(x: Array, _: Array) -> Array:
        return to_integers(round_half_away(total(x).astype(np.float32) * ratio + bias) + zero_point, type)

    return op.result(run, over.shape, **wide_cost(x.size // over.terms))


def _exponentials(op: Op, scale: np.float32) -> Callable[[Array], tuple[Array, Array]]:
    """The float32 terms of a softmax, and their sums, which add them strictly in order."""
    table = op.precompute(lambda: correctly_rounded(np.exp)(-scale * np.arange(256, dtype=np.float32)))

    def terms_and_sums(x: Array) -> tuple[Array, Array]:
        terms = table().take(distances_below_maximum(x))
        return terms, terms.cumsum(-1)[..., -1:]

    return terms_and_sums


def softmax(op: Op, x: Operand) -> Kernel:
    scale, zero_point, type = op.output.scale, op.output.zero_point, op.output.type
    exponentials = _exponentials(op, x.scale * np.float32(op.options.beta))

    def run(x: Array) -> Array:
        terms, sums = exponentials(x)
        steps = terms * (1 / (sums * scale))
        return to_integers(
            np.trunc(steps + 0.5) if type == "UINT8" else round_half_away(steps) + zero_point, type
        )

    return op.result(run, x.shape, **wide_cost(x.size))


def log_softmax(op: Op, x: Operand) -> Kernel:
    scale, output_scale, zero_point, type = x.scale, op.output.scale, op.output.zero_point, x.type
    exponentials = _exponentials(op, scale)

    def run(x: Array) -> Array:
        largest = x.max(-1, keepdims=True, initial=np.iinfo(x.dtype).min)
        offset = (scale * largest + correctly_rounded(np.log)(exponentials(x)[1])) / output_scale
        return to_integers(np.rint(scale / output_scale * x - offset) + zero_point, type)

    return op.result(run, x.shape, **wide_cost(x.size))


def sigmoid_int16(op: Op, x: Operand) -> Kernel | None:
    """LOGISTIC and TANH by gemmlowp's functions, where the input is Q3.12 or, for TANH, Q4.11."""
    exponent = power_of_two(x.scale)
    if exponent == -12:
        function = transcendental.logistic if op.name == "LOGISTIC" else transcendental.tanh
        return tabulated(op, x, lambda steps: function(steps, 3, bits=16))
    if exponent == -11 and op.name == "TANH":
        return tabulated(op, x, lambda steps: transcendental.tanh(saturate(2 * steps, 16), 3, bits=16))
    return None

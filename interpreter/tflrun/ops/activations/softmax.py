"""SOFTMAX and LOG_SOFTMAX, over the last axis."""

from collections.abc import Callable
from functools import cache

import numpy as np

from tflparse.dtypes import integer_range
from tflrun.forms.pointwise import Formula, LogSoftmax, QuantizedSoftmax, Softmax
from tflrun.numerics import interpolation, transcendental
from tflrun.numerics.affine import to_integers
from tflrun.numerics.fixed_point import (
    INT32_MAX,
    INT32_MIN,
    bit_length,
    high_multiply,
    multiply,
    quantize_multiplier,
    rounding_shift,
    saturate,
)
from tflrun.numerics.float_functions import correctly_rounded
from tflrun.ops.common.quantized_kernels import require_quantization, through_floats, wide_cost
from tflrun.ops.common.views import require_axes
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.target import multiplication, overridable
from tflrun.prepare.types import BYTES, FLOATS, QUANTIZED

# The integer bits of gemmlowp's scaled differences, and of its sum of exponentials.
_DIFFERENCE_BITS, _SUM_BITS = 5, 12


@operator("SOFTMAX", types=(*FLOATS, *QUANTIZED), widens=True)
def softmax(op: Op, x: Operand) -> Kernel:
    output, beta = op.output, op.options.beta
    require_axes(x)
    if x.type not in BYTES or output.type != "INT16":
        same_type(x, output)
    if x.dtype.kind == "f":
        form = Softmax(beta) if x.type == "FLOAT32" else None
        return op.result(lambda x: _float_softmax(x, beta), x.shape, form=form)
    require(0 <= beta < np.inf, f"beta is {beta}; with quantised input it must be finite and not negative")
    if x.type == "INT16":
        require_quantization(output, 1 / 32768, 0, tolerance=1e-3)
        return interpolated_softmax(op, x, np.float64)
    if output.type == "INT8":
        require_quantization(output, 1 / 256, -128, tolerance=1e-3)
    return byte_softmax(op, x, beta)


def _below_maximum(x: Array) -> Array:
    return x - x.max(-1, keepdims=True, initial=-np.inf)


def _float_softmax(x: Array, beta: float) -> Array:
    result = _below_maximum(x)
    if beta != 1:
        result *= beta
    np.exp(result, out=result)
    result /= result.sum(-1, keepdims=True)
    return result


def by_terms(
    op: Op,
    x: Operand,
    terms: Callable[[], Array],
    result: Callable[[Array, Array, Array, Array], Array],
    addend: Callable[[Array], Array] = lambda term: term,
) -> Kernel:
    """The kernel that a QuantizedSoftmax describes."""

    def run(x: Array) -> Array:
        greatest = x.max(-1, keepdims=True, initial=np.iinfo(x.dtype).min)
        distances = (greatest - x).view(f"u{x.itemsize}")  # the subtraction wraps, so unsigned is right
        found = terms().take(distances)
        if found.dtype.kind == "f":
            return result(found, addend(found).cumsum(-1)[..., -1:], distances, greatest)
        return result(found, addend(found).sum(-1, np.int64, keepdims=True), distances, greatest)

    form = QuantizedSoftmax(terms, Formula(result), Formula(addend))
    return op.result(run, x.shape, form=form, **wide_cost(x.size))


class _Exponentials:
    """gemmlowp's `exp(-distance * scale)` for the 256 distances."""

    def __init__(self, scale: float) -> None:
        unit = 2 ** (31 - _DIFFERENCE_BITS)
        self.multiplier, self.shift = map(int, quantize_multiplier(min(max(scale * unit, 1.0), INT32_MAX)))
        self.radius = (2**_DIFFERENCE_BITS - 1) * unit >> self.shift  # greater distances do not fit
        distances = np.arange(256)
        self.exponents = multiply(-np.minimum(distances, self.radius), self.multiplier, self.shift)
        powers = transcendental.exp_on_negative_values(self.exponents, _DIFFERENCE_BITS)
        self.values = np.where(distances <= self.radius, powers, 0).astype(np.int32)


def _halved(x: Array, times: Array | int) -> Array:
    """`rounding_shift` of what is not negative, at least once."""
    once_short = x >> (times - 1)
    return once_short - (once_short >> 1)


def _addend(exponential: Array) -> Array:
    return _halved(exponential, _SUM_BITS)


@overridable
def byte_softmax(op: Op, x: Operand, beta: float) -> Kernel:
    scale, type = beta * float(x.scale), op.output.type
    exponentials = op.precompute(lambda: _Exponentials(scale))
    return by_terms(op, x, lambda: exponentials().values, _share(type), _addend)


@cache
def _share(type: str) -> Callable[..., Array]:
    """One function for all such operators, so that the compiler follows it once."""
    lowest, highest = integer_range(type)
    bits = (highest - lowest).bit_length()

    def share(term: Array, total: Array, *_: Array) -> Array:
        inverse, shift = transcendental.reciprocal(np.minimum(total, INT32_MAX), _SUM_BITS)
        steps = _halved(high_multiply(term, inverse), np.clip(shift + 31 - bits, 1, 32))
        return to_integers(steps + lowest, type)

    return share


@overridable
def interpolated_softmax(op: Op, x: Operand, precision: type[np.floating]) -> Kernel:
    """The int16 softmax, by tables of the exponential and the reciprocal that are made in `precision`."""
    scale, rescale = float(x.scale) * op.options.beta, multiplication(op).rescale

    def tabulate() -> tuple[Array, Array]:
        one, two, ten = (precision(width) / 65535 for width in (1, 2, 10))
        exp = interpolation.sample(correctly_rounded(np.exp), ten, 32767, two)  # on [-10, 0]
        exponents = saturate(rescale(-np.arange(65536), scale / (10 / 65535)) + 32767, 16)
        inverses = interpolation.sample(lambda x: 1 / (1 + x), one, -32768, two)  # on [0, 1]
        return interpolation.interpolate(exp, exponents).astype(np.int16), inverses

    tables = op.precompute(tabulate)

    def share(term: Array, total: Array, *_: Array) -> Array:
        total = np.clip(total, 1, INT32_MAX)
        length = bit_length(total)
        fraction = (((total << (31 - length)) + (1 << 13)) >> 14) - (3 << 15)
        inverse = interpolation.interpolate(tables()[1], saturate(fraction, 16))
        return to_integers(rounding_shift(term * inverse, length - 1), "INT16")

    return by_terms(op, x, lambda: tables()[0], share)


@operator("LOG_SOFTMAX", types=(*FLOATS, *QUANTIZED), widens=True)
def log_softmax(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    require_axes(x)
    if x.type == "FLOAT32":
        return op.result(_float_log_softmax, x.shape, form=LogSoftmax())
    if x.type not in BYTES:
        return through_floats(op, _float_log_softmax, x.shape, x)
    require_quantization(op.output, 1 / 16, integer_range(x.type)[1])
    return byte_log_softmax(op, x)


@overridable
def byte_log_softmax(op: Op, x: Operand) -> Kernel:
    scale, type, (lowest, highest) = float(x.scale), x.type, integer_range(x.type)
    exponentials, rescale = op.precompute(lambda: _Exponentials(scale)), multiplication(op).rescale

    def logarithm(_: Array, total: Array, distances: Array, __: Array) -> Array:
        table = exponentials()
        log_total = transcendental.log_from_one(np.clip(total, 1, INT32_MAX), _SUM_BITS, _DIFFERENCE_BITS)
        # From this distance on the difference of the logarithms would overflow.
        too_far = -rescale(log_total + INT32_MIN, 2 ** (31 - table.shift) / table.multiplier)
        exponents = interpolation.look_up(table.exponents, distances)
        steps = rounding_shift(exponents - log_total, 31 - _DIFFERENCE_BITS - 4)
        is_near = distances < np.minimum(too_far, table.radius + 1)
        return to_integers(np.where(is_near, steps + highest, lowest), type)

    return by_terms(op, x, lambda: exponentials().values, logarithm, _addend)


def _float_log_softmax(x: Array) -> Array:
    result = _below_maximum(x)
    result -= np.log(np.exp(result).sum(-1, keepdims=True))
    return result

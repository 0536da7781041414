"""Mathematical functions of one operand."""

import numpy as np

from tflparse import ExecutionError
from tflparse.dtypes import integer_range
from tflrun.numerics.fixed_point import quantize_multiplier
from tflrun.numerics.float_functions import correctly_rounded
from tflrun.numerics.transcendental import inverse_sqrt_multiplier
from tflrun.ops.common.elementwise import guarded, mapped
from tflrun.ops.common.quantization import is_quantized
from tflrun.ops.common.quantized_kernels import Function, sampled, scale_ratio, tabulated
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import same_type
from tflrun.prepare.target import multiplication, overridable
from tflrun.prepare.types import BYTES, COMPLEX, FLOATS, NUMBERS, QUANTIZED

_COMPLEX_PARTS: dict[str, Function] = {"REAL": np.real, "IMAG": np.imag, "COMPLEX_ABS": np.abs}
_REAL_FUNCTIONS: dict[str, Function] = {"EXP": np.exp, "LOG": np.log, "SIN": np.sin, "COS": np.cos}
_EXACT_FUNCTIONS: dict[str, Function] = {
    "SQUARE": np.square,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "ROUND": np.rint,  # halves to even, unlike every other rounding in LiteRT
    "SIGN": np.sign,
}


@operator(*_REAL_FUNCTIONS, types=(*FLOATS, *QUANTIZED), widens=True)
def real_function(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    if x.dtype.kind == "f":
        return mapped(op, _REAL_FUNCTIONS[op.name], x.shape)
    function = correctly_rounded(_REAL_FUNCTIONS[op.name])
    if op.name != "LOG":
        return sampled(op, x, function)
    lowest = (integer_range(x.type)[0] - op.output.zero_point) * op.output.scale
    return sampled(op, x, lambda x: np.where(x > 0, function(x), lowest))


@operator(*_EXACT_FUNCTIONS, types=NUMBERS, widens=True)
def exact_function(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    function = _EXACT_FUNCTIONS[op.name]
    if is_quantized(x):
        scale, output_scale, zero_point = float(x.scale), float(op.output.scale), op.output.zero_point
        return tabulated(op, x, lambda steps: np.rint(function(steps * scale) / output_scale) + zero_point)
    is_whole_already = x.dtype.kind != "f" and op.name in ("FLOOR", "CEIL", "ROUND")
    return mapped(op, np.asarray if is_whole_already else function, x.shape)


@operator("NEG", types=(*NUMBERS, *COMPLEX), widens=True)
def neg(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    return mapped(op, np.negative, x.shape)


@operator("ABS", types=NUMBERS, widens=True)
def absolute(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    if not is_quantized(x):
        return mapped(op, np.abs, x.shape)
    ratio, zero_point, rescale = scale_ratio(x, op.output), op.output.zero_point, multiplication(op).rescale
    return tabulated(op, x, lambda steps: rescale(abs(steps), ratio) + zero_point, is_short=True)


@operator("SQRT", "RSQRT", types=(*FLOATS, *QUANTIZED), widens=True)
def root(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    if x.dtype.kind == "f":
        return mapped(op, np.sqrt if op.name == "SQRT" else lambda x: 1 / np.sqrt(x), x.shape)
    kernel = _truncated_sqrt if op.name == "SQRT" else fixed_point_rsqrt if x.type in BYTES else sampled_rsqrt
    return _refusing_negatives(kernel(op, x), x)


def _truncated_sqrt(op: Op, x: Operand) -> Kernel:
    scale, step, zero_point = x.scale, op.output.scale, op.output.zero_point
    return tabulated(op, x, lambda q: np.trunc(np.sqrt(q.astype(np.float32) * scale) / step) + zero_point)


@overridable
def sampled_rsqrt(op: Op, x: Operand) -> Kernel:
    highest = integer_range(x.type)[1] * op.output.scale
    return sampled(op, x, lambda x: np.where(x > 0, 1 / np.sqrt(x), highest))


def fixed_point_rsqrt(op: Op, x: Operand) -> Kernel:
    highest, zero_point = integer_range(x.type)[1], op.output.zero_point
    multiplier, shift = quantize_multiplier(1 / (np.sqrt(np.float64(x.scale)) * op.output.scale))
    multiply = multiplication(op).multiply

    def inverse_root(steps: Array) -> Array:
        root, root_shift = inverse_sqrt_multiplier(steps)
        scaled = multiply(multiply(1, root, root_shift + 20), multiplier, shift - 20)
        return np.where(steps > 0, scaled + zero_point, highest)

    return tabulated(op, x, inverse_root)


def _refusing_negatives(root: Kernel, x: Operand) -> Kernel:
    """Integers have no NaN."""
    zero_point = x.zero_point
    if zero_point <= (lowest := integer_range(x.type)[0]):
        return root

    def run(x: Array) -> Array:
        if (x < zero_point).any():
            raise ExecutionError(
                f"the stored value {x.min()} stands for a negative number, which has no root"
            )
        return root.run(x)

    return root._replace(run=run, form=guarded(root.form, x, 0, lowest, zero_point - 1))


@operator(*_COMPLEX_PARTS, types=COMPLEX)
def complex_part(op: Op, x: Operand) -> Kernel:
    op.output.require_type("FLOAT32" if x.type == "COMPLEX64" else "FLOAT64")
    return op.result(_COMPLEX_PARTS[op.name], x.shape)

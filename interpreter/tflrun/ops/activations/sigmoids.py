"""The smooth activations."""

import numpy as np

from tflrun.forms.pointwise import FloatMap
from tflrun.numerics import float_functions, transcendental
from tflrun.numerics.fixed_point import power_of_two
from tflrun.numerics.float_functions import correctly_rounded, from_c_library
from tflrun.ops.common.elementwise import in_blocks, mapped
from tflrun.ops.common.quantized_kernels import float_multiply_add, require_quantization, sampled, tabulated
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import same_type
from tflrun.prepare.target import overridable
from tflrun.prepare.types import BYTES, FLOATS, QUANTIZED


@operator("LOGISTIC", "TANH", types=(*FLOATS, *QUANTIZED), widens=True)
def sigmoid(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    if x.dtype.kind != "f":
        return quantized_sigmoid(op, x)
    return mapped(op, np.tanh if op.name == "TANH" else in_blocks(float_functions.logistic, x.shape), x.shape)


def check_output(op: Op, x: Operand) -> None:
    """The ranges that all kernels but XNNPACK's fix."""
    if x.type == "INT16":
        require_quantization(op.output, 1 / 32768, 0, tolerance=7e-4 if op.name == "TANH" else 0)
    elif op.name == "LOGISTIC":
        require_quantization(op.output, 1 / 256, op.output.zero_point)


@overridable
def quantized_sigmoid(op: Op, x: Operand) -> Kernel:
    check_output(op, x)
    is_tanh = op.name == "TANH"
    if x.type in BYTES:
        return sampled(op, x, correctly_rounded(np.tanh) if is_tanh else _logistic_in_float32)
    function = transcendental.tanh_int16 if is_tanh else transcendental.logistic_int16
    multiplier, shift = _table_multiplier(x.scale, (-12, -11) if is_tanh else (-12,))
    return tabulated(op, x, lambda steps: function(steps, multiplier, shift))


def _logistic_in_float32(x: Array) -> Array:
    return float_functions.logistic(x, correctly_rounded(np.exp))


def _table_multiplier(scale: np.float32, plain_exponents: tuple[int, ...]) -> tuple[int, int]:
    """The 15-bit multiplier and the shift from an int16 input to the steps of the sigmoid table."""
    exponent = power_of_two(scale)
    if exponent is not None and exponent in plain_exponents:
        return 0, exponent + 12
    multiplier, shift = min(float(scale) * 4096 * 3, 2.0**31), 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = multiplier * 2, shift + 1
    return max(int(multiplier), 1), shift


@operator("ELU", types=(*FLOATS, *QUANTIZED), widens=True)
def elu(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    if x.dtype.kind == "f":
        return mapped(op, in_blocks(float_functions.elu, x.shape), x.shape)
    return quantized_elu(op, x)


@overridable
def quantized_elu(op: Op, x: Operand) -> Kernel:
    return sampled(op, x, correctly_rounded(float_functions.elu))


@operator("GELU", types=(*FLOATS, *QUANTIZED), widens=True)
def gelu(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    if x.dtype.kind == "f":
        if op.options.approximate:
            return mapped(op, in_blocks(float_functions.gelu_tanh, x.shape), x.shape, FloatMap("GELU_TANH"))
        return mapped(op, in_blocks(float_functions.gelu, x.shape), x.shape)
    # Many C libraries do not round these two correctly, and their last bit can move an int16 sample.
    if op.options.approximate:
        add_product = float_multiply_add(op, x)
        return sampled(op, x, lambda x: float_functions.gelu_tanh(x, from_c_library("tanhf"), add_product))
    return sampled(op, x, lambda x: float_functions.gelu_by_definition(x, from_c_library("erfcf")))

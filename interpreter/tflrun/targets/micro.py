"""TFLite Micro, with its portable kernels."""

import numpy as np

from tflparse import UnsupportedError
from tflrun.forms.linear import IntegerMath
from tflrun.numerics import float_functions, transcendental
from tflrun.numerics.activation import quantized_bounds
from tflrun.numerics.fixed_point import quantize_multiplier, rounding_shift
from tflrun.numerics.float_functions import correctly_rounded
from tflrun.numerics.requantize import Rounding, round_narrow
from tflrun.ops.activations import rectifiers, sigmoids, softmax
from tflrun.ops.common import layer_formats
from tflrun.ops.common.quantization import checks_scales
from tflrun.ops.common.quantized_kernels import initial_total, sampled, tabulated
from tflrun.ops.elementwise import arithmetic, unary
from tflrun.ops.recurrent import lstm, svdf
from tflrun.ops.shape import joins
from tflrun.prepare import Array, Kernel, Op, Operand, Shape
from tflrun.prepare.target import Target, multiplication
from tflrun.prepare.types import QUANTIZED

# SPACE_TO_BATCH_ND is not matched: it pads with uninitialised memory.
TARGET = Target(
    matched={
        ("INT8", "INT16"): """
            ABS AVERAGE_POOL_2D BATCH_MATMUL BROADCAST_TO CAST CONCATENATION CONV_2D DEPTHWISE_CONV_2D
            DYNAMIC_UPDATE_SLICE EXPAND_DIMS FULLY_CONNECTED LEAKY_RELU LOGISTIC MAXIMUM MAX_POOL_2D MEAN
            MINIMUM MUL PACK PAD PADV2 PRELU RELU RELU6 RESHAPE RESIZE_NEAREST_NEIGHBOR REVERSE_V2 RSQRT
            SELECT_V2 SLICE SOFTMAX SPLIT SPLIT_V SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM TANH
            TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK
        """,
        ("INT8",): """
            ADD_N ARG_MAX ARG_MIN BATCH_TO_SPACE_ND CUMSUM CUSTOM:CIRCULAR_BUFFER DEPTH_TO_SPACE DIV ELU EQUAL
            FILL GATHER GATHER_ND GREATER GREATER_EQUAL HARD_SWISH L2_NORMALIZATION LESS LESS_EQUAL
            LOG_SOFTMAX MIRROR_PAD NOT_EQUAL REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR SPACE_TO_DEPTH SVDF
        """,
        ("INT8", "INT16", "INT32"): "ADD",
        QUANTIZED: "DEQUANTIZE",
        (*QUANTIZED, "INT32", "FLOAT32"): "QUANTIZE",
    },
)


@TARGET.overrides(layer_formats.integer_math, "INT8", "INT16")
def convolution_math(
    op: Op, x: Operand, weights: Operand, bias: Operand | None, axis: int, activation: str
) -> IntegerMath | None:
    """Convolutions ignore the zero points of their weights, and of int16 tensors."""
    if op.name not in ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"):
        return None
    math = layer_formats.integer_math.reference(op, x, weights, bias, axis, activation)
    if x.type == "INT16":
        math = math.replace(input_zero_point=0, requantization=math.requantization._replace(zero_point=0))
    return math.replace(weight_zero_point=np.zeros(1, np.int64))


@TARGET.overrides(layer_formats.layer_rounding, "INT8", "INT16", only="FULLY_CONNECTED")
def dense_rounding(op: Op, x: Operand, weights: Operand, bias: Operand | None) -> Rounding:
    is_wide = layer_formats.has_64_bit_sums(op, x, bias, by_default=True)
    return round_narrow if is_wide else multiplication(op).rounding


@TARGET.overrides(layer_formats.layer_rounding, "INT16", only="TRANSPOSE_CONV")
def transposed_rounding(op: Op, x: Operand, weights: Operand, bias: Operand | None) -> Rounding:
    if bias and bias.type == "INT32":
        raise UnsupportedError(
            "TFLite Micro misreads the int32 bias of an int16 input; choose another target"
        )
    return round_narrow


@TARGET.overrides(arithmetic.quantized_sum, "INT16")
def add(op: Op, a: Operand, b: Operand, shape: Shape) -> Kernel:
    """int16 ADD and SUB have no short cut for scales that are powers of two."""
    return arithmetic.rescaled_sum(op, a, b, shape)


@TARGET.overrides(arithmetic.plain_sum, "INT32", only="ADD")
def add_int32(op: Op, a: Operand, b: Operand, shape: Shape) -> Kernel:
    """It ignores the fused activation."""
    return op.result(np.add, shape)


@TARGET.overrides(unary.sampled_rsqrt, "INT16")
def rsqrt(op: Op, x: Operand) -> Kernel:
    """int16 goes the way of int8, without a table of samples."""
    return unary.fixed_point_rsqrt(op, x)


@TARGET.overrides(sigmoids.quantized_elu, "INT8")
def elu(op: Op, x: Operand) -> Kernel:
    return sampled(op, x, lambda x: float_functions.elu(x, lambda x: correctly_rounded(np.exp)(x) - 1))


@TARGET.overrides(rectifiers.fixed_point_hard_swish, "INT8")
def hard_swish(op: Op, x: Operand, precision: type[np.floating]) -> Kernel:
    return rectifiers.fixed_point_hard_swish.reference(op, x, np.float64)


@TARGET.overrides(rectifiers.quantized_relu, "INT8", "INT16", only="RELU6")
def relu6(op: Op, x: Operand, ratio: float) -> Kernel:
    """It clamps in the input's scale, and ignores the output's."""
    zero_point = x.zero_point
    bounds = quantized_bounds("RELU6", x.type, x.scale, zero_point)
    return tabulated(op, x, lambda steps: np.clip(steps + zero_point, *bounds))


@TARGET.overrides(sigmoids.quantized_sigmoid, "INT8")
def sigmoid(op: Op, x: Operand) -> Kernel:
    """int8 LOGISTIC and TANH by gemmlowp's functions on Q4.27, whatever the output's scale says."""
    multiplier, shift = map(int, quantize_multiplier(float(x.scale) * 2**27))
    radius, multiply = 15 * 2.0 ** (27 - shift) // 1, multiplication(op).multiply

    def function(steps: Array) -> Array:
        real = multiply(steps, multiplier, shift)
        if op.name == "LOGISTIC":
            inside = rounding_shift(transcendental.logistic(real, 4), 23) - 128
        else:
            inside = rounding_shift(transcendental.tanh(real, 4), 24)
        return np.where(steps <= -radius, -128, np.where(steps >= radius, 127, inside))

    return tabulated(op, x, function)


@TARGET.overrides(softmax.interpolated_softmax, "INT16")
def softmax_int16(op: Op, x: Operand, precision: type[np.floating]) -> Kernel:
    return softmax.interpolated_softmax.reference(op, x, np.float32)


@TARGET.overrides(initial_total, "INT8")
def zero_point_again(op: Op, x: Operand) -> int:
    """ADD_N and CUMSUM take the zero point off once more than they have terms."""
    return -x.zero_point


@TARGET.overrides(joins.rescales_parts, "INT8", "INT16", only="PACK")
def pack_rescales(op: Op, x: Operand) -> bool:
    return False


@TARGET.overrides(checks_scales, "INT8", "INT16")
def checks_few_scales(op: Op, x: Operand) -> bool:
    return op.name in ("REDUCE_MAX", "REDUCE_MIN") or (op.name in ("PAD", "PADV2") and x.type == "INT8")


@TARGET.overrides(lstm.integer_cell, "INT8", only="UNIDIRECTIONAL_SEQUENCE_LSTM")
def own_lstm_cell(op: Op, x: Operand, operands: lstm.LstmOperands) -> type[lstm.MicroCell]:
    return lstm.MicroCell


@TARGET.overrides(svdf.state_zero_point, "INT8")
def state_zero_point(op: Op, x: Operand, state: Operand) -> int:
    return state.zero_point

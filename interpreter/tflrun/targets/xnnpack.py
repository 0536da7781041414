"""LiteRT's default: XNNPACK's 8-bit arithmetic, and the optimised kernels for what the delegate declines.

The delegate decides before anything is prepared, so it goes by what the file declares. It also declines
extreme ratios of scales.
"""

import math

import numpy as np

from tflparse.dtypes import PACKED_BITS, integer_range
from tflrun.forms.movement import Taps
from tflrun.forms.pointwise import Formula
from tflrun.numerics import float_functions
from tflrun.numerics.activation import BOUNDS
from tflrun.numerics.affine import to_integers
from tflrun.numerics.float_functions import correctly_rounded
from tflrun.numerics.requantize import Requantization, Rounding, round_in_float32, round_twice_up
from tflrun.ops import quantization, resize
from tflrun.ops.activations import rectifiers, sigmoids
from tflrun.ops.common import layer_formats
from tflrun.ops.common.layer import DynamicRange, WeightedLayer, dynamic_range
from tflrun.ops.common.quantization import block_size, checks_scales, is_blockwise
from tflrun.ops.common.quantized_kernels import Function, paired, tabulated
from tflrun.ops.elementwise import arithmetic
from tflrun.ops.reductions.reduce import Reduction, from_sums, quantized_reduction
from tflrun.prepare import Array, Kernel, Op, Operand, Shape
from tflrun.prepare.checks import require
from tflrun.prepare.target import Target
from tflrun.prepare.types import BYTES
from tflrun.targets import optimized

TARGET = Target(
    base=optimized.TARGET,
    matched={
        ("HYBRID",): "BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV",
        ("INT4", "INT2"): "DEQUANTIZE",
    },
)

_HIGHEST_RANK = 6
_BLOCK = 32  # divides the size of the blocks that it takes
_RESIZE_BITS = 11  # of a position's fraction
_CURVES: dict[str, Function] = {
    "LOGISTIC": float_functions.logistic,
    "TANH": np.tanh,
    "ELU": float_functions.elu,
}


def _is_delegated(op: Op, *inputs: Operand) -> bool:
    """What LiteRT asks of every operator. Even a lone scale is declined if its axis is not 0."""
    parameters = [x.quantization for x in (*inputs, op.output) if x.quantization]
    return (
        all(x.rank <= _HIGHEST_RANK for x in inputs)
        and all(x.quantization or x.type not in BYTES for x in (*inputs, op.output))
        and all(each.scale.size == 1 and each.axis == 0 for each in parameters)
        and getattr(op.options, "fused_activation_function", "NONE") in BOUNDS
    )


def _are_declared_images(*operands: Operand) -> bool:
    return all(len(x.tensor.shape) == 4 and min(x.tensor.shape) > 0 for x in operands)


def _are_stored(op: Op, *operands: Operand | None) -> bool:
    """Constants that only folding makes are not constant to XNNPACK."""
    return all(x is None or op.tensor(x.index).is_constant for x in operands)


def _takes_layer(op: Op, x: Operand, weights: Operand, bias: Operand | None) -> bool:
    """Whether LiteRT hands the layer to XNNPACK."""
    stored = weights.quantization
    assert stored is not None
    if x.type != op.output.type or (stored.axis if weights.type == "UINT8" else stored.zero_point.any()):
        return False
    if not _is_delegated(op, x):
        return False
    if op.name == "BATCH_MATMUL":
        return x.type == weights.type and min(len(x.tensor.shape), len(weights.tensor.shape)) >= 2
    if not _are_stored(op, *(op.tensor(index) for index in op.operator.inputs if index not in (-1, x.index))):
        return False
    if op.name != "FULLY_CONNECTED" and not _are_declared_images(x, op.output):
        return False
    if op.name == "FULLY_CONNECTED" and x.type == "INT8" and weights.type in ("INT4", "INT2"):
        return weights.shape[1] * PACKED_BITS[weights.type] % 8 == 0
    if x.type != weights.type:
        return False
    if op.name == "TRANSPOSE_CONV":
        has_gaps = weights.shape[1] < op.options.stride_h or weights.shape[2] < op.options.stride_w
        return not (has_gaps and op.options.padding == "SAME")
    return bias is not None or op.name == "FULLY_CONNECTED"


def _bounds(activation: str, output: Operand) -> tuple[int, int]:
    """It adds the zero point before it rounds, and rounds halves to even."""
    steps = np.array(BOUNDS[activation], np.float32) / output.scale + output.zero_point
    low, high = np.rint(steps.clip(*integer_range(output.type)))
    return int(low), int(high)


@TARGET.overrides(layer_formats.layer_requantization, *BYTES)
def layer_requantization(
    op: Op, x: Operand, weights: Operand, bias: Operand | None, weight_scale: Array, activation: str
) -> Requantization | None:
    if (op.name, x.type) == ("BATCH_MATMUL", "UINT8") or not _takes_layer(op, x, weights, bias):
        return None
    output = op.output
    scale = x.scale * weight_scale / output.scale
    require(scale.max() < np.inf, f"the scales of {x}, {weights} and {output} overflow")
    return Requantization.of(
        round_in_float32, scale, output.zero_point, *_bounds(activation, output), output.dtype
    )


@TARGET.overrides(dynamic_range, "FLOAT32")
def quantized_rows(op: Op, x: Operand, layer: WeightedLayer) -> DynamicRange | None:
    """Always asymmetric, whatever the options say. A plain 1x1 convolution counts as a matrix of pixels."""
    if not _takes_dynamic_range(op, x, layer.weights, layer.bias):
        return None
    scale_shape = layer.dynamic_range.scale_shape
    if op.name == "CONV_2D" and layer.weights.shape[1:] == (1, 1, x.shape[3]):
        scale_shape = (*x.shape[:3], 1) if op.options.stride_h == op.options.stride_w == 1 else None
    return DynamicRange(True, scale_shape, to_even=True, rounds_block_scales=True)


def _takes_dynamic_range(op: Op, x: Operand, weights: Operand, bias: Operand | None) -> bool:
    if op.name == "DEPTHWISE_CONV_2D" or not (_is_delegated(op, x) and _are_stored(op, weights, bias)):
        return False
    if op.name == "BATCH_MATMUL":
        return weights.type == "INT8" and len(x.tensor.shape) >= 2
    if op.name != "FULLY_CONNECTED":
        return weights.type == "INT8" and _are_declared_images(x, op.output)
    if is_blockwise(weights):
        return weights.type == "INT4" and block_size(weights, weights.shape[1]) % _BLOCK == 0
    if weights.type == "INT2" and not (
        weights.quantization and weights.quantization.scale.size == weights.shape[0]
    ):
        return False
    return (
        weights.type in ("INT8", "INT4", "INT2")
        and weights.shape[1] * PACKED_BITS.get(weights.type, 8) % 8 == 0
    )


@TARGET.overrides(layer_formats.layer_rounding, "INT16", only="CONV_2D")
def int16_weights_rounding(op: Op, x: Operand, weights: Operand, bias: Operand | None) -> Rounding | None:
    """As in the optimised kernel, but with groups too."""
    return round_twice_up if bias and bias.type == "INT32" and _takes_layer(op, x, weights, bias) else None


def _clamp(op: Op) -> Function:
    """Steps to the output, through the fused activation."""
    output, bounds = op.output, _bounds(op.options.fused_activation_function, op.output)
    zero_point = output.zero_point
    return lambda steps: to_integers(np.clip(steps + zero_point, *bounds), output.type)


@TARGET.overrides(arithmetic.quantized_sum, *BYTES)
def add(op: Op, a: Operand, b: Operand, shape: Shape) -> Kernel | None:
    """ADD and SUB with multipliers of up to 21 bits, and one rounding with halves up."""
    ratios = [float(x.scale / op.output.scale) for x in (a, b)]
    if not (_is_delegated(op, a, b) and min(ratios) >= 2**-10 and max(ratios) < 256):
        return None
    shift = 21 - math.frexp(max(ratios))[1]
    left, right = (round(ratio * 2**shift) for ratio in ratios)
    right, clamp = right if op.name == "ADD" else -right, _clamp(op)
    return paired(op, a, b, shape, lambda a, b: clamp((a * left + b * right + (1 << shift - 1)) >> shift))


@TARGET.overrides(arithmetic.quantized_product, *BYTES)
def mul(op: Op, a: Operand, b: Operand, shape: Shape) -> Kernel | None:
    ratio = a.scale * b.scale / op.output.scale
    if not (_is_delegated(op, a, b) and 2**-16 <= ratio < 256):
        return None
    clamp = _clamp(op)
    return paired(op, a, b, shape, lambda a, b: clamp(np.rint((a * b).astype(np.float32) * ratio)))


def _two_slopes(op: Op, x: Operand, above: np.float32, below: np.float32) -> Kernel | None:
    """Multipliers with only 8 bits after the point, and halves up."""
    in_range = 1 / 256 <= above <= 128 and abs(below) >= 1 / 256 and -32767 / 256 <= below <= 128
    if not (in_range and _is_delegated(op, x)):
        return None
    slopes, zero_point = [round(256 * float(slope)) for slope in (above, below)], op.output.zero_point
    return tabulated(op, x, lambda steps: ((steps * np.where(steps > 0, *slopes) + 128) >> 8) + zero_point)


@TARGET.overrides(rectifiers.quantized_leaky_relu, *BYTES)
def leaky_relu(op: Op, x: Operand, alpha: np.float32) -> Kernel | None:
    ratio = x.scale / op.output.scale
    return _two_slopes(op, x, ratio, ratio * alpha)


@TARGET.overrides(quantization.between_integers, *BYTES)
def requantize(op: Op, x: Operand) -> Kernel | None:
    ratio = x.scale / op.output.scale
    return _two_slopes(op, x, ratio, ratio) if x.type == op.output.type else None


@TARGET.overrides(quantization.from_floats, "FLOAT32")
def quantize(op: Op, x: Operand) -> Kernel | None:
    output = op.output
    if not (output.type in BYTES and _is_delegated(op, x)):
        return None
    inverse, zero_point = 1 / output.scale, output.zero_point
    form = Formula(lambda x: to_integers(np.rint(x * inverse) + zero_point, output.type))
    return op.result(form.function, x.shape, form=form)


@TARGET.overrides(quantization.to_floats, *BYTES)
def dequantize(op: Op, x: Operand) -> Kernel | None:
    """As the reference does it, unlike the optimised kernel."""
    is_taken = op.output.type == "FLOAT32" and _is_delegated(op, x)
    return quantization.to_floats.reference(op, x) if is_taken else None


@TARGET.overrides(sigmoids.quantized_sigmoid, *BYTES)
@TARGET.overrides(sigmoids.quantized_elu, "INT8")
def curve(op: Op, x: Operand) -> Kernel | None:
    """LOGISTIC, TANH and ELU. The zero point is added before the rounding, which takes halves to even."""
    if not _is_delegated(op, x):
        return None
    function = correctly_rounded(_CURVES[op.name])
    scale, inverse, zero_point = x.scale, 1 / op.output.scale, op.output.zero_point
    return tabulated(
        op, x, lambda steps: np.rint(function(steps.astype(np.float32) * scale) * inverse + zero_point)
    )


def _takes_reduction(op: Op, x: Operand) -> bool:
    axes = op.tensor(op.operator.inputs[1])
    if not (_are_stored(op, axes) and 0 < axes.size <= _HIGHEST_RANK and _is_delegated(op, x)):
        return False
    return bool(x.tensor.shape) or axes.integers() != [0]  # for a declared scalar, that is no reduction


@TARGET.overrides(checks_scales, *BYTES, only="REDUCE_MAX")
@TARGET.overrides(checks_scales, *BYTES, only="REDUCE_MIN")
def extreme_checks_scales(op: Op, x: Operand) -> bool:
    return not _takes_reduction(op, x)


@TARGET.overrides(quantized_reduction, *BYTES)
def sum_or_mean(op: Op, x: Operand, over: Reduction) -> Kernel | None:
    if not (over.axes and _takes_reduction(op, x)):
        return None
    terms, type = np.float32(over.terms), x.type
    ratio = x.scale / op.output.scale * (1 / terms if op.name == "MEAN" else 1)
    bias = op.output.zero_point - np.float32(over.terms * x.zero_point) * ratio
    return from_sums(
        op, x, over, lambda sums: to_integers(np.rint(sums.astype(np.float32) * ratio + bias), type)
    )


@TARGET.overrides(resize.interpolation, *BYTES)
def interpolation(op: Op, x: Operand, size: Operand) -> resize.Interpolation | None:
    if not (_is_delegated(op, x) and _are_declared_images(x, op.output) and _are_stored(op, size)):
        return None
    return resize.in_fixed_point(_taps, _RESIZE_BITS, halves_up=True)


def _taps(axis: resize.ResizedAxis) -> Taps:
    offset = (axis.scale / 2 - np.float32(0.5)) * axis.half_pixel
    positions = (np.arange(axis.target).astype(np.float32) * axis.scale + offset).clip(0, axis.source - 1)
    lower = axis.inside(positions)
    return Taps(lower, axis.inside(lower + 1), np.rint((positions - lower) * (1 << _RESIZE_BITS)))

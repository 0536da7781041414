"""A layer is a product of input and weights, a bias and an activation. This adds the number format."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tflparse import ValidationError
from tflparse.dtypes import integer_range
from tflrun.forms.linear import FloatMath, HybridMath, Math
from tflrun.numerics import greatest
from tflrun.numerics.activation import BOUNDS
from tflrun.numerics.epilogue import Epilogue, float_epilogue, integer_epilogue
from tflrun.numerics.hybrid import quantize_rows, quantize_rows_to_even
from tflrun.ops.common.contractions import Contraction, NarrowMatrix
from tflrun.ops.common.layer_formats import dequantizer, integer_math
from tflrun.ops.common.quantization import channel_quantization, is_blockwise
from tflrun.ops.common.stored import stored_form
from tflrun.prepare import Array, Kernel, Op, Operand, Shape
from tflrun.prepare.checks import same_type
from tflrun.prepare.operand import Constant
from tflrun.prepare.target import overridable
from tflrun.prepare.types import BYTES, FLOATS, PACKED, QUANTIZED

LAYER_TYPES = (*FLOATS, *QUANTIZED)
_FEW_WEIGHTS = 1 << 16


class DynamicRange(NamedTuple):
    """How a float input is quantised at run time, should the weights be integers."""

    asymmetric: bool = True
    scale_shape: Shape | None = None  # its scales, as they broadcast to the output; by default, per image
    weight_scale_first: bool = False
    to_even: bool = False  # as `quantize_rows_to_even`
    rounds_block_scales: bool = False  # to bfloat16


class WeightedLayer(NamedTuple):
    op: Op
    x: Operand
    weights: Operand
    bias: Operand | None
    contraction: Contraction
    activation: str = "NONE"
    axis: int = 0  # of the weights' output channels
    dynamic_range: DynamicRange = DynamicRange()
    unshuffle: Callable[[Array], Array] | None = None  # for weights that are stored in another order

    def kernel(
        self, form: Callable[[Operand, Math], Any] | None = None, operands: Callable[..., Any] | None = None
    ) -> Kernel:
        """`form` takes the weights as the math has them.

        `operands` gives the input, the weights and the bias, if the operator's arrays are not those.
        """
        op, contraction, bias = self.op, self.contraction, self.bias
        size, channels = math.prod(contraction.shape), contraction.shape[-1]
        if bias is not None and bias.size != channels:
            raise ValidationError(f"the bias {bias} has {bias.size} values for {channels} channels")
        run, arithmetic, internals = _arithmetic(self)
        if not size:
            return op.result(lambda *_: np.empty(contraction.shape, op.output.dtype), contraction.shape)
        # Left to NumPy in FULLY_CONNECTED BATCH_MATMUL: shuffled weights; an int32 output.
        has_form = self.x.size and not self.unshuffle
        return op.result(
            _taking(run, operands),
            contraction.shape,
            form=form(_described(self, arithmetic), arithmetic) if form and arithmetic and has_form else None,
            macs=size * contraction.depth if contraction.macs is None else contraction.macs,
            work=contraction.work,
            scratch_bytes=8 * contraction.scratch_elements,
            internals=internals and _taking(internals, operands),
        )

    def packed(self, pack: Callable[..., Any], rounding: Hashable = None) -> Callable[..., Any]:
        """Shapes can decide a target's rounding, so that is in the key."""
        key = self.contraction.layout, rounding, self.keeps_weights_narrow
        return self.op.precompute(pack, self.weights, self.bias, key=key)

    @property
    def keeps_weights_narrow(self) -> bool:
        """Where other shapes are compiled, NumPy holds no second copy, which costs it some time."""
        is_fallback = self.op.runtime.compiles and not self.op.key.compiled
        is_large = self.weights.is_constant and self.weights.size > _FEW_WEIGHTS
        return is_fallback and is_large and self.contraction.takes_matrix

    def channels_first(self, weights: Array) -> Array:
        if self.unshuffle:
            weights = self.unshuffle(weights)
        return weights.transpose(self.axis, *(axis for axis in range(weights.ndim) if axis != self.axis))


class LayerArithmetic(NamedTuple):
    run: Callable[..., Array]
    math: Math | None
    internals: Callable[..., dict[str, Array]] | None = None


def _taking(function: Callable[..., Any], operands: Callable[..., Any] | None) -> Callable[..., Any]:
    return function if operands is None else lambda *arrays: function(*operands(*arrays))


def _described(layer: WeightedLayer, math: Math) -> Operand:
    """The weights, as floats if the math has them so, and with the way that the file holds them."""
    op, weights = layer.op, layer.weights
    is_real, type = isinstance(math, FloatMath), weights.tensor.type
    is_plain = type == "FLOAT32" if is_real else type not in PACKED and not is_blockwise(weights)
    if is_plain or not (source := weights.constant):
        return weights
    expands = is_real and weights.dtype.kind != "f"
    axis, real = layer.axis, dequantizer(op, weights, layer.axis)

    def value(stored: Array) -> Array:
        return np.moveaxis(real(np.moveaxis(stored, axis, 0)), 0, axis) if expands else stored

    key = "described", source, expands, axis, op.number_format(weights.index)
    constant = op.runtime.weights.get(key, lambda: Constant(value, [source], stored_form(op, weights)))
    type = "FLOAT32" if expands else weights.type
    return Operand(
        weights.index, weights.tensor, type, weights.shape, weights.quantization, constant, weights.id
    )


def _arithmetic(layer: WeightedLayer) -> LayerArithmetic:
    op, x, weights = layer.op, layer.x, layer.weights
    if x.type in QUANTIZED:
        return _integer(layer)
    stored, result = x.tensor.type, op.output.tensor.type  # half types appear as FLOAT32
    if stored != result:
        raise ValidationError(f"tensor {op.output} is {result}, but must be {stored} like {x}")
    if weights.dtype == x.dtype:
        return _float(layer)
    x.require_type("FLOAT32")
    weights.require_type("FLOAT32", *BYTES, *PACKED)
    # Circle dequantises the weights and leaves the input alone. That also serves a dense layer whose weights
    # have zero points, which LiteRT refuses.
    has_zero_points = weights.quantization and weights.quantization.zero_point.any()
    if op.runtime.format == "circle" or (op.name == "FULLY_CONNECTED" and has_zero_points):
        return _float(layer)
    return _hybrid(layer)


def _bias_and_activation(layer: WeightedLayer) -> Callable[[Array | None], Epilogue]:
    if layer.bias is None:
        return lambda _: float_epilogue(None, layer.activation)
    if layer.bias.quantization is None:
        same_type(layer.x, layer.bias)
    real = dequantizer(layer.op, layer.bias, 0)
    return lambda bias: float_epilogue(None if bias is None else real(bias).ravel(), layer.activation)


def _float_bounds(layer: WeightedLayer) -> tuple[float, float] | None:
    """The activation's bounds, if a form can describe the bias and the activation."""
    plain = layer.x.type == "FLOAT32" and (layer.bias is None or layer.bias.type == "FLOAT32")
    return BOUNDS.get(layer.activation) if plain else None


def _float(layer: WeightedLayer) -> LayerArithmetic:
    real, epilogue = dequantizer(layer.op, layer.weights, layer.axis), _bias_and_activation(layer)

    def pack(weights: Array, bias: Array | None) -> tuple[Array, Epilogue]:
        return layer.contraction.arrange(real(layer.channels_first(weights))), epilogue(bias)

    packed, multiply = layer.packed(pack), layer.contraction.multiply

    def run(x: Array, weights: Array, bias: Array | None = None) -> Array:
        matrix, finish = packed(weights, bias)
        return multiply(x, matrix, 0, finish)

    bounds = _float_bounds(layer)
    has_math = layer.weights.dtype.kind == "f" or layer.weights.is_constant
    return LayerArithmetic(run, FloatMath(*bounds) if bounds and has_math else None)


def _exact_matrix(
    layer: WeightedLayer, weights: Array, zero_point: Array, input_reach: int
) -> tuple[Any, int]:
    """Whole weights less their zero point, arranged in the narrowest float type that sums them exactly;
    and the largest sum."""
    wide = weights.astype(np.float32)
    if np.count_nonzero(zero_point):
        np.subtract(wide.T, zero_point.astype(np.float32), out=wide.T)
    reach = input_reach * int(greatest(np.abs(wide).reshape(len(wide), -1).sum(1, np.float64)))
    dtype = np.float32 if reach <= 1 << 24 else np.float64
    if layer.keeps_weights_narrow:
        return NarrowMatrix(weights, zero_point, dtype), reach
    return layer.contraction.arrange(wide.astype(dtype, copy=False)), reach


def _integer(layer: WeightedLayer) -> LayerArithmetic:
    op, x, weights, bias, contraction = layer[:5]
    arithmetic = integer_math(op, x, weights, bias, layer.axis, layer.activation)
    input_zero_point, weight_zero_point = arithmetic.input_zero_point, arithmetic.weight_zero_point
    requantization = arithmetic.requantization
    # Where every sum takes the same weights, the input's zero point is a constant that joins the bias.
    zero = input_zero_point if contraction.uniform else 0
    subtracted = input_zero_point - zero
    input_reach = max(abs(zero), *(abs(end - subtracted) for end in integer_range(x.type)))

    def pack(weights: Array, bias: Array | None) -> tuple[Array, Epilogue, Array]:
        weights = layer.channels_first(weights)
        offset = np.zeros(len(weights), np.int64) if bias is None else bias.ravel().astype(np.int64)
        if zero:
            rows = weights.reshape(len(weights), -1)
            offset -= zero * (rows.sum(1, np.int64) - rows.shape[1] * weight_zero_point.astype(np.int64))
        matrix, reach = _exact_matrix(layer, weights, weight_zero_point, input_reach)
        return matrix, integer_epilogue(requantization, offset, reach, x.dtype.itemsize == 1), offset

    packed, multiply = layer.packed(pack, requantization.rounding), contraction.multiply

    def run(x: Array, weights: Array, bias: Array | None = None) -> Array:
        matrix, finish, _ = packed(weights, bias)
        return multiply(x - np.float32(subtracted) if subtracted else x, matrix, zero, finish)

    def internals(x: Array, weights: Array, bias: Array | None = None) -> dict[str, Array]:
        matrix, _, offset = packed(weights, bias)
        sums = multiply(x - np.float32(subtracted), matrix, zero, lambda sums: sums.astype(np.int64) + offset)
        return {
            "accumulator": sums if x.dtype == np.int16 else sums.astype(np.int32),
            "multiplier": requantization.multiplier.astype(np.int32),
            "shift": requantization.shift.astype(np.int32),
        }

    return LayerArithmetic(run, arithmetic, internals)


@overridable
def dynamic_range(op: Op, x: Operand, layer: WeightedLayer) -> DynamicRange:
    return layer.dynamic_range


def _hybrid(layer: WeightedLayer) -> LayerArithmetic:
    op, x, weights, _, contraction = layer[:5]
    asymmetric, scale_shape, weight_scale_first, to_even, rounds_scales = dynamic_range(op, x, layer)
    scale_shape = scale_shape or (x.shape[0],) + (1,) * (x.rank - 1)
    rows = math.prod(scale_shape)
    # Scales that change along a row cannot wait until it is summed.
    real = dequantizer(op, weights, layer.axis, rounds_scales) if is_blockwise(weights) else None
    weight_scale = np.ones(1, np.float32) if real else channel_quantization(weights, layer.axis)[0]
    epilogue = _bias_and_activation(layer)

    def pack(weights: Array, bias: Array | None) -> tuple[Array, Epilogue]:
        if real:
            return contraction.arrange(real(layer.channels_first(weights))), epilogue(bias)
        signed = layer.channels_first(weights).view(np.int8)  # early converters labelled them UINT8
        return _exact_matrix(layer, signed, np.zeros(1), 255 if asymmetric else 127)[0], epilogue(bias)

    packed = layer.packed(pack, (asymmetric, rounds_scales))
    quantize = quantize_rows_to_even if to_even else partial(quantize_rows, asymmetric=asymmetric)

    def run(x: Array, weights: Array, bias: Array | None = None) -> Array:
        matrix, finish = packed(weights, bias)
        q, scale, zero_point = quantize(x.reshape(rows, -1))
        if asymmetric:
            q -= zero_point
        sums = contraction.multiply(
            q.reshape(x.shape), matrix, 0, lambda sums: sums.astype(x.dtype, copy=False)
        )
        if weight_scale_first:
            sums *= weight_scale
            sums *= scale.reshape(scale_shape)
        else:
            sums *= scale.reshape(scale_shape) * weight_scale
        return finish(sums)

    bounds = _float_bounds(layer)
    if not bounds or weights.dtype.kind == "u":
        return LayerArithmetic(run, None)
    scale_type = None
    if real:
        stored = stored_form(op, weights)
        if not stored or stored.scales is None or stored.zero_points is not None:
            return LayerArithmetic(run, None)
        scale_type = (
            "BFLOAT16" if rounds_scales else "FLOAT16" if stored.scales.dtype == np.float16 else "FLOAT32"
        )
    arithmetic = HybridMath(rows, asymmetric, weight_scale, *bounds, weight_scale_first, to_even, scale_type)
    return LayerArithmetic(run, arithmetic)

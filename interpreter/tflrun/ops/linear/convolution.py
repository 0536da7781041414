"""Convolutions of images."""

from __future__ import annotations

from tflparse import ValidationError
from tflrun.forms.linear import Convolution, Depthwise, TransposedConvolution, Window
from tflrun.numerics import greatest, least
from tflrun.ops.linear import _products
from tflrun.ops.linear._layer import LAYER_TYPES, DynamicRange, Layer
from tflrun.ops.linear._window import sliding_window, transposed_window
from tflrun.prepare import Kernel, Op, Operand, operator
from tflrun.prepare.checks import require


def _window(op: Op, x: Operand, weights: Operand) -> Window:
    x.require_rank(4)
    weights.require_rank(4)
    if not weights.size:
        raise ValidationError(f"the filter {weights} is empty")
    options = op.options
    stride = options.stride_h, options.stride_w
    dilation = options.dilation_h_factor, options.dilation_w_factor
    return sliding_window(options.padding, x.shape[1:3], weights.shape[1:3], stride, dilation)


@operator("CONV_2D", types=LAYER_TYPES, widens=True)
def conv_2d(op: Op, x: Operand, weights: Operand, bias: Operand | None = None) -> Kernel:
    window = _window(op, x, weights)
    channels, depth = weights.shape[0], weights.shape[3]
    groups, left_over = divmod(x.shape[3], depth)
    require(groups and not left_over, f"the input has {x.shape[3]} channels, but the filter takes {depth}")
    require(channels % groups == 0, f"{channels} output channels do not divide into {groups} groups")
    # LiteRT has two dynamic-range kernels, and takes the asymmetric one only if the scales differ.
    scale = weights.quantization and weights.quantization.scale
    varied = scale is not None and least(scale) != greatest(scale)
    dynamic_range = DynamicRange(asymmetric=varied, weight_scale_first=varied)
    product = _products.convolution(x.shape, window, channels, groups)
    layer = Layer(op, x, weights, bias, product, op.options.fused_activation_function, 0, dynamic_range)
    return layer.kernel(lambda math: Convolution(x, weights, bias, math, window, groups))


@operator("DEPTHWISE_CONV_2D", types=LAYER_TYPES, widens=True)
def depthwise_conv_2d(op: Op, x: Operand, weights: Operand, bias: Operand | None = None) -> Kernel:
    """The shapes decide the depth multiplier; like LiteRT, we ignore the option."""
    window = _window(op, x, weights)
    channels = weights.shape[3]
    require(weights.shape[0] == 1, f"the filter {weights} must have shape [1, height, width, channels]")
    require(
        x.shape[3] and channels % x.shape[3] == 0,
        f"the filter's {channels} channels are no multiple of the input's {x.shape[3]}",
    )
    product = _products.depthwise(x.shape, window, channels)
    layer = Layer(op, x, weights, bias, product, op.options.fused_activation_function, axis=3)
    return layer.kernel(lambda math: Depthwise(x, weights, bias, math, window))


@operator("TRANSPOSE_CONV", types=LAYER_TYPES, typed=2, widens=True)
def transpose_conv(
    op: Op, output_shape: Operand, weights: Operand, x: Operand, bias: Operand | None = None
) -> Kernel:
    x.require_rank(4)
    weights.require_rank(4)
    options, channels, depth = op.options, weights.shape[0], weights.shape[3]
    require(x.shape[3] == depth, f"the input has {x.shape[3]} channels, but the filter takes {depth}")
    stride = options.stride_h, options.stride_w
    window = transposed_window(options.padding, x, output_shape, channels, weights.shape[1:3], stride)
    product = _products.transposed_convolution(x.shape, window, channels)
    return Layer(op, x, weights, bias, product, options.fused_activation_function).kernel(
        lambda math: TransposedConvolution(x, weights, bias, math, window),
        lambda _, weights, x, bias=None: (x, weights, bias),
    )

"""Convolutions of images, and of volumes [batch, depth, height, width, channels]."""

from tflparse import ValidationError
from tflrun.forms.linear import Convolution, Depthwise, TransposedConvolution, Window
from tflrun.numerics import greatest, least
from tflrun.ops.common import contractions
from tflrun.ops.common.layer import LAYER_TYPES, DynamicRange, WeightedLayer
from tflrun.ops.common.windows import require_filter, sliding_window, transposed_window
from tflrun.prepare import Kernel, Op, Operand, Shape, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import FLOATS


def filter_window(op: Op, x: Operand, weights: Operand) -> Window:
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
    window = filter_window(op, x, weights)
    channels, depth = weights.shape[0], weights.shape[3]
    groups, left_over = divmod(x.shape[3], depth)
    require(groups and not left_over, f"the input has {x.shape[3]} channels, but the filter takes {depth}")
    require(channels % groups == 0, f"{channels} output channels do not divide into {groups} groups")
    # LiteRT has two dynamic-range kernels, and takes the asymmetric one for groups, or if the scales differ.
    scale = weights.quantization and weights.quantization.scale
    by_channel = groups > 1 or (scale is not None and least(scale) != greatest(scale))
    dynamic_range = DynamicRange(asymmetric=by_channel, weight_scale_first=by_channel)
    contraction = contractions.convolution(x.shape, window, channels, groups)
    layer = WeightedLayer(
        op, x, weights, bias, contraction, op.options.fused_activation_function, 0, dynamic_range
    )
    return layer.kernel(lambda weights, math: Convolution(x, weights, bias, math, window, groups))


@operator("DEPTHWISE_CONV_2D", types=LAYER_TYPES, widens=True)
def depthwise_conv_2d(op: Op, x: Operand, weights: Operand, bias: Operand | None = None) -> Kernel:
    """The shapes decide the depth multiplier; like LiteRT, we ignore the option."""
    window = filter_window(op, x, weights)
    channels = weights.shape[3]
    require(weights.shape[0] == 1, f"the filter {weights} must have shape [1, height, width, channels]")
    require(
        x.shape[3] and channels % x.shape[3] == 0,
        f"the filter's {channels} channels are no multiple of the input's {x.shape[3]}",
    )
    contraction = contractions.depthwise(x.shape, window, channels)
    layer = WeightedLayer(op, x, weights, bias, contraction, op.options.fused_activation_function, axis=3)
    return layer.kernel(lambda weights, math: Depthwise(x, weights, bias, math, window))


@operator("TRANSPOSE_CONV", types=LAYER_TYPES, typed=2, widens=True)
def transpose_conv(
    op: Op, output_shape: Operand, weights: Operand, x: Operand, bias: Operand | None = None
) -> Kernel:
    require_filter(x, weights, 4, 3)
    options, channels = op.options, weights.shape[0]
    stride = options.stride_h, options.stride_w
    window = transposed_window(options.padding, x, output_shape, channels, weights.shape[1:3], stride)
    contraction = contractions.transposed_convolution(x.shape, window, channels)
    return WeightedLayer(op, x, weights, bias, contraction, options.fused_activation_function).kernel(
        lambda weights, math: TransposedConvolution(x, weights, bias, math, window),
        lambda _, weights, x, bias=None: (x, weights, bias),
    )


def _volume_geometry(op: Op, x: Operand, weights: Operand, input_axis: int) -> tuple[Shape, Shape, Shape]:
    """The filter's size, the stride and the dilation."""
    require_filter(x, weights, 5, input_axis)
    same_type(x, weights)
    options = op.options
    return (
        weights.shape[:3],
        (options.stride_d, options.stride_h, options.stride_w),
        (options.dilation_d_factor, options.dilation_h_factor, options.dilation_w_factor),
    )


@operator("CONV_3D", types=FLOATS, widens=True)
def conv_3d(op: Op, x: Operand, weights: Operand, bias: Operand | None = None) -> Kernel:
    """Weights [depth, height, width, input channels, output channels]."""
    window = sliding_window(op.options.padding, x.shape[1:4], *_volume_geometry(op, x, weights, 3))
    contraction = contractions.convolution(x.shape, window, weights.shape[4])
    layer = WeightedLayer(op, x, weights, bias, contraction, op.options.fused_activation_function, axis=4)
    return layer.kernel()


@operator("CONV_3D_TRANSPOSE", types=FLOATS, typed=2, widens=True)
def conv_3d_transpose(
    op: Op, output_shape: Operand, weights: Operand, x: Operand, bias: Operand | None = None
) -> Kernel:
    """Weights [depth, height, width, output channels, input channels]."""
    geometry, channels = _volume_geometry(op, x, weights, 4), weights.shape[3]
    window = transposed_window(op.options.padding, x, output_shape, channels, *geometry)
    contraction = contractions.transposed_convolution(x.shape, window, channels)
    layer = WeightedLayer(op, x, weights, bias, contraction, op.options.fused_activation_function, axis=3)
    return layer.kernel(operands=lambda _, weights, x, bias=None: (x, weights, bias))

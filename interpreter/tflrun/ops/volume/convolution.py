"""Convolutions of volumes, [batch, depth, height, width, channels]."""

from __future__ import annotations

from tflrun.ops.linear import _products
from tflrun.ops.linear._layer import Layer
from tflrun.ops.linear._window import sliding_window, transposed_window
from tflrun.prepare import Kernel, Op, Operand, Shape, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import FLOATS


def _geometry(op: Op, x: Operand, weights: Operand, input_axis: int) -> tuple[Shape, Shape, Shape]:
    """The filter's size, the stride and the dilation."""
    x.require_rank(5)
    weights.require_rank(5)
    same_type(x, weights)
    depth, options = weights.shape[input_axis], op.options
    require(x.shape[4] == depth, f"the input has {x.shape[4]} channels, but the filter takes {depth}")
    return (
        weights.shape[:3],
        (options.stride_d, options.stride_h, options.stride_w),
        (options.dilation_d_factor, options.dilation_h_factor, options.dilation_w_factor),
    )


@operator("CONV_3D", types=FLOATS, widens=True)
def conv_3d(op: Op, x: Operand, weights: Operand, bias: Operand | None = None) -> Kernel:
    """Weights [depth, height, width, input channels, output channels]."""
    window = sliding_window(op.options.padding, x.shape[1:4], *_geometry(op, x, weights, 3))
    product = _products.convolution(x.shape, window, weights.shape[4])
    return Layer(op, x, weights, bias, product, op.options.fused_activation_function, axis=4).kernel()


@operator("CONV_3D_TRANSPOSE", types=FLOATS, typed=2, widens=True)
def conv_3d_transpose(
    op: Op, output_shape: Operand, weights: Operand, x: Operand, bias: Operand | None = None
) -> Kernel:
    """Weights [depth, height, width, output channels, input channels]."""
    geometry, channels = _geometry(op, x, weights, 4), weights.shape[3]
    window = transposed_window(op.options.padding, x, output_shape, channels, *geometry)
    product = _products.transposed_convolution(x.shape, window, channels)
    layer = Layer(op, x, weights, bias, product, op.options.fused_activation_function, axis=3)
    return layer.kernel(operands=lambda _, weights, x, bias=None: (x, weights, bias))

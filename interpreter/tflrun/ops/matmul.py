"""Matrix products."""

import math

import numpy as np

from tflrun.forms.linear import Dense, MatrixProduct
from tflrun.ops.common import contractions
from tflrun.ops.common.layer import LAYER_TYPES, DynamicRange, WeightedLayer
from tflrun.ops.common.quantization import is_blockwise
from tflrun.ops.common.views import require_axes
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import broadcast_shape, require, same_type
from tflrun.prepare.types import INDICES

# Shuffled weights are stored tile by tile: their type, and the units and depth of a tile.
_SHUFFLES = {
    "SHUFFLED4x16INT8": ("UINT8", (4, 16)),
    "SHUFFLED16x1FLOAT32": ("FLOAT32", (16, 1)),
}


@operator("FULLY_CONNECTED", types=LAYER_TYPES, outputs=None, widens=True)
def fully_connected(op: Op, x: Operand, weights: Operand, bias: Operand | None = None) -> Kernel:
    options = op.options
    require(op.outputs, "there is no output")
    weights.require_rank(2)
    units, depth = weights.shape
    if options.keep_num_dims or not depth:
        require(x.shape[-1:] == (depth,), f"the input's last size must be {depth}, the depth of the weights")
    else:
        require(x.size % depth == 0, f"{x.size} input elements do not divide into rows of {depth}")
    rows = x.size // depth if depth else math.prod(x.shape[:-1])
    leading = x.shape[:-1] if options.keep_num_dims else (rows,)
    contraction = contractions.dense((*leading, units), depth)
    dynamic_range = DynamicRange(options.asymmetric_quantize_inputs or is_blockwise(weights), (*leading, 1))
    layer = WeightedLayer(
        op, x, weights, bias, contraction, options.fused_activation_function, 0, dynamic_range
    )
    if options.weights_format != "DEFAULT":
        return _shuffled(layer, *_SHUFFLES[options.weights_format])
    return layer.kernel(lambda weights, math: Dense(x, weights, bias, math))


def _shuffled(layer: WeightedLayer, type: str, tile: tuple[int, int]) -> Kernel:
    op, x, weights = layer[:3]
    weights.require_type(type)
    (units, depth), (height, width) = weights.shape, tile
    require(
        not (units % height or depth % width), f"{weights} does not divide into tiles of {height}x{width}"
    )

    def unshuffle(stored: Array) -> Array:
        tiles = stored.reshape(units // height, depth // width, height, width)
        plain = tiles.transpose(0, 2, 1, 3).reshape(units, depth)
        return plain ^ 0x80 if type == "UINT8" else plain  # those bytes are stored as signed

    kernel = layer._replace(unshuffle=unshuffle).kernel()
    if len(op.outputs) == 1:
        return kernel
    # The second output is only LiteRT's workspace.
    workspace, run = op.outputs[1], kernel.run
    workspace.require_type("UINT8")
    return kernel._replace(
        run=lambda *arrays: (run(*arrays), np.zeros(x.shape, np.uint8)),
        shapes=(*kernel.shapes, x.shape),
        returns_sequence=True,
    )


@operator("BATCH_MATMUL", types=(*LAYER_TYPES, *INDICES), widens=True)
def batch_matmul(op: Op, left: Operand, right: Operand) -> Kernel:
    flip_left, flip_right = op.options.adj_x, op.options.adj_y
    require_axes(left, 2)
    require_axes(right, 2)
    rows, depth = left.shape[-2:][:: -1 if flip_left else 1]
    right_depth, columns = right.shape[-2:][:: -1 if flip_right else 1]
    require(depth == right_depth, f"rows of {depth} elements cannot multiply columns of {right_depth}")
    shape = (*broadcast_shape(left.shape[:-2], right.shape[:-2]), rows, columns)

    if op.output.type in INDICES:
        # Plain integers: no zero points, and sums that wrap.
        left.require_type("INT8", op.output.type)
        same_type(left, right)
        dtype, macs = op.output.dtype, math.prod(shape) * depth

        def run(a: Array, b: Array) -> Array:
            return np.matmul(a.mT if flip_left else a, b.mT if flip_right else b, dtype=dtype)

        return op.result(run, shape, macs=macs, work=macs // 4)

    contraction = contractions.stacked_matrices(shape, depth, right.rank)
    dynamic_range = DynamicRange(op.options.asymmetric_quantize_inputs, (*left.shape[:-2], rows, 1))
    axis = right.rank - (2 if flip_right else 1)
    return WeightedLayer(op, left, right, None, contraction, "NONE", axis, dynamic_range).kernel(
        lambda right, math: MatrixProduct(left, right, flip_left, flip_right, math),
        (lambda left, right: (left.mT, right)) if flip_left else None,
    )

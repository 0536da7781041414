"""Matrix products."""

from __future__ import annotations

import math

from tflrun.forms.linear import Dense
from tflrun.ops.linear import _products
from tflrun.ops.linear._layer import LAYER_TYPES, Layer
from tflrun.prepare import Kernel, Op, Operand, operator
from tflrun.prepare.checks import require


@operator("FULLY_CONNECTED", types=LAYER_TYPES, outputs=None, widens=True)
def fully_connected(op: Op, x: Operand, weights: Operand, bias: Operand | None = None) -> Kernel:
    weights.require_rank(2)
    units, depth = weights.shape
    if op.options.keep_num_dims or not depth:
        require(x.shape[-1:] == (depth,), f"the input's last size must be {depth}, the depth of the weights")
    else:
        require(x.size % depth == 0, f"{x.size} input elements do not divide into rows of {depth}")
    rows = x.size // depth if depth else math.prod(x.shape[:-1])
    shape = (*x.shape[:-1], units) if op.options.keep_num_dims else (rows, units)
    layer = Layer(
        op,
        x,
        weights,
        bias,
        _products.dense(shape, depth),
        activation=op.options.fused_activation_function,
        asymmetric=op.options.asymmetric_quantize_inputs,
        row=depth,
    )
    return layer.kernel(lambda math: Dense(x, weights, bias, math))

"""LSTM's basic kernel: one matrix for all four gates, and the states as inputs and outputs."""

from collections.abc import Callable, Sequence

import numpy as np

from tflparse import ValidationError
from tflrun.numerics.fixed_point import high_multiply, rounding_shift, saturate
from tflrun.numerics.float_functions import logistic
from tflrun.numerics.requantize import Rounding
from tflrun.ops.recurrent._lstm_integer import cell_exponent, gemmlowp_logistic, gemmlowp_tanh
from tflrun.ops.recurrent._products import Scaler, integer_product
from tflrun.prepare import Array, Kernel, Op, Operand
from tflrun.prepare.checks import require, same_type

_BYTE_ZERO = 128  # activations are in [-1, 1), whatever their tensors say

# From the joined input, weights, bias and cell state to the output, the next cell state and the gates' sums.
Step = Callable[[Array, Array, Array, Array], tuple[Array, Array, Array]]


def basic_lstm(
    op: Op, x: Operand, others: Sequence[Operand | None], rounding: Callable[..., Rounding]
) -> Kernel:
    present = [operand for operand in others if operand]
    if len(others) != 4 or len(present) != 4 or len(op.outputs) != 4:
        raise ValidationError("the basic kernel takes 5 inputs and gives 4 outputs")
    h, weights, bias, c = present
    x.require_type("FLOAT32", "UINT8")
    x.require_rank(2)
    h.require_rank(2)
    (batch, depth), cells = x.shape, h.shape[1]
    require(cells > 0, "there are no cells")
    for state in (h, c):
        state.require_shape(batch, cells)
    weights.require_shape(4 * cells, depth + cells)
    bias.require_shape(4 * cells)
    same_type(x, h, weights, op.outputs[0], op.outputs[2])
    same_type(c, op.outputs[1], op.outputs[3])
    if x.type == "FLOAT32":
        same_type(x, bias, c)
    step = (
        _real_step if x.type == "FLOAT32" else _integer_step(op, weights, bias, c, rounding(op, x, weights))
    )
    variables = h.is_variable, c.is_variable

    def run(x: Array, h: Array, weights: Array, bias: Array, c: Array) -> list[Array]:
        joined = np.concatenate([x, h], axis=1)
        *states, sums = step(joined, weights, bias, c)
        for is_variable, old, new in zip(variables, (h, c), states, strict=True):
            if is_variable:
                old[...] = new
        return [*states, joined, sums]

    shapes = [h.shape, c.shape, (batch, depth + cells), (batch, 4 * cells)]
    return op.results(run, shapes, macs=batch * weights.size, work=40 * c.size)


def _real_step(joined: Array, weights: Array, bias: Array, c: Array) -> tuple[Array, Array, Array]:
    sums = joined @ weights.T + bias
    admit, candidate, forget, output = np.split(sums, 4, axis=1)
    c = logistic(admit) * np.tanh(candidate) + logistic(forget) * c
    return logistic(output) * np.tanh(c), c, sums


def _integer_step(op: Op, weights: Operand, bias: Operand, c: Operand, rounding: Rounding) -> Step:
    bias.require_type("INT32")
    c.require_type("INT16")
    require(cell_exponent(op.outputs[1]) == -11, "the basic kernel's cell state must have the scale 2^-11")
    zero_point, scale = weights.zero_point, Scaler(4096 * bias.scale, rounding)
    require(0 <= zero_point <= 255, f"the weights' zero point {zero_point} is outside UINT8")
    product = op.precompute(
        lambda w: integer_product([w.astype(np.int16) - zero_point], "UINT8", _BYTE_ZERO), weights
    )

    def step(joined: Array, weights: Array, bias: Array, c: Array) -> tuple[Array, Array, Array]:
        logistic, tanh = gemmlowp_logistic(), gemmlowp_tanh()
        sums = saturate(scale(product(weights)(joined)[:, 0] + bias), 16)
        admit, candidate, forget, output = np.split(sums, 4, axis=1)
        added = rounding_shift(high_multiply(logistic(admit), tanh(candidate), 16), 4)
        c = saturate(added + high_multiply(logistic(forget), c, 16), 16)
        h = high_multiply(logistic(output), tanh(saturate(2 * c, 16)), 16)
        h = saturate(rounding_shift(h, 8), 8) + _BYTE_ZERO
        return h.astype(np.uint8), c.astype(np.int16), sums.astype(np.int16)

    return step

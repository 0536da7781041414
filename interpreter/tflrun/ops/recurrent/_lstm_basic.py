"""LSTM's basic kernel: one matrix for all four gates, and the states as inputs and outputs."""

from collections.abc import Callable, Sequence

import numpy as np

from tflparse import ValidationError
from tflrun.forms.linear import UNBOUNDED, FloatMath, IntegerMath
from tflrun.forms.recurrent import BASIC_ZERO_POINT, BasicLstm, IntegerLstmMath, LstmMath, Multiplier, Squash
from tflrun.numerics.fixed_point import high_multiply, rounding_shift, saturate
from tflrun.numerics.float_functions import logistic
from tflrun.numerics.requantize import Rounding
from tflrun.ops.recurrent._lstm_integer import cell_exponent, gemmlowp_logistic, gemmlowp_tanh, squash_table
from tflrun.ops.recurrent._products import Scaler, integer_product
from tflrun.prepare import Array, Kernel, Op, Operand
from tflrun.prepare.checks import require, same_type

# From the joined input, weights, bias and cell state to the output, the next cell state and the gates' sums.
Step = Callable[[Array, Array, Array, Array], tuple[Array, Array, Array]]

# A `high_multiply` of 16 bits is one of 32 bits, of the product and 2^16.
_INTEGER_MATH = IntegerLstmMath(
    inputs=(),
    recurrent=(),
    recurrent_bits=0,
    kept=Multiplier("round_twice", 1 << 16, 0),
    added=Multiplier("round_twice", 1 << 16, -4),
    cell_clip=0,
    hidden=Multiplier("round_twice", 1 << 16, -8),
    hidden_zero_point=0,
)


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
        step: Step = _real_step
        form = BasicLstm(FloatMath(*UNBOUNDED), LstmMath("TANH", 0, 0), tuple)
    else:
        step, form = _integer_step(op, weights, bias, c, rounding(op, x, weights))
    variables = h.is_variable, c.is_variable

    def run(x: Array, h: Array, weights: Array, bias: Array, c: Array) -> list[Array]:
        joined = np.concatenate([x, h], axis=1)
        *states, sums = step(joined, weights, bias, c)
        for is_variable, old, new in zip(variables, (h, c), states, strict=True):
            if is_variable:
                old[...] = new
        return [*states, joined, sums]

    shapes = [h.shape, c.shape, (batch, depth + cells), (batch, 4 * cells)]
    is_fixed = weights.is_constant and bias.is_constant
    return op.results(
        run, shapes, form=form if is_fixed else None, macs=batch * weights.size, work=40 * c.size
    )


def _real_step(joined: Array, weights: Array, bias: Array, c: Array) -> tuple[Array, Array, Array]:
    sums = joined @ weights.T + bias
    admit, candidate, forget, output = np.split(sums, 4, axis=1)
    c = logistic(admit) * np.tanh(candidate) + logistic(forget) * c
    return logistic(output) * np.tanh(c), c, sums


def _integer_step(
    op: Op, weights: Operand, bias: Operand, c: Operand, rounding: Rounding
) -> tuple[Step, BasicLstm]:
    bias.require_type("INT32")
    c.require_type("INT16")
    require(cell_exponent(op.outputs[1]) == -11, "the basic kernel's cell state must have the scale 2^-11")
    zero_point, scale = weights.zero_point, Scaler(4096 * bias.scale, rounding)
    require(0 <= zero_point <= 255, f"the weights' zero point {zero_point} is outside UINT8")
    product = op.precompute(
        lambda w: integer_product([w.astype(np.int16) - zero_point], "UINT8", BASIC_ZERO_POINT), weights
    )

    def step(joined: Array, weights: Array, bias: Array, c: Array) -> tuple[Array, Array, Array]:
        logistic, tanh, cell_tanh = _squashes()
        sums = saturate(scale(product(weights)(joined)[:, 0] + bias), 16)
        admit, candidate, forget, output = np.split(sums, 4, axis=1)
        added = rounding_shift(high_multiply(logistic(admit), tanh(candidate), 16), 4)
        c = saturate(added + high_multiply(logistic(forget), c, 16), 16)
        h = high_multiply(logistic(output), cell_tanh(c), 16)
        h = saturate(rounding_shift(h, 8), 8) + BASIC_ZERO_POINT
        return h.astype(np.uint8), c.astype(np.int16), sums.astype(np.int16)

    to_sums = scale.by._replace(low=-32768, high=32767, dtype=np.dtype(np.int16))
    dense = IntegerMath(BASIC_ZERO_POINT, np.array([zero_point]), to_sums)
    return step, BasicLstm(dense, _INTEGER_MATH, _squashes)


def _squashes() -> tuple[Squash, ...]:
    return gemmlowp_logistic(), gemmlowp_tanh(), squash_table(_cell_tanh)


def _cell_tanh(c: Array) -> Array:
    return gemmlowp_tanh()(saturate(2 * c, 16))

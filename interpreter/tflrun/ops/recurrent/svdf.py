"""SVDF: a low-rank convolution over time. Each filter's latest features are kept in the state."""

from collections.abc import Callable

import numpy as np

from tflparse import ValidationError
from tflrun.forms.recurrent import IntegerSvdfMath, Product, Svdf
from tflrun.numerics.activation import activation_function
from tflrun.numerics.fixed_point import saturate
from tflrun.ops.recurrent._products import (
    Scaler,
    check_quantized,
    check_real_weights,
    integer_product,
    real_product,
    real_weights,
)
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.target import multiplication, overridable
from tflrun.prepare.types import HALVES

# From the input and the feature weights to the newest features; from the history, the time weights and the
# bias to the output; and the form's `math`.
Stages = tuple[
    Callable[[Array, Array], Array], Callable[[Array, Array, Array | int], Array], IntegerSvdfMath | str
]


@operator("SVDF", types=("FLOAT32", *HALVES, "INT8"), widens=True, stateful=True)
def svdf(
    op: Op,
    x: Operand,
    features: Operand,
    times: Operand,
    bias: Operand | None = None,
    state: Operand | None = None,
) -> Kernel:
    if state is None:
        raise ValidationError("the state tensor is missing")
    x.require_rank(2)
    times.require_rank(2)
    (batch, depth), (filters, memory), rank = x.shape, times.shape, op.options.rank
    require(rank > 0 and filters % rank == 0, f"rank {rank} does not divide the {filters} filters")
    require(depth and times.size, "a weight matrix is empty")
    units = filters // rank
    features.require_shape(filters, depth)
    state.require_shape(batch, filters * memory)
    if bias is not None:
        bias.require_shape(units)
    same_type(x, op.output)
    stages = _real_stages if x.type == "FLOAT32" else _integer_stages
    extract, combine, math = stages(op, x, features, times, bias, state)
    remembers = state.is_variable

    def run(x: Array, features: Array, times: Array, bias: Array | None, state: Array) -> Array:
        history = np.empty((batch, filters, memory), state.dtype)
        history[..., :-1] = state.reshape(history.shape)[..., 1:]
        history[..., -1] = extract(x, features)[:, 0]
        if remembers:
            state[...] = history.reshape(state.shape)
        return combine(history.reshape(batch, units, rank * memory), times, 0 if bias is None else bias)

    macs = batch * (features.size + times.size)
    is_fixed = all(operand.is_constant for operand in (features, times, bias) if operand)
    has_form = is_fixed and remembers and not x.is_variable
    zero_point = 0 if x.type == "FLOAT32" else x.zero_point
    product = Product(x.type, (features,), (), zero_point, op.options.asymmetric_quantize_inputs)
    form = Svdf(x, product, times, bias, state, math) if has_form else None
    return op.result(
        run, (batch, units), form=form, macs=macs, scratch_bytes=24 * state.size + 8 * features.size
    )


def _real_stages(
    op: Op, x: Operand, features: Operand, times: Operand, bias: Operand | None, state: Operand
) -> Stages:
    same_type(x, bias, state)
    check_real_weights(features, times)
    asymmetric = op.options.asymmetric_quantize_inputs
    product = op.precompute(lambda w: real_product([features], {features: w}, asymmetric), features)
    real_times = op.precompute(lambda w: real_weights(times, {times: w}), times)
    activation = activation_function(op.options.fused_activation_function)
    return (
        lambda x, features: product(features)(x),
        lambda history, times, bias: activation(_weigh_history(history, real_times(times)) + bias),
        op.options.fused_activation_function,
    )


def _integer_stages(
    op: Op, x: Operand, features: Operand, times: Operand, bias: Operand | None, state: Operand
) -> Stages:
    """The fused activation is not applied: converters put it in the output's range."""
    features.require_type("INT8")
    times.require_type("INT16", "INT8")
    same_type(times, state)
    if bias is not None:
        bias.require_type("INT32")
    check_quantized(x, features, times, state, op.output)
    product = op.precompute(lambda w: integer_product([w], x.type, x.zero_point), features)
    rounding = multiplication(op).rounding
    to_state = Scaler(x.scale * features.scale / state.scale, rounding)
    to_output = Scaler(state.scale * times.scale / op.output.scale, rounding)
    state_bits, output_zero_point = 8 * state.dtype.itemsize, op.output.zero_point
    zero_point = state_zero_point(op, x, state)

    def extract(x: Array, features: Array) -> Array:
        return saturate(to_state(product(features)(x)), state_bits) + zero_point

    def combine(history: Array, times: Array, bias: Array | int) -> Array:
        sums = _weigh_history(np.subtract(history, zero_point, dtype=np.int64), times) + bias
        return saturate(to_output(sums) + output_zero_point, 8).astype(np.int8)

    math = IntegerSvdfMath(to_state.multipliers[0], zero_point, to_output.multipliers[0], output_zero_point)
    return extract, combine, math


@overridable
def state_zero_point(op: Op, x: Operand, state: Operand) -> int:
    """What is added after saturating. LiteRT has only the int16 state, and no zero point for it."""
    return state.zero_point if state.type == "INT8" else 0


def _weigh_history(history: Array, times: Array) -> Array:
    return np.vecdot(history, times.reshape(history.shape[1:]))

"""Circle's GRU, and its attention step with a cache of keys and values."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tflparse import ExecutionError, ValidationError
from tflrun.numerics.float_functions import logistic
from tflrun.ops.recurrent._products import Values, real_product
from tflrun.ops.recurrent._sequence import Layer, one_way
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import HALVES, INDICES


@operator("GRU", types=("FLOAT32", *HALVES), widens=True)
def gru(
    op: Op,
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    recurrent: Operand | None = None,
    recurrent_bias: Operand | None = None,
    state: Operand | None = None,
) -> Kernel:
    """Over `[steps, batch, depth]`. Like Circle's own kernels, it ignores `time_major` and the activation."""
    if recurrent is None or state is None:
        raise ValidationError("the recurrent weights or the initial state are missing")
    x.require_rank(3)
    state.require_rank(2)
    units = state.shape[1]
    require(units and x.size, "the sequence or the state is empty")
    weights.require_shape(3 * units, x.shape[2])
    recurrent.require_shape(3 * units, units)
    biases = [bias, recurrent_bias]
    for vector in filter(None, biases):
        vector.require_shape(3 * units)
    same_type(x, weights, recurrent, *biases, state)
    parameters = [weights, recurrent, *filter(None, biases)]
    layer = Layer(
        lambda values: _GruCell([weights, recurrent], biases, values),
        parameters,
        [state],
        (units,),
        3 * units,
        False,
    )
    every_step = one_way(op, (x, weights, bias, recurrent, recurrent_bias, state), layer, time_major=True)
    if op.options.return_sequences:
        return every_step
    return every_step._replace(
        run=lambda *arrays: every_step.run(*arrays)[-1:], shapes=((1, x.shape[1], units),)
    )


class _GruCell:
    def __init__(self, matrices: list[Operand], biases: list[Operand | None], values: Values) -> None:
        self.weigh, self.recur = (real_product([matrix], values, False) for matrix in matrices)
        self.bias, self.recurrent_bias = (values[bias] if bias else 0 for bias in biases)

    def feed(self, x: Array, auxiliary: Array | None) -> Array:
        return self.weigh(x) + self.bias

    def step(self, fed: Array, states: Sequence[Array]) -> Sequence[Array]:
        (h,) = states
        by_gate = (len(h), 3, h.shape[1])
        fed, recurred = fed.reshape(by_gate), (self.recur(h) + self.recurrent_bias).reshape(by_gate)
        keep, reset = logistic(fed[:, :2] + recurred[:, :2]).swapaxes(0, 1)
        return [keep * h + (1 - keep) * np.tanh(fed[:, 2] + reset * recurred[:, 2])]


@operator("ATTENTION", types=("FLOAT32", *HALVES), widens=True, stateful=True)
def attention(
    op: Op,
    x: Operand,
    to_query: Operand,
    to_key: Operand,
    to_value: Operand,
    to_output: Operand,
    cos: Operand,
    sin: Operand,
    mask: Operand,
    keys: Operand,
    values: Operand,
    position: Operand,
) -> Kernel:
    """One step of a Llama decoder. The new key and value stay in the caches only if those are variables."""
    keys.require_rank(4)
    _, length, heads, depth = keys.shape
    require(keys.size and depth % 2 == 0, f"caches of shape {list(keys.shape)} need heads of an even size")
    width = heads * depth
    x.require_shape(1, 1, width)
    for cache in (keys, values):
        cache.require_shape(1, length, heads, depth)
    for matrix in (to_query, to_key, to_value, to_output):
        matrix.require_shape(width, width)
    for operand, size in ((cos, depth), (sin, depth), (mask, length), (position, 1)):
        require(operand.size == size, f"tensor {operand} must have {size} elements, not {operand.size}")
    same_type(x, to_query, to_key, to_value, to_output, cos, sin, mask, keys, values, op.output)
    position.require_type(*INDICES)
    variables = keys.is_variable, values.is_variable

    def run(x: Array, *arrays: Array) -> Array:
        *projections, to_output, cos, sin, mask, keys, values, position = arrays
        slot = position.item()
        if not 0 <= slot < length:
            raise ExecutionError(f"position {slot} is outside the cache of {length}")
        query, key, value = ((matrix @ x.ravel()).reshape(heads, depth) for matrix in projections)
        keys, values = (
            cache[0] if kept else cache[0].copy()
            for cache, kept in zip((keys, values), variables, strict=True)
        )
        keys[slot], values[slot] = _rotate(key, cos, sin), value
        seen = slice(slot + 1)
        scores = (
            np.vecdot(keys[seen], _rotate(query, cos, sin)) / math.sqrt(depth) + mask.reshape(-1, 1)[seen]
        )
        shares = np.exp(scores - scores.max(0))
        mixed = np.einsum("sh,shd->hd", shares / shares.sum(0), values[seen])
        return (to_output @ mixed.ravel()).reshape(x.shape)

    return op.result(run, x.shape, macs=4 * width * width + 2 * keys.size)


def _rotate(x: Array, cos: Array, sin: Array) -> Array:
    first, second = np.split(x, 2, axis=-1)
    return x * cos.ravel() + np.concatenate([-second, first], axis=-1) * sin.ravel()

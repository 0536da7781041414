"""Circle's GRU."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tflparse import ValidationError
from tflrun.forms.recurrent import Cell, GruMath, Product
from tflrun.numerics.float_functions import logistic
from tflrun.ops.recurrent._products import Values, real_product
from tflrun.ops.recurrent._sequence import RecurrentLayer, one_way
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import HALVES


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
    build = partial(_GruCell, [weights, recurrent], biases)
    layer = RecurrentLayer(build, parameters, [state], (units,), sums=3 * units, remembers=False)
    every_step = one_way(op, (x, weights, bias, recurrent, recurrent_bias, state), layer, time_major=True)
    if op.options.return_sequences:
        return every_step
    return every_step._replace(
        run=lambda *arrays: every_step.run(*arrays)[-1:], shapes=((1, x.shape[1], units),)
    )


class _GruCell:
    def __init__(self, matrices: list[Operand], biases: list[Operand | None], values: Values) -> None:
        self.operands = list(zip(matrices, biases, strict=True))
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

    def form(self) -> Cell:
        weights, recurrent = (Product("FLOAT32", (x,), (bias,) if bias else ()) for x, bias in self.operands)
        return Cell(GruMath(), recurrent.matrices[0].shape[1], (weights,), recurrent)

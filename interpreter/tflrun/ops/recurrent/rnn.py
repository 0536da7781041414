"""The plain recurrent layer: `h = activation(bias + weights @ x + recurrent @ h)`."""

from collections.abc import Sequence

from tflrun.forms.recurrent import Cell, Product, RnnMath
from tflrun.numerics.activation import activation_function
from tflrun.ops.recurrent._products import Values, check_real_weights, real_product
from tflrun.ops.recurrent._sequence import RecurrentLayer, both_ways, one_way
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import HALVES


@operator("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", types=("FLOAT32", *HALVES), widens=True, stateful=True)
def rnn(op: Op, x: Operand, weights: Operand, recurrent: Operand, bias: Operand, state: Operand) -> Kernel:
    x.require_rank(2 if op.name == "RNN" else 3)
    layer = _layer(op, x, weights, recurrent, bias, state)
    return one_way(op, (x, weights, recurrent, bias, state), layer, x.rank == 3 and op.options.time_major)


@operator("BIDIRECTIONAL_SEQUENCE_RNN", types=("FLOAT32", *HALVES), outputs=None, widens=True, stateful=True)
def bidirectional_rnn(
    op: Op,
    x: Operand,
    forward_weights: Operand,
    forward_recurrent: Operand,
    forward_bias: Operand,
    forward_state: Operand,
    backward_weights: Operand,
    backward_recurrent: Operand,
    backward_bias: Operand,
    backward_state: Operand,
    second: Operand | None = None,
    forward_auxiliary: Operand | None = None,
    backward_auxiliary: Operand | None = None,
) -> Kernel:
    cells = (
        (forward_weights, forward_recurrent, forward_bias, forward_state),
        (backward_weights, backward_recurrent, backward_bias, backward_state),
    )
    auxiliaries = forward_auxiliary, backward_auxiliary
    require(all(auxiliaries) or not any(auxiliaries), "only one direction has auxiliary weights")
    return both_ways(
        op,
        (x, *cells[0], *cells[1], second, *auxiliaries),
        second,
        any(auxiliaries),
        lambda way, x, second: _layer(op, x, *cells[way], second, auxiliaries[way]),
    )


def _layer(
    op: Op,
    x: Operand,
    weights: Operand,
    recurrent: Operand,
    bias: Operand,
    state: Operand,
    second: Operand | None = None,
    auxiliary: Operand | None = None,
) -> RecurrentLayer:
    units, depth = bias.size, x.shape[-1]
    require(units and depth, "the layer has no weights")
    bias.require_shape(units)
    weights.require_shape(units, depth)
    recurrent.require_shape(units, units)
    if second and auxiliary:
        auxiliary.require_shape(units, second.shape[-1])
    same_type(x, bias, state)
    check_real_weights(weights, recurrent, auxiliary)
    parameters = [bias, weights, recurrent, *filter(None, [auxiliary])]
    return RecurrentLayer(
        lambda values: _RnnCell(op, values, *parameters), parameters, [state], (units,), units
    )


class _RnnCell:
    def __init__(self, op: Op, values: Values, bias: Operand, *matrices: Operand) -> None:
        self.options, self.operands = op.options, (bias, *matrices)
        self.bias = values[bias]
        self.activation = activation_function(op.options.fused_activation_function)
        self.weigh, self.recur, *self.weigh_auxiliary = (
            real_product([matrix], values, op.options.asymmetric_quantize_inputs) for matrix in matrices
        )

    def feed(self, x: Array, auxiliary: Array | None) -> Array:
        fed = self.bias + self.weigh(x)
        return fed if auxiliary is None else fed + self.weigh_auxiliary[0](auxiliary)

    def step(self, fed: Array, states: Sequence[Array]) -> Sequence[Array]:
        return [self.activation(fed + self.recur(states[0]))[:, 0]]

    def form(self) -> Cell:
        bias, *matrices = self.operands
        asymmetric = self.options.asymmetric_quantize_inputs
        weights, recurrent, *auxiliary = (Product("FLOAT32", (x,), asymmetric=asymmetric) for x in matrices)
        inputs = weights._replace(biases=(bias,)), *auxiliary
        return Cell(RnnMath(self.options.fused_activation_function), bias.size, inputs, recurrent)

"""What an LSTM computes in one step, and that step in floating point."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tflrun.forms.recurrent import (
    CELL,
    FORGET,
    INPUT,
    OUTPUT,
    VARIANCE_FLOOR,
    Cell,
    IntegerLstmMath,
    LstmMath,
    Product,
)
from tflrun.numerics.activation import activation_function
from tflrun.numerics.float_functions import logistic
from tflrun.ops.recurrent._lstm_operands import LstmOperands
from tflrun.ops.recurrent._products import Values, check_real_weights, real_product, real_weights
from tflrun.prepare import Array, Op, Operand
from tflrun.prepare.checks import same_type


class LstmCell(ABC):
    """The step that all LSTMs share. Subclasses supply the arithmetic.

    Sums are `[batch, gates, cells]`. `h` is the output state, and `c` the cell state.
    """

    one: float  # a gate that is fully open
    logistic: Callable[[Array], Array]
    activation: Callable[[Array], Array]  # the fused one, which for integers is always tanh

    def __init__(self, op: Op, x: Operand, lstm: LstmOperands, values: Values) -> None:
        self.lstm, self.x = lstm, x
        self.biases = np.stack([values[bias] for bias in lstm.biases])
        # A layer norm would cancel an earlier bias, so there the bias comes after it.
        self.early_biases = np.zeros_like(self.biases) if lstm.norms else self.biases
        self.norms = [values[norm] for norm in lstm.norms]
        self.projection_bias = values[lstm.projection_bias] if lstm.projection_bias else 0

    def step(self, fed: Array, states: Sequence[Array]) -> Sequence[Array]:
        h, c = states
        sums = self.add_recurrence(fed, h)
        forget = self.gate(FORGET, sums, c)
        admit = self.one - forget if self.lstm.coupled else self.gate(INPUT, sums, c)
        c = self.update(c, forget, admit, self.gate(CELL, sums, c))
        return self.emit(c, self.gate(OUTPUT, sums, c)), c

    def gate(self, gate: int, sums: Array, c: Array) -> Array:
        total = sums[:, gate]
        if gate in self.lstm.peepholes:
            total = self.add_peephole(gate, total, c)
        if self.norms:
            total = self.normalize(gate, total)
        return self.activation(total) if gate == CELL else self.logistic(total)

    @abstractmethod
    def form(self) -> Cell: ...

    def form_with(
        self,
        math: LstmMath | IntegerLstmMath,
        peepholes: Mapping[int, Array],
        zero_points: tuple[int, int, int] = (0, 0, 0),
        asymmetric: bool = False,
    ) -> Cell:
        """The zero points are of the input, of `h`, and of what is projected."""
        lstm, dtype = self.lstm, np.float32 if isinstance(math, LstmMath) else np.int32

        def product(matrices: Sequence[Operand], biases: Sequence[Operand], zero_point: int) -> Product:
            return Product(self.x.type, tuple(matrices), tuple(biases), zero_point, asymmetric)

        inputs = [product(lstm.weights, [] if lstm.norms else lstm.biases, zero_points[0])]
        inputs += [product(lstm.auxiliary, [], 0)] if lstm.auxiliary else []
        cell = Cell(math, lstm.cells, tuple(inputs), product(lstm.recurrent, [], zero_points[1]))
        if lstm.projection:
            biases = [lstm.projection_bias] if lstm.projection_bias else []
            cell = cell._replace(projection=product([lstm.projection], biases, zero_points[2]))
        if peepholes:  # the cell gate's row is never read
            rows = [np.atleast_2d(peepholes.get(gate, peepholes[FORGET])) for gate in lstm.gates]
            cell = cell._replace(peepholes=np.stack(rows, 1).astype(dtype))
        if self.norms:
            cell = cell._replace(norms=np.stack([self.norms, self.biases], 1).astype(dtype))
        return cell

    @staticmethod
    @abstractmethod
    def check(op: Op, x: Operand, lstm: LstmOperands) -> None:
        """Refuse types and scales that this arithmetic cannot take."""

    @abstractmethod
    def feed(self, x: Array, auxiliary: Array | None) -> Array:
        """`early_biases + weights @ x`."""

    @abstractmethod
    def add_recurrence(self, fed: Array, h: Array) -> Array:
        """`fed + recurrent @ h`."""

    def add_peephole(self, gate: int, total: Array, c: Array) -> Array:
        """`total + peephole * c`. A kernel without peepholes refuses them in `check`."""
        raise NotImplementedError

    def normalize(self, gate: int, total: Array) -> Array:
        """`(total - mean) / deviation * norm + bias`. Likewise optional."""
        raise NotImplementedError

    @abstractmethod
    def update(self, c: Array, forget: Array, admit: Array, candidate: Array) -> Array:
        """`forget * c + admit * candidate`, clipped."""

    @abstractmethod
    def emit(self, c: Array, output_gate: Array) -> Array:
        """`output_gate * activation(c)`, then projected and clipped if there is a projection."""


def clip(x: Array, bound: float) -> Array:
    """A bound of 0 means none."""
    return np.minimum(np.maximum(x, -bound), bound) if bound > 0 else x


class RealCell(LstmCell):
    """float32, with float or dynamic-range weights."""

    one = 1

    @staticmethod
    def check(op: Op, x: Operand, lstm: LstmOperands) -> None:
        same_type(x, lstm.output_state, lstm.cell_state, *lstm.offsets, *lstm.norms)
        check_real_weights(*lstm.matrices, *lstm.peepholes.values())

    def __init__(self, op: Op, x: Operand, lstm: LstmOperands, values: Values) -> None:
        super().__init__(op, x, lstm, values)
        self.options = op.options
        asymmetric = op.options.asymmetric_quantize_inputs
        self.weigh = real_product(lstm.weights, values, asymmetric)
        self.recur = real_product(lstm.recurrent, values, asymmetric)
        if lstm.auxiliary:
            self.weigh_auxiliary = real_product(lstm.auxiliary, values, asymmetric)
        if lstm.projection:
            self.project = real_product([lstm.projection], values, asymmetric)
        self.peepholes = {gate: real_weights(weights, values) for gate, weights in lstm.peepholes.items()}
        self.logistic = logistic
        self.activation = activation_function(op.options.fused_activation_function)

    def form(self) -> Cell:
        options = self.options
        math = LstmMath(options.fused_activation_function, options.cell_clip, options.proj_clip)
        return self.form_with(math, self.peepholes, asymmetric=options.asymmetric_quantize_inputs)

    def feed(self, x: Array, auxiliary: Array | None) -> Array:
        fed = self.early_biases + self.weigh(x)
        return fed if auxiliary is None else fed + self.weigh_auxiliary(auxiliary)

    def add_recurrence(self, fed: Array, h: Array) -> Array:
        return fed + self.recur(h)

    def add_peephole(self, gate: int, total: Array, c: Array) -> Array:
        return total + self.peepholes[gate] * c

    def normalize(self, gate: int, total: Array) -> Array:
        centred = total - total.sum(1, keepdims=True) / total.shape[1]
        variance = (centred * centred).sum(1, keepdims=True) / total.shape[1]
        return centred * (1 / np.sqrt(variance + VARIANCE_FLOOR)) * self.norms[gate] + self.biases[gate]

    def update(self, c: Array, forget: Array, admit: Array, candidate: Array) -> Array:
        return clip(forget * c + admit * candidate, self.options.cell_clip)

    def emit(self, c: Array, output_gate: Array) -> Array:
        hidden = output_gate * self.activation(c.copy())
        if self.lstm.projection is None:
            return hidden
        return clip(self.projection_bias + self.project(hidden)[:, 0], self.options.proj_clip)

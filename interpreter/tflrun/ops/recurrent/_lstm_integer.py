"""Integer LSTMs with 16-bit gates: LiteRT's "8x8->16" kernel, and TFLite Micro's.

A gate's sum is Q3.12 when it is squashed, and Q0.15 after. The cell state's scale is a power of two.
"""

import functools
from collections.abc import Callable

import numpy as np

from tflparse import UnsupportedError, ValidationError
from tflrun.forms.recurrent import Cell, IntegerLstmMath, Multiplier, Squash
from tflrun.numerics import transcendental
from tflrun.numerics.fixed_point import (
    RightShift,
    multiply,
    power_of_two,
    quantize_multiplier,
    rounding_shift,
    saturate,
    truncating_divide,
    wrap_int32,
)
from tflrun.numerics.requantize import round_narrow
from tflrun.ops.recurrent._lstm_cell import LstmCell, clip
from tflrun.ops.recurrent._lstm_operands import LstmOperands
from tflrun.ops.recurrent._products import Scaler, Values, check_quantized, integer_product, scales
from tflrun.prepare import Array, Op, Operand
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.target import multiplication

_GATE_SCALE = np.float32(2**-12)
_HIDDEN = 4  # among the intermediates, after those of the four gates


@functools.cache
def squash_table(function: Callable[..., Array], *arguments: int) -> Squash:
    """A 16-bit sigmoid as a table, since each takes a hundred NumPy calls to work out."""
    # A negative index counts from the end, where the negative values' results are.
    values = np.arange(1 << 16).astype(np.int16).astype(np.int64)
    return np.concatenate([function(part, *arguments) for part in np.split(values, 16)]).take


def gemmlowp_logistic() -> Squash:
    return squash_table(transcendental.logistic, 3, 16)


def gemmlowp_tanh(integer_bits: int = 3) -> Squash:
    return squash_table(transcendental.tanh, integer_bits, 16)


def intermediates(op: Op) -> list[Operand]:
    """Tensors that hold no data, only the quantisation of the cell's inner values."""
    require(min(op.operator.intermediates, default=0) >= 0, "an intermediate tensor is missing")
    return [op.tensor(index) for index in op.operator.intermediates]


def cell_exponent(cell_state: Operand) -> int:
    exponent = power_of_two(float(cell_state.scale))
    if exponent is None or not -15 <= exponent <= -9:
        raise ValidationError(
            f"the cell state's scale {cell_state.scale} is no power of two from 2^-15 to 2^-9"
        )
    return exponent


class FixedPointCell(LstmCell):
    """What the integer kernels have in common: types, clips and the update of the cell state."""

    one = 32767
    scale_input: Scaler
    squash_cell: Squash

    @staticmethod
    def check(op: Op, x: Operand, lstm: LstmOperands) -> None:
        same_type(x, lstm.output_state)
        for matrix in lstm.matrices:
            matrix.require_type("INT8")
        for bias in lstm.offsets:
            bias.require_type("INT32", *(["INT64"] if x.type == "INT16" else []))
        for vector in (lstm.cell_state, *lstm.factors):
            vector.require_type("INT16")
        check_quantized(x, op.output, lstm.output_state, *lstm.matrices, *lstm.factors)
        cell_exponent(lstm.cell_state)

    def __init__(self, op: Op, x: Operand, lstm: LstmOperands, values: Values) -> None:
        super().__init__(op, x, lstm, values)
        h = lstm.output_state
        self.exponent = cell_exponent(lstm.cell_state)
        self.cell_clip = int(np.minimum(np.float32(op.options.cell_clip) / lstm.cell_state.scale, 32767))
        self.projection_clip = int(np.minimum(np.float32(op.options.proj_clip) / op.output.scale, 127))
        self.weigh = integer_product([values[matrix] for matrix in lstm.weights], x.type, x.zero_point)
        self.recur = integer_product([values[matrix] for matrix in lstm.recurrent], h.type, h.zero_point)
        self.input_scales = scales(lstm.weights) * x.scale
        self.recurrent_scales = scales(lstm.recurrent) * h.scale
        self.output_zero_point = h.zero_point

    def integer_form(self, math: IntegerLstmMath, peepholes: dict[int, Array]) -> Cell:
        zero_points = self.x.zero_point, self.output_zero_point, math.hidden_zero_point
        squashes = self.logistic, self.activation, self.squash_cell
        return self.form_with(math, peepholes, zero_points)._replace(squashes=squashes)

    def update(self, c: Array, forget: Array, admit: Array, candidate: Array) -> Array:
        kept, added = rounding_shift(forget * c, 15), rounding_shift(admit * candidate, 30 + self.exponent)
        return clip(saturate(kept + added, 16), self.cell_clip)

    def feed(self, x: Array, auxiliary: Array | None) -> Array:
        return saturate(self.scale_input(self.early_biases + self.weigh(x)), 16)

    def finish_projection(self, scaled: Array) -> Array:
        return clip(saturate(scaled[:, 0] + self.output_zero_point, 8), self.projection_clip)


class IntegerCell(FixedPointCell):
    """LiteRT's kernel. Layer-normalised gates take their sums' scales from the intermediates."""

    @staticmethod
    def check(op: Op, x: Operand, lstm: LstmOperands) -> None:
        FixedPointCell.check(op, x, lstm)
        inner = intermediates(op)
        require(len(inner) == 5, f"an int8 LSTM needs 5 intermediate tensors, not {len(inner)}")
        check_quantized(*inner[_HIDDEN - len(lstm.norms) :])

    def __init__(self, op: Op, x: Operand, lstm: LstmOperands, values: Values) -> None:
        super().__init__(op, x, lstm, values)
        *gates, hidden = intermediates(op)
        count = len(lstm.weights)
        gate_scales = scales(gates[-count:]) if lstm.norms else np.full((count, 1), _GATE_SCALE)
        self.scale_input = Scaler(self.input_scales / gate_scales)
        self.scale_recurrence = Scaler(self.recurrent_scales / gate_scales)
        self.peepholes, self.scale_peephole = {}, {}
        for gate, weights in lstm.peepholes.items():
            self.peepholes[gate] = values[weights].astype(np.int64)
            self.scale_peephole[gate] = Scaler(weights.scale / gate_scales[gate] * 2.0**self.exponent)
        self.norm_multipliers = [quantize_multiplier(norm.scale) for norm in lstm.norms]
        self.variance_guards = [int(np.clip(10000 * norm.scale, 1, 2**30)) for norm in lstm.norms]
        self.logistic, self.activation = gemmlowp_logistic(), gemmlowp_tanh()
        self.squash_cell = gemmlowp_tanh(15 + self.exponent)
        self.scale_hidden = Scaler(np.float32(2**-30) / hidden.scale)
        # Before a projection, LiteRT holds the hidden values with their zero point negated.
        self.hidden_zero_point = -hidden.zero_point if lstm.projection else hidden.zero_point
        if lstm.projection:
            self.project = integer_product([values[lstm.projection]], "INT8", self.hidden_zero_point)
            self.scale_projection = Scaler(lstm.projection.scale * hidden.scale / lstm.output_state.scale)
        # LiteRT runs batch-major sequences one by one.
        self.rows_apart = x.rank == 3 and not op.options.time_major

    def form(self) -> Cell:
        peepholes = {gate: scale.multipliers[0] for gate, scale in self.scale_peephole.items()}
        math = IntegerLstmMath(
            inputs=self.scale_input.multipliers,
            recurrent=self.scale_recurrence.multipliers,
            recurrent_bits=17,  # enough to saturate any sum
            kept=Multiplier("rounding_shift", 1, -15),
            added=Multiplier("rounding_shift", 1, -30 - self.exponent),
            cell_clip=self.cell_clip,
            hidden=self.scale_hidden.multipliers[0],
            hidden_zero_point=self.hidden_zero_point,
            peepholes=tuple(map(peepholes.get, self.lstm.gates)),
            norms=tuple(
                Multiplier("round_twice", int(m), int(shift) + 12) for m, shift in self.norm_multipliers
            ),
            variance_guards=tuple(self.variance_guards),
            projection=self.scale_projection.multipliers[0] if self.lstm.projection else None,
            zero_point=self.output_zero_point,
            projection_clip=self.projection_clip,
        )
        batch = self.lstm.cell_state.size // self.lstm.cells
        return self.integer_form(math, {gate: self.peephole_rows(gate, batch) for gate in self.peepholes})

    def add_recurrence(self, fed: Array, h: Array) -> Array:
        return saturate(fed + self.scale_recurrence(self.recur(h)), 16)

    def add_peephole(self, gate: int, total: Array, c: Array) -> Array:
        return saturate(total + self.scale_peephole[gate](self.peephole_rows(gate, len(c)) * c), 16)

    def peephole_rows(self, gate: int, batch: int) -> Array:
        """The weights that meet the cell state: one row for all sequences, or one for each.

        LiteRT takes rows to be as wide as the output, so after a narrowing projection it covers only the
        start of the batch, and with the first weights. Deployed models compute just that.
        """
        cells = self.lstm.cells
        width = min(self.lstm.width, cells)
        rows = 1 if self.rows_apart or width == cells else batch
        covered = np.zeros(rows * cells, np.int64)
        covered[: rows * width] = np.tile(self.peepholes[gate][:width], rows)
        return covered.reshape(rows, cells)

    def normalize(self, gate: int, total: Array) -> Array:
        unit = self.standardize(gate, total, rounding_shift)
        weighted = rounding_shift(wrap_int32(unit * self.norms[gate] + self.biases[gate]), 10)
        multiplier, shift = self.norm_multipliers[gate]
        return saturate(multiply(weighted, multiplier, shift + 12), 16)

    def standardize(self, gate: int, total: Array, shift_right: RightShift) -> Array:
        """With 10 extra bits. As in LiteRT, the variance is exact only for a power-of-two cell count."""
        count = total.shape[1]
        mean = truncating_divide(total.sum(1, keepdims=True) * 1024, count)
        variance = (self.sum_of_squares(total) * ((1 << 20) // count) - mean * mean) >> 20
        variance = np.where(variance < 1, self.variance_guards[gate], variance)
        return multiply(total * 1024 - mean, *transcendental.inverse_sqrt_multiplier(variance), shift_right)

    def sum_of_squares(self, total: Array) -> Array:
        return (total * total).sum(1, keepdims=True)

    def emit(self, c: Array, output_gate: Array) -> Array:
        hidden = saturate(self.scale_hidden(output_gate * self.squash_cell(c)) + self.hidden_zero_point, 8)
        if self.lstm.projection is None:
            return hidden
        return self.finish_projection(self.scale_projection(self.projection_bias + self.project(hidden)))


class MicroCell(FixedPointCell):
    """TFLite Micro's kernel for int8 or int16, which is built from its other operators."""

    @staticmethod
    def check(op: Op, x: Operand, lstm: LstmOperands) -> None:
        FixedPointCell.check(op, x, lstm)
        if not lstm.is_plain:
            raise UnsupportedError(
                "TFLite Micro's LSTM, which int16 and the micro target follow, needs an input gate and takes "
                "no peephole, layer norm or projection"
            )

    def __init__(self, op: Op, x: Operand, lstm: LstmOperands, values: Values) -> None:
        super().__init__(op, x, lstm, values)
        plain = multiplication(op).rounding
        rounding = round_narrow if x.type == "INT16" else plain
        self.bits = 8 * x.dtype.itemsize
        self.scale_input, self.scale_recurrence = (
            Scaler(scales(matrices) * np.float64(vector.scale) / _GATE_SCALE, rounding)  # LiteRT's is float32
            for matrices, vector in ((lstm.weights, x), (lstm.recurrent, lstm.output_state))
        )
        self.scale_kept = Scaler(2.0**-15, plain)
        self.scale_added = Scaler(2.0**-30 / float(lstm.cell_state.scale), plain)
        self.scale_hidden = Scaler(2.0**-30 / float(lstm.output_state.scale), plain)
        self.logistic = squash_table(transcendental.logistic_int16)
        self.activation = squash_table(transcendental.tanh_int16, 0, 0)
        shift = self.exponent + 12
        self.squash_cell = squash_table(transcendental.tanh_int16, 3 if shift < 0 else 0, abs(shift))

    def form(self) -> Cell:
        math = IntegerLstmMath(
            inputs=self.scale_input.multipliers,
            recurrent=self.scale_recurrence.multipliers,
            recurrent_bits=16,
            kept=self.scale_kept.multipliers[0],
            added=self.scale_added.multipliers[0],
            cell_clip=self.cell_clip,
            hidden=self.scale_hidden.multipliers[0],
            hidden_zero_point=self.output_zero_point,
        )
        return self.integer_form(math, {})

    def add_recurrence(self, fed: Array, h: Array) -> Array:
        return saturate(fed + saturate(self.scale_recurrence(self.recur(h)), 16), 16)

    def update(self, c: Array, forget: Array, admit: Array, candidate: Array) -> Array:
        kept, added = self.scale_kept(forget * c), saturate(self.scale_added(admit * candidate), 16)
        return clip(saturate(kept + added, 16), self.cell_clip)

    def emit(self, c: Array, output_gate: Array) -> Array:
        hidden = self.scale_hidden(output_gate * self.squash_cell(c))
        return saturate(hidden + self.output_zero_point, self.bits)

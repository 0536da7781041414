"""LiteRT's "8x8->8" LSTM: every product is rounded to int8, and the rest is done in float32.

Its twelve intermediates give each gate three quantisations: of the sum, of the input's product and of the
recurrent product.
"""

import numpy as np

from tflrun.forms.recurrent import (
    OUTPUT,
    VARIANCE_FLOOR,
    ByteLstmMath,
    Cell,
    Detour,
    IntegerLstmMath,
    Multiplier,
)
from tflrun.numerics.fixed_point import round_half_away, rounding_shift, saturate
from tflrun.numerics.float_functions import correctly_rounded, logistic
from tflrun.numerics.requantize import round_narrow
from tflrun.ops.recurrent._lstm_integer import FixedPointCell, cell_exponent, intermediates, squash_table
from tflrun.ops.recurrent._lstm_operands import LstmOperands
from tflrun.ops.recurrent._products import LinearMap, Scaler, Values, check_quantized, integer_product, scales
from tflrun.prepare import Array, Op, Operand
from tflrun.prepare.checks import require

INTERMEDIATE_COUNT = 12


class ByteCell(FixedPointCell):
    @staticmethod
    def check(op: Op, x: Operand, lstm: LstmOperands) -> None:
        FixedPointCell.check(op, x, lstm)
        require(
            lstm.coupled and lstm.norms and lstm.projection and not lstm.peepholes,
            "with 12 intermediates it needs layer norm and a projection, and no input gate or peephole",
        )
        require(
            cell_exponent(lstm.cell_state) == -15, "with 12 intermediates the cell state's scale is 2^-15"
        )
        check_quantized(*intermediates(op)[3:])

    def __init__(self, op: Op, x: Operand, lstm: LstmOperands, values: Values) -> None:
        super().__init__(op, x, lstm, values)
        assert lstm.projection is not None
        sums, of_input, of_state = (intermediates(op)[3 + offset :: 3] for offset in range(3))
        self.fed = _ThroughBytes(self.weigh, self.input_scales, of_input, sums)
        self.recurred = _ThroughBytes(self.recur, self.recurrent_scales, of_state, sums)
        self.logistic, self.activation = squash_table(_logistic), squash_table(_tanh, 12)
        self.squash_cell = squash_table(_tanh, 15)
        self.project = integer_product([values[lstm.projection]], "INT16", 0)
        self.scale_projection = Scaler(
            lstm.projection.scale / lstm.output_state.scale * 2.0**-15, round_narrow
        )
        if op.options.cell_clip >= 1:
            self.cell_clip = 0

    def form(self) -> Cell:
        common = IntegerLstmMath(
            inputs=self.fed.to_bytes.multipliers,
            recurrent=self.recurred.to_bytes.multipliers,
            recurrent_bits=8,
            kept=Multiplier("rounding_shift", 1, -15),
            added=Multiplier("rounding_shift", 1, -15),
            cell_clip=self.cell_clip,
            hidden=Multiplier("rounding_shift", 1, -15),
            hidden_zero_point=0,
            projection=self.scale_projection.multipliers[0],
            zero_point=self.output_zero_point,
            projection_clip=self.projection_clip,
        )
        with np.errstate(invalid="ignore"):  # what these become depends on the CPU
            undefined, overflowed = _to_int16(np.array([np.nan, 2**63], np.float32)).tolist()
        norm_scales = tuple(float(norm.scale) for norm in self.lstm.norms)
        math = ByteLstmMath(
            common, self.fed.detours, self.recurred.detours, norm_scales, undefined, overflowed
        )
        cell = self.integer_form(common, {})
        assert cell.projection is not None
        return cell._replace(math=math, projection=cell.projection._replace(type="INT16"))

    def feed(self, x: Array, auxiliary: Array | None) -> Array:
        return self.fed(x)

    def add_recurrence(self, fed: Array, h: Array) -> Array:
        recurrence = self.recurred(h)
        # LiteRT reads this gate's multiplier from the wrong place, and gets about 0.
        recurrence[:, OUTPUT] = 0
        return saturate(fed + recurrence, 16)

    def normalize(self, gate: int, total: Array) -> Array:
        x, scale = total.astype(np.float32), self.lstm.norms[gate].scale
        # A running sum adds in the order that C does; `sum` would pair its terms.
        mean, mean_square = (terms.cumsum(1)[:, -1:] / x.shape[1] for terms in (x, x * x))
        variance = mean_square - mean * mean
        unit = (x - mean) * (1 / np.sqrt(np.where(variance == 0, np.float32(VARIANCE_FLOOR), variance)))
        weighted = unit * self.norms[gate] * scale + self.biases[gate].astype(np.float32) * (scale / 1024)
        return _to_int16(weighted * 4096)

    def emit(self, c: Array, output_gate: Array) -> Array:
        hidden = rounding_shift(output_gate * self.squash_cell(c), 15)
        return self.finish_projection(self.scale_projection(self.projection_bias + self.project(hidden)))


class _ThroughBytes:
    def __init__(self, product: LinearMap, scale: Array, steps: list[Operand], sums: list[Operand]) -> None:
        self.product, self.zero_points = product, np.array([[step.zero_point] for step in steps])
        self.to_bytes, self.to_sums = Scaler(scale / scales(steps)), Scaler(scales(steps) / scales(sums))
        self.detours = tuple(map(Detour, (step.zero_point for step in steps), self.to_sums.multipliers))

    def __call__(self, x: Array) -> Array:
        return self.to_sums(saturate(self.to_bytes(self.product(x)) + self.zero_points, 8) - self.zero_points)


def _to_int16(real: Array) -> Array:
    return saturate(round_half_away(real).astype(np.int64), 16)


def _logistic(x: Array) -> Array:
    return _truncate(logistic(x.astype(np.float32) / 4096, correctly_rounded(np.exp)))


def _tanh(x: Array, fraction_bits: int) -> Array:
    return _truncate(correctly_rounded(np.tanh)(x.astype(np.float32) / 2**fraction_bits))


def _truncate(real: Array) -> Array:
    return saturate((real * 32768).astype(np.int64), 16)

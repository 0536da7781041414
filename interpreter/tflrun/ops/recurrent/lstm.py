"""The LSTM operators: one step, a sequence, and a sequence in both directions."""

from tflrun.numerics.requantize import Rounding, round_twice_up
from tflrun.ops.recurrent._lstm_basic import basic_lstm
from tflrun.ops.recurrent._lstm_bytes import INTERMEDIATE_COUNT, ByteCell
from tflrun.ops.recurrent._lstm_cell import LstmCell, RealCell
from tflrun.ops.recurrent._lstm_integer import IntegerCell, MicroCell
from tflrun.ops.recurrent._lstm_operands import PARAMETER_COUNT, LstmOperands
from tflrun.ops.recurrent._sequence import RecurrentLayer, both_ways, one_way
from tflrun.prepare import Kernel, Op, Operand, operator
from tflrun.prepare.checks import require
from tflrun.prepare.target import overridable
from tflrun.prepare.types import HALVES

_TYPES = ("FLOAT32", *HALVES, "INT8", "INT16")


@operator("LSTM", types=(*_TYPES, "UINT8"), outputs=None, widens=True, stateful=True)
def lstm(op: Op, x: Operand, *others: Operand | None) -> Kernel:
    if op.options.kernel_type == "BASIC":
        return basic_lstm(op, x, others, basic_rounding)
    x.require_type(*_TYPES)
    x.require_rank(2)
    require(len(op.outputs) == 1, f"the full kernel has 1 output, not {len(op.outputs)}")
    return _unidirectional(op, x, others, time_major=True)


@operator("UNIDIRECTIONAL_SEQUENCE_LSTM", types=_TYPES, widens=True, stateful=True)
def sequence_lstm(op: Op, x: Operand, *others: Operand | None) -> Kernel:
    x.require_rank(3)
    return _unidirectional(op, x, others, op.options.time_major)


@operator("BIDIRECTIONAL_SEQUENCE_LSTM", types=("FLOAT32", *HALVES), outputs=None, widens=True, stateful=True)
def bidirectional_lstm(op: Op, x: Operand, *others: Operand | None) -> Kernel:
    require(len(others) == 47, f"it takes 48 inputs, not {len(others) + 1}")
    parameters = others[:PARAMETER_COUNT], others[PARAMETER_COUNT:34]
    states, second, auxiliary = (others[34:36], others[36:38]), others[38], (others[39:43], others[43:])
    require(any(auxiliary[0]) == any(auxiliary[1]), "only one direction has auxiliary weights")

    def layer(way: int, x: Operand, second: Operand | None) -> RecurrentLayer:
        return _layer(op, x, LstmOperands.of(parameters[way], states[way], auxiliary=auxiliary[way]), second)

    return both_ways(op, (x, *others), second, any(auxiliary[0]), layer)


def _unidirectional(op: Op, x: Operand, others: tuple[Operand | None, ...], time_major: bool) -> Kernel:
    require(len(others) in (19, 23), f"it takes 20 or 24 inputs, not {len(others) + 1}")
    lstm = LstmOperands.of(others[:PARAMETER_COUNT], others[PARAMETER_COUNT:19], norms=others[19:])
    return one_way(op, (x, *others), _layer(op, x, lstm), time_major)


def _layer(op: Op, x: Operand, lstm: LstmOperands, second: Operand | None = None) -> RecurrentLayer:
    lstm.check_shapes(x, second)
    require(op.options.cell_clip >= 0 and op.options.proj_clip >= 0, "a clip must not be negative")
    cell = RealCell if x.type == "FLOAT32" else integer_cell(op, x, lstm)
    cell.check(op, x, lstm)
    return RecurrentLayer(
        lambda values: cell(op, x, lstm, values),
        parameters=[*lstm.matrices, *lstm.offsets, *lstm.factors],
        states=[lstm.output_state, lstm.cell_state],
        widths=(lstm.width, lstm.cells),
        sums=4 * lstm.cells + lstm.width,
        has_form=cell in (RealCell, IntegerCell, ByteCell, MicroCell),
    )


@overridable
def integer_cell(op: Op, x: Operand, operands: LstmOperands) -> type[LstmCell]:
    if x.type == "INT16":  # which only TFLite Micro has
        return MicroCell
    return ByteCell if len(op.operator.intermediates) == INTERMEDIATE_COUNT else IntegerCell


@overridable
def basic_rounding(op: Op, x: Operand, weights: Operand) -> Rounding:
    """Of the basic kernel's gate sums."""
    return round_twice_up

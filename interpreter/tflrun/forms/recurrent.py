"""Forms of recurrent layers."""

from collections.abc import Callable
from typing import NamedTuple

from tflrun.prepare import Array, Form, Operand

Multiplier = tuple[int, int]  # and its shift, as `fixed_point.multiply` takes them


class Lstm(Form):
    """A plain float32 LSTM, run forwards. The weights are constants, and both states are variables.

    Each tuple is in the order input, forget, cell, output. With `sum = bias + weights @ x + recurrent @ h`:

        c = clip(logistic(sum[forget]) * c + logistic(sum[input]) * tanh(sum[cell]), -cell_clip, cell_clip)
        h = logistic(sum[output]) * tanh(c)

    The output holds every step's `h`, laid out like the input.
    """

    input: (
        Operand  # [steps, batch, depth] if time major, else [batch, steps, depth]; [batch, depth] is one step
    )
    weights: tuple[Operand, ...]  # [cells, depth]
    recurrent: tuple[Operand, ...]  # [cells, cells]
    biases: tuple[Operand, ...]  # [cells]
    output_state: Operand  # h: batch * cells elements, updated in place
    cell_state: Operand  # c: likewise
    time_major: bool
    cell_clip: float  # infinite where nothing is clipped


class HybridLstm(Form):
    """A plain float32 LSTM whose weights are signed bytes. Each `x` and `h` is quantised to meet them."""

    layer: Lstm
    asymmetric: bool


class CellMath(NamedTuple):
    """Rescalings in an int8 LSTM. Each gate's sum, and the new cell state, saturate to int16."""

    inputs: tuple[Multiplier, ...]  # for each gate, of `bias + weights @ x`; saturated to int16
    recurrent: tuple[Multiplier, ...]  # of `recurrent @ h`
    recurrent_bits: int  # to which that is saturated
    kept: Multiplier  # of `forget * c`
    added: Multiplier  # of `input * cell`; saturated to int16
    cell_clip: int  # 0 where nothing is clipped
    hidden: Multiplier  # of `output * tanh(c)`
    zero_point: int  # of that


class IntegerLstm(Form):
    """A plain LSTM on int8, with an int16 cell state."""

    layer: Lstm
    # The functions are of int16: the gates' logistic and tanh, and the cell state's tanh.
    arithmetic: Callable[[], tuple[CellMath, tuple[Callable[[Array], Array], ...]]]


class SvdfMath(NamedTuple):
    to_state: Multiplier  # of `features @ x`, which is saturated before it gets its zero point
    state_zero_point: int
    to_output: Multiplier
    zero_point: int


class Svdf(Form):
    """On int8. The weights are constants, and the state is a variable."""

    input: Operand  # [batch, depth]
    features: Operand  # [filters, depth]
    times: Operand  # [filters, memory], in the state's type
    bias: Operand | None  # [units]
    state: Operand  # [batch, filters * memory], oldest first
    math: SvdfMath


WITH_STATE = (Lstm, HybridLstm, IntegerLstm, Svdf)

"""Forms of recurrent layers."""

from __future__ import annotations

from typing import NamedTuple

from tflrun.prepare import Operand


class Lstm(NamedTuple):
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

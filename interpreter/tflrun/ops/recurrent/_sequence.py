"""Running a cell over a sequence, in one direction or in both."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tflrun.forms.recurrent import Cell, Recurrence, Scan
from tflrun.ops.recurrent._products import Values
from tflrun.prepare import Array, Kernel, Op, Operand, Shape
from tflrun.prepare.checks import require, same_type

_STEP_WORK = 30_000  # a step is up to a few hundred NumPy calls, however small its arrays
_SUM_WORK, _SUM_BYTES = 10, 48


class NumpyCell(Protocol):
    def feed(self, x: Array, auxiliary: Array | None) -> Array:
        """What the inputs contribute, for all steps at once."""

    def step(self, fed: Array, states: Sequence[Array]) -> Sequence[Array]:
        """The next states, each `[batch, width]`. The first is also the output."""

    def form(self) -> Cell:
        """The same step, for the compiled backend."""


class RecurrentLayer(NamedTuple):
    """A cell that has been checked, and is built once its parameters have values."""

    build: Callable[[Values], NumpyCell]
    parameters: Sequence[Operand]
    states: Sequence[Operand]
    widths: Shape  # of the states
    sums: int  # how many a step works out for each sequence of the batch
    remembers: bool = True  # whether states that are variables keep their last values
    has_form: bool = True


def one_way(op: Op, operands: Sequence[Operand | None], layer: RecurrentLayer, time_major: bool) -> Kernel:
    """The first operand is the sequence. At rank 2 it is a single step."""
    x = operands[0]
    assert x is not None
    same_type(x, op.output)
    scan = _scanner(op, x, layer, time_major)
    shape = (*x.shape[:-1], layer.widths[0])

    def run(*arrays: Array) -> Array:
        return scan(dict(zip(operands, arrays, strict=False)), arrays[0], None)

    form = _form([layer], [(x,)], time_major)
    return op.result(run, shape, form=form, **_cost(x, [layer], time_major))


def both_ways(
    op: Op,
    operands: Sequence[Operand | None],
    second: Operand | None,
    weighted: bool,
    make_layer: Callable[[int, Operand, Operand | None], RecurrentLayer],
) -> Kernel:
    """`make_layer(direction, input, auxiliary input)` gives the forward layer for 0 and the backward for 1.

    If the `second` input has weights, both cells read it beside the first. If not, it is the backward
    cell's only input, as where the two directions of one layer feed those of the next.
    """
    x, time_major, merged = operands[0], op.options.time_major, op.options.merge_outputs
    assert x is not None
    x.require_rank(3)
    same_type(x, second, *op.outputs)
    if second is not None:
        require(second.rank == 3, f"the second input must have rank 3, not {second.rank}")
        second.require_shape(*x.shape[:2], second.shape[2])
    require(second or not weighted, "there are auxiliary weights, but no auxiliary input")
    require(
        len(op.outputs) == 2 - merged, f"with merge_outputs={merged} it cannot have {len(op.outputs)} outputs"
    )
    auxiliary, backward_x = (second, x) if weighted else (None, second or x)
    layers = [make_layer(0, x, auxiliary), make_layer(1, backward_x, auxiliary)]
    forward, backward = (_scanner(op, x, layer, time_major, bool(way)) for way, layer in enumerate(layers))
    widths = [layer.widths[0] for layer in layers]

    def run(*arrays: Array) -> list[Array]:
        values = dict(zip(operands, arrays, strict=False))
        extra = values[auxiliary] if auxiliary else None
        outputs = [forward(values, values[x], extra), backward(values, values[backward_x], extra)]
        return [np.concatenate(outputs, axis=2)] if merged else outputs

    shapes = [(*x.shape[:2], width) for width in ([sum(widths)] if merged else widths)]
    inputs = [(main, auxiliary) if auxiliary else (main,) for main in (x, backward_x)]
    return op.results(run, shapes, form=_form(layers, inputs, time_major), **_cost(x, layers, time_major))


def _form(
    layers: Sequence[RecurrentLayer], inputs: Sequence[tuple[Operand, ...]], time_major: bool
) -> Recurrence | None:
    if not all(layer.has_form and all(x.is_constant for x in layer.parameters) for layer in layers):
        return None

    def scan(way: int, layer: RecurrentLayer) -> Scan:
        cell = functools.cache(lambda: layer.build({x: x.value for x in layer.parameters}).form())
        return Scan(cell, inputs[way], tuple(layer.states), bool(way), layer.remembers)

    scans = tuple(scan(way, layer) for way, layer in enumerate(layers))
    steps, batch = _steps_and_batch(inputs[0][0], time_major)
    return Recurrence(scans, steps, batch, time_major)


def _steps_and_batch(x: Operand, time_major: bool) -> Shape:
    if x.rank == 2:
        return 1, x.shape[0]
    return x.shape[:2] if time_major else x.shape[1::-1]


def _scanner(
    op: Op, x: Operand, layer: RecurrentLayer, time_major: bool, backwards: bool = False
) -> Callable[..., Array]:
    steps, batch = _steps_and_batch(x, time_major)
    for state, width in zip(layer.states, layer.widths, strict=True):
        require(
            state.size == batch * width,
            f"the state {state} has shape {list(state.shape)}, but a batch of {batch} needs {[batch, width]}",
        )
    # The two directions may share a constant and scale it differently.
    built = op.precompute(
        lambda *arrays: layer.build(dict(zip(layer.parameters, arrays, strict=True))),
        *layer.parameters,
        key=backwards,
    )

    def by_step(sequence: Array) -> Array:
        """A view, in the order of the steps."""
        view = sequence[None] if sequence.ndim == 2 else sequence if time_major else sequence.swapaxes(0, 1)
        return view[::-1] if backwards else view

    def scan(values: Values, x: Array, auxiliary: Array | None) -> Array:
        cell = built(*(values[parameter] for parameter in layer.parameters))
        states: Sequence[Array] = [
            values[s].reshape(batch, width) for s, width in zip(layer.states, layer.widths, strict=True)
        ]
        outputs = np.empty((*x.shape[:-1], layer.widths[0]), x.dtype)
        fed = cell.feed(by_step(x), None if auxiliary is None else by_step(auxiliary))
        written = by_step(outputs)
        for step in range(steps):
            states = cell.step(fed[step], states)
            written[step] = states[0]
        for state, value in zip(layer.states, states, strict=True):
            if layer.remembers and state.is_variable:
                values[state][...] = value.reshape(state.shape)
        return outputs

    return scan


def _cost(x: Operand, layers: Sequence[RecurrentLayer], time_major: bool) -> dict[str, int]:
    steps, batch = _steps_and_batch(x, time_major)
    weights = sum(parameter.size for layer in layers for parameter in layer.parameters if parameter.rank == 2)
    sums = steps * batch * sum(layer.sums for layer in layers)
    return {
        "macs": steps * batch * weights,
        # A step reads every weight for few rows, so memory sets its pace.
        "work": steps * (len(layers) * _STEP_WORK + weights // 32) + sums * _SUM_WORK,
        "scratch_bytes": sums * _SUM_BYTES + 8 * weights,
    }

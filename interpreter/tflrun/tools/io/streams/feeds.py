"""Cuts steps into the values that a tensor takes, call by call."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tflparse import InputError
from tflrun.engine.feeds import with_batch_axis
from tflrun.prepare import Array, Shape
from tflrun.prepare.checks import fits
from tflrun.tools.io.files import naming
from tflrun.tools.io.inputs.preparation import as_input
from tflrun.tools.io.ports import Port
from tflrun.tools.io.streams.steps import Steps
from tflrun.tools.io.streams.windows import windows


class Fit(NamedTuple):
    """How steps fill a tensor."""

    size: int  # of the window, in steps
    shape: Shape
    is_time_last: bool = False

    def value(self, window: Array) -> Array:
        return (window.reshape(self.size, -1).T.copy() if self.is_time_last else window).reshape(self.shape)


def fit_of(step: Shape, port: Port, open_size: int = 1) -> Fit | None:
    """None if such steps do not fill it. A dynamic size, but the batch's, takes `open_size` of them."""
    is_batch = len(port.shape) > 1 and fits(step, port.shape) and port.shape[0] < 0 and step[0] > 1
    if is_batch:
        return Fit(1, step)
    shape = [1 if size < 0 and not axis and port.shape[1:] else size for axis, size in enumerate(port.shape)]
    if shape.count(-1) > 1:
        return Fit(1, with_batch_axis(step, port.tensor))
    each, fixed = math.prod(step), abs(math.prod(shape))
    if not each or not fixed or (open_size * each % fixed if -1 in shape else fixed % each):
        return None
    shape = [open_size * each // fixed if size < 0 else size for size in shape]
    count = math.prod(shape) // each
    sizes, own = ([size for size in sizes if size > 1] for sizes in (shape, step))
    tails = [sizes[at:] for at in range(len(sizes) + 1)]
    if len(sizes) < 2 or own in tails or (len(own) == 1 and each in map(math.prod, tails)):
        return Fit(count, tuple(shape))
    return Fit(count, tuple(shape), is_time_last=True) if sizes == [*own, count] else None


def required_fit(steps: Steps, port: Port, open_size: int | None = None) -> Fit:
    """By default, a dynamic size takes one row, or a second of sound."""
    usual = int(1 / steps.period) if steps.unit == "sample" else 1
    if fit := fit_of(steps.shape, port, open_size or usual):
        return fit
    raise InputError(
        f"{steps.source}: {steps.unit}s of shape {list(steps.shape)} do not fill {port}, alone or together"
    )


class Feed(Iterable[Array]):
    """An input's values. Each call's window starts `hop` steps after the one before, or where that ends."""

    def __init__(self, port: Port, steps: Steps, fit: Fit, quantize: bool) -> None:
        steps.pad(fit.size, port.limits)
        if (count := len(steps.first(fit.size))) < fit.size:
            raise InputError(f"{steps.source} has {count:,} {steps.unit}s, and {port} takes {fit.size:,}")
        self.port, self.steps, self.fit, self.hop = port, steps, fit, fit.size
        self._quantize = quantize or steps.are_real

    def _converted(self, values: Array) -> Array:
        with naming(self.steps.source):
            return as_input(values, self.port, self._quantize).reshape(values.shape)

    def first(self) -> Array:
        """The first call's value, which no hop changes."""
        return self._converted(self.fit.value(self.steps.first(self.fit.size)))

    def is_single(self) -> bool:
        return len(self.steps.first(self.fit.size + 1)) == self.fit.size

    def __iter__(self) -> Iterator[Array]:
        quantization = self.port.tensor.quantization
        if quantization and quantization.scale.size > 1:  # which needs the tensor's own shape
            return map(self._converted, map(self.fit.value, windows(self.steps, self.fit.size, self.hop)))
        return map(self.fit.value, windows(map(self._converted, self.steps), self.fit.size, self.hop))

    def times(self) -> Iterator[float]:
        """Where each call's window starts."""
        stride = self.hop * self.steps.period
        starts, divisor = itertools.count(0, stride.numerator), stride.denominator
        return (start / divisor for start in starts) if self.steps.is_timed or divisor > 1 else starts

    def opening_note(self, cut: str | None = None) -> str:
        """What is done to the file, and how it is cut."""
        cut = cut or f"{self._span(self.fit.size)} a call, with a hop of {self._span(self.hop)}"
        done = self.steps.done + ["transposed, as time seems to be its last axis"] * self.fit.is_time_last
        return f"{self.steps.source} -> {self.port}: {'; '.join([*done, cut])}"

    def closing_notes(self) -> list[str]:
        """Of the steps that only a last, incomplete window would have had."""
        spare = (self.steps.count - self.fit.size) % self.hop
        count = max(spare - max(self.hop - self.fit.size, 0), 0)
        return [f"{self.steps.source}: {self._span(count)} at the end, too few for a call"] * bool(count)

    def _span(self, count: int) -> str:
        duration = f" ({float(1000 * count * self.steps.period):.6g} ms)" * self.steps.is_timed
        return f"{count:,} {self.steps.unit}{'s' * (count != 1)}{duration}"

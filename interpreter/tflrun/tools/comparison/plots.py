"""Where the marks of a comparison's plots go. Heights run from 0 to 1, and taller is always worse."""

import math
import statistics
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from tflrun.tools.comparison.result import Layer
from tflrun.tools.differences import Difference

_MOST_COLUMNS = 90  # so that each is wide enough for a mouse
_MOST_TICKS = 6

Mark = float | str  # a level, or what no axis has a place for: "equal", "infinite" or "nan"


class Scale(NamedTuple):
    """A level is a logarithm of the error: a power of ten, or the negated decibels over twenty."""

    title: str
    level: Callable[[Difference], float | None]  # None where the figure does not apply
    tick: Callable[[int], str]
    beyond: str = "≤≥"  # the signs for a tick that stands for all that lies below it, and above it
    mild: float = math.inf  # the axis starts no higher, or noise throughout would make short bars


class Column(NamedTuple):
    """Consecutive layers, shown by the worst of their figures."""

    layers: Sequence[Layer]
    peaks: list[Layer]  # those that the marks come from
    own: set[Mark]
    total: set[Mark]


class Plot(NamedTuple):
    title: str
    ticks: list[tuple[float, str]]
    columns: list[Column]


def _power(exponent: int) -> str:
    return f"{10**exponent:g}" if -4 < exponent < 5 else f"1e{exponent}"


def _log(error: float | None) -> float | None:
    return None if error is None else math.log10(error) if error else -math.inf


_NOISE = Scale("Signal-to-noise ratio", lambda d: -d.snr_db / 20, lambda level: f"{-20 * level} dB", "≥≤", -2)
_ERROR = Scale("Largest error", lambda d: _log(d.max_error), _power)
_STEPS = Scale("Largest error, in steps", lambda d: _log(d.max_steps), _power, mild=0)


def plots(layers: Sequence[Layer], alone: Collection[int]) -> list[Plot]:
    """The layers at the positions `alone` share their column with no other."""
    if not layers:
        return []
    share = math.ceil(len(layers) / _MOST_COLUMNS)
    cuts = sorted({*range(0, len(layers), share), len(layers), *alone, *(at + 1 for at in alone)})
    runs = [layers[start:end] for start, end in pairwise(cuts)]
    totals = [layer.accumulated for layer in layers]
    in_steps = 2 * sum(total.saturated is not None for total in totals) >= len(totals)  # mostly quantised
    in_values = not in_steps or any(total.max_error and total.max_steps is None for total in totals)
    return [_plot(scale, runs) for scale in [_NOISE, *[_STEPS] * in_steps, *[_ERROR] * in_values]]


def _plot(scale: Scale, runs: list[Sequence[Layer]]) -> Plot:
    columns = [_column(scale, run) for run in runs]
    levels = [mark for column in columns for mark in column.own | column.total if not isinstance(mark, str)]
    if not levels:
        return Plot(scale.title, [], columns)
    # Layers that only copy are all but exact, and would flatten the rest; so would one vast error.
    usual = statistics.median_high(levels)
    bottom = math.floor(min(scale.mild, *(level - 0.1 for level in levels if level > usual - 2.5)))
    top = max(math.ceil(min(max(levels), usual + 12)), bottom + 2)
    stride = math.ceil((top - bottom) / (_MOST_TICKS - 1))
    bottom, top = bottom // stride * stride, math.ceil(top / stride) * stride

    def heights(marks: set[Mark]) -> set[Mark]:
        return {x if isinstance(x, str) else min(max((x - bottom) / (top - bottom), 0), 1) for x in marks}

    signs = {bottom: scale.beyond[0] * (min(levels) < bottom), top: scale.beyond[1] * (max(levels) > top)}
    ticks = [
        ((level - bottom) / (top - bottom), signs.get(level, "") + scale.tick(level))
        for level in range(bottom, top + 1, stride)
    ]
    columns = [each._replace(own=heights(each.own), total=heights(each.total)) for each in columns]
    return Plot(scale.title, ticks, columns)


def _column(scale: Scale, run: Sequence[Layer]) -> Column:
    own, own_peaks = _peaks(scale, [(layer, layer.isolated) for layer in run if layer.isolated])
    total, total_peaks = _peaks(scale, [(layer, layer.accumulated) for layer in run])
    peaks = {layer.label: layer for layer in (*own_peaks, *total_peaks)}
    return Column(run, list(peaks.values()) or [run[0]], own, total)


def _peaks(scale: Scale, measured: list[tuple[Layer, Difference]]) -> tuple[set[Mark], list[Layer]]:
    """The first NaN, the first infinity and the highest level, and whose they are. Or all are equal."""
    if measured and not any(difference.max_error for _, difference in measured):
        return {"equal"}, []
    peaks: dict[Mark, Layer] = {}
    finite: dict[float, Layer] = {}
    for layer, difference in measured:
        level = scale.level(difference)
        if math.inf in (level, difference.max_error):
            peaks.setdefault("nan" if difference.has_nan else "infinite", layer)
        elif level is not None and math.isfinite(level):
            finite.setdefault(level, layer)
    if finite:
        peaks[max(finite)] = finite[max(finite)]
    return set(peaks), list(peaks.values())

"""A comparison as one HTML page, with plots drawn in SVG and no script. The terminal shares its table."""

import math
import statistics
from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import NamedTuple

from tflparse.extras import require
from tflrun.tools.comparison.result import Comparison, Layer
from tflrun.tools.differences import Difference

COLUMNS = ("error", "steps", "SNR dB", "cosine", "own steps", "own SNR dB", "own cosine", "saturated")
_FLOOR_DB = -60.0


class Plot(NamedTuple):
    """Heights run from 0 to 1, with None for a layer that has no such figure."""

    title: str
    ticks: list[tuple[float, str]]
    bars: list[float | None]  # each layer on its own
    dots: list[float | None]  # accumulated


def render_page(comparison: Comparison, title: str, inputs: Sequence[str] = ()) -> str:
    """`inputs` are lines that say which input was used, and how it was prepared."""
    jinja2 = require("jinja2", extra="html")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string((files(__package__) / "page.html").read_text(encoding="utf-8"))
    layers = comparison.layers
    has_steps = any(layer.accumulated.max_steps is not None for layer in layers)
    plots = [_noise_plot(layers), _error_plot(layers, has_steps)]
    page: str = template.render(
        title=title, comparison=comparison, inputs=inputs, plots=plots, columns=COLUMNS, figures=figures
    )
    return page.encode(errors="backslashreplace").decode()  # names need not be UTF-8


def figures(layer: Layer) -> list[str]:
    """One for each column. The first four are accumulated; "own" ones are of the layer in isolation."""
    total = layer.accumulated
    own = _measures(layer.isolated) if layer.isolated else ["-"] * 3
    saturated = "-" if total.saturated is None else f"{total.saturated:.1%}"
    return [f"{total.max_error:.3g}", *_measures(total), *own, saturated]


def _measures(difference: Difference) -> list[str]:
    steps = "-" if difference.max_steps is None else f"{difference.max_steps:.1f}"
    snr = f"{difference.snr_db:.1f}" if difference.max_error else "equal"
    return [steps, snr, f"{difference.cosine:.4f}"]


def _plot(
    title: str,
    layers: Sequence[Layer],
    height: Callable[[Difference], float | None],
    ticks: list[tuple[float, str]],
) -> Plot:
    bars = [height(layer.isolated) if layer.isolated else None for layer in layers]
    return Plot(title, ticks, bars, [height(layer.accumulated) for layer in layers])


def _measured(layers: Sequence[Layer]) -> list[Difference]:
    return [found for layer in layers for found in (layer.accumulated, layer.isolated) if found]


def _noise_plot(layers: Sequence[Layer]) -> Plot:
    """Upside down, so that the worst layer is the tallest."""
    levels = [found.snr_db for found in _measured(layers)]
    finite = [max(level, _FLOOR_DB) for level in levels if math.isfinite(level)] or [40]
    # Layers that only copy are all but exact, and would flatten the rest.
    shown = [level for level in finite if level < statistics.median_low(finite) + 40]
    step = 20 if max(shown) - min(shown) < 100 else 60
    best = step * (math.floor(max(shown) / step) + 1)
    worst = min(step * math.floor(min(shown) / step), best - 2 * step)

    def height(snr_db: float) -> float:
        return min(max((best - snr_db) / (best - worst), 0.0), 1.0)

    ticks = [(height(level), f"{level} dB") for level in range(worst, best + 1, step)]
    return _plot("Signal-to-noise ratio (taller is worse)", layers, lambda d: height(d.snr_db), ticks)


def _error_plot(layers: Sequence[Layer], in_steps: bool) -> Plot:
    def error(difference: Difference) -> float | None:
        return difference.max_steps if in_steps else difference.max_error

    logs = [math.log10(value) for d in _measured(layers) if (value := error(d)) and value < math.inf]
    top = math.floor(max(logs, default=0)) + 1
    bottom = min(-1, top - 1) if in_steps else top - 5
    stride = (top - bottom + 5) // 6

    def height(difference: Difference) -> float | None:
        value = error(difference)
        return value and min(max((math.log10(value) - bottom) / (top - bottom), 0.0), 1.0)

    powers = range(bottom, top + 1, stride)
    ticks = [((p - bottom) / (top - bottom), f"{10**p:g}" if -4 < p < 5 else f"1e{p}") for p in powers]
    return _plot("Largest error" + (", in steps" if in_steps else ""), layers, height, ticks)

"""A layer's figures as text, for the terminal and the page alike."""

from tflrun.tools.comparison.verdict import Layer
from tflrun.tools.differences import Difference

COLUMNS = ("error", "steps", "SNR dB", "cosine", "own steps", "own SNR dB", "own cosine", "saturated")


def figures(layer: Layer) -> list[str]:
    """One for each column. The first four are accumulated; "own" ones are of the layer in isolation."""
    total = layer.accumulated
    own = _measures(layer.isolated) if layer.isolated else ["-"] * 3
    return [f"{total.max_error:.3g}", *_measures(total), *own, _shown(total.saturated, ".1%")]


def _measures(difference: Difference) -> list[str]:
    snr = f"{difference.snr_db:.1f}" if difference.max_error else "equal"
    return [_shown(difference.max_steps, ".1f"), snr, f"{difference.cosine:.4f}"]


def _shown(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)

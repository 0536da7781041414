"""A comparison as one HTML page, with plots drawn in SVG and no script. The terminal shares its table."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from tflparse.extras import require
from tflparse.names import printable, shortened
from tflrun.tools.comparison.plots import plots
from tflrun.tools.comparison.result import Comparison, Layer, Output
from tflrun.tools.comparison.verdict import innocence
from tflrun.tools.differences import Difference

COLUMNS = ("error", "steps", "SNR dB", "cosine", "own steps", "own SNR dB", "own cosine", "saturated")
_MANY_LAYERS = 100


def render_page(comparison: Comparison, title: str, inputs: Sequence[str] = ()) -> str:
    """`inputs` are lines that say which input was used, and how it was prepared."""
    # Nothing but a pass by both accounts may look like one.
    outcome = "failed" if comparison.outcome == "passed" and not comparison.passed else comparison.outcome
    places = {layer.label: place for place, layer in enumerate(comparison.layers)}
    is_large = len(places) > _MANY_LAYERS
    by_guilt = sorted(comparison.layers, key=innocence)
    suspects = [layer for layer in by_guilt if layer.fault or layer.accumulated.max_error]
    ranked = {layer.label: layer for layer in (comparison.worst, *suspects) if layer}
    ranks = dict(zip(ranked, range(1, 11 if is_large else 4), strict=False))
    types: dict[str, list[Layer]] = {}
    for layer in by_guilt:
        types.setdefault(layer.operator, []).append(layer)
    outputs = sorted(comparison.outputs, key=_output_innocence)
    are_outputs_equal = all(each.difference and not each.difference.max_error for each in outputs)
    page: str = _template().render(
        title=title,
        inputs=inputs,
        comparison=comparison,
        outcome=outcome,
        is_equal=outcome == "passed" and are_outputs_equal and not ranked and bool(places or outputs),
        outputs=outputs,
        ranked=[ranked[label] for label in ranks],
        ranks=ranks,
        places=places,
        is_large=is_large,
        types=list(types.values()),
        plots=plots(comparison.layers, [places[label] for label in ranks if label in places]),
        columns=COLUMNS,
    )
    return page


@cache
def _template() -> Any:
    jinja2 = require("jinja2", extra="html")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shortened": shortened, "figures": figures, "measures": measures}
    return environment.get_template("page.html")


def _output_innocence(output: Output) -> tuple[bool, bool, float]:
    return bool(output.difference), not output.differs, output.difference.snr_db if output.difference else 0


def figures(layer: Layer) -> list[str]:
    """One for each column. The first four are accumulated; "own" ones are of the layer in isolation."""
    total = layer.accumulated
    own = measures(layer.isolated)[1:] if layer.isolated else ["-"] * 3
    return [*measures(total), *own, "-" if total.saturated is None else f"{total.saturated:.1%}"]


def measures(difference: Difference) -> list[str]:
    """The first four columns."""
    error = "NaN" if difference.has_nan else f"{difference.max_error:.3g}"
    steps = "-" if difference.max_steps is None else f"{difference.max_steps:.1f}"
    snr = f"{difference.snr_db:.1f}" if difference.max_error else "equal"
    # The cosine leaves out what is not finite, and could look perfect.
    return [error, steps, snr, f"{difference.cosine:.4f}" if math.isfinite(difference.max_error) else "-"]

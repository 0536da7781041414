"""The README's chart."""

from matplotlib import rc_context
from matplotlib.figure import Figure


def draw(ratios: dict[str, float], path: str) -> None:
    names = sorted(ratios, key=lambda name: -ratios[name])
    figure = Figure(figsize=(7.5, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(names, [ratios[name] for name in names], color="#2f6fb3"), fmt="%.2f", padding=3)
    axes.axvline(1, color="#b3402f")
    axes.set_xlabel("compiled time / XNNPACK time (lower is better)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.08, y=0.01)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tflrun"}):
        figure.savefig(path, metadata={"Date": None})

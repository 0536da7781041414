"""How `tflrun MODEL` words classes, detections and verdicts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tflparse.names import printable
from tflrun.tools.io.ports import Port

if TYPE_CHECKING:
    from tflrun.tools.io.labels import Ranked
    from tflrun.tools.running.detections import Detection
    from tflrun.tools.running.expectations import Verdict
    from tflrun.tools.running.row_checks import Tally


def title(port: Port) -> str:
    return port.name or f"#{port.index}"


def class_name(found: Ranked | Detection) -> str:
    return printable(found.label or f"class {found.index}")


def class_lines(found: Sequence[Ranked | Detection]) -> list[str]:
    width = max(map(len, map(class_name, found)), default=0)
    lines = []
    for item in found:
        parts = [
            f"{class_name(item):{width}}",
            f"{item.score:.4f}",
            *[f"class {item.index}"] * bool(item.label),
        ]
        for name, digits in ("box", 3), ("pixels", 0):
            if sides := getattr(item, name, None):
                parts.append(" ".join([name, *(f"{side:.{digits}f}" for side in sides)]))
        lines.append("  ".join(parts))
    return lines


def in_words(verdict: Verdict | Tally | None, max_error: float = 0.0, likeness: str = "") -> str:
    if verdict is None:
        return "not checked, as no file has values for it"
    if not max_error and not verdict.outside:
        return "matches exactly"
    figures = f"largest error {max_error:.3g}{likeness}"
    tolerances = f"atol {verdict.atol:g}, rtol {verdict.rtol:g}"
    if verdict.first is None:
        return f"matches within {tolerances}; {figures}"
    where = f"in {verdict.outside:,} of its values, first at {list(verdict.first)}"
    return f"DIFFERS past {tolerances} {where}; {figures}"

"""What the rules for two models share: outputs decide, and layers say where it went wrong."""

from typing import NamedTuple

from tflrun.tools.comparison.endings import Behind
from tflrun.tools.comparison.matching import Matching
from tflrun.tools.comparison.result import Layer, Output
from tflrun.tools.comparison.side import Side


class Evidence(NamedTuple):
    subject: Side
    reference: Side
    outputs: list[Output]
    behind: Behind
    matching: Matching | None  # None where only outputs are compared

    @property
    def layers(self) -> list[Layer]:
        return self.matching.layers if self.matching else []


class Ruling(NamedTuple):
    criterion: str
    outputs: list[Output]  # these and the layers are marked where they differ
    layers: list[Layer]
    reasons: list[str]  # none for a pass
    notes: list[str]
    blamed: tuple[Layer, str] | None = None  # where the rule knows better than the layers' own figures

"""The two models, and what the diffs of all their subgraphs share."""

from typing import Any

from tflparse import Limits, ir
from tflrun.tools.diffing.changes import Place
from tflrun.tools.diffing.contents import Contents, Numbering
from tflrun.tools.diffing.order import stateful_subgraphs
from tflrun.tools.diffing.weights import weight_change


class Sides:
    def __init__(self, first: ir.Model, second: ir.Model, limits: Limits) -> None:
        numbering = Numbering()
        self.first, self.second = Contents(first, numbering), Contents(second, numbering)
        self.stateful = stateful_subgraphs(first)
        self._limits = limits
        self._weights: dict[tuple[int, int], tuple[dict[str, Any], str] | None] = {}

    def is_exchange(self, first: int, second: int) -> bool:
        """Whether two keys differ although neither thing was edited: each model has as many of each."""
        counts = self.first.counts, self.second.counts
        return first != second and all(counts[0][key] == counts[1][key] for key in (first, second))

    def weight_change(self, a: Place, b: Place) -> tuple[dict[str, Any], str] | None:
        """Values that several tensors hold are compared once."""
        (one, first), (other, second) = self.first.at(a), self.second.at(b)
        if first.digest == second.digest or self.first.digest(one, True) == self.second.digest(other, True):
            return None
        if (keys := (first.key, second.key)) not in self._weights:
            self._weights[keys] = weight_change((self.first, a), (self.second, b), self._limits)
        return self._weights[keys]

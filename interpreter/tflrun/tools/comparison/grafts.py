"""Runs the twin up to a layer and the reference from there, to see what the layers so far cost."""

import math

from tflparse import TflError
from tflrun.tools.comparison.endings import Endings
from tflrun.tools.comparison.matching import Matching
from tflrun.tools.comparison.pairs import difference, plantable


class Grafts:
    """`layers` are the rows that can be planted, in order."""

    def __init__(self, matching: Matching) -> None:
        self._reference = reference = matching.reference
        self._pairs = plantable(reference, matching.pairs)
        self.layers = [matching.rows[pair.got.tensor[1]] for pair in self._pairs]
        computed = {*reference.writers, *reference.graph.outputs}
        self._ends = sorted(Endings(reference.graph).tensors() & computed)
        self._kept = {0: dict.fromkeys(self._ends, math.inf)}

    def kept(self, count: int) -> dict[int, float]:
        """With this many layers from the twin: the SNR of the reference's outputs, and of their scores."""
        if count not in self._kept:
            kept = self._kept[count] = dict.fromkeys(self._ends, -math.inf)
            values = {pair.want.tensor[1]: pair.for_reference() for pair in self._pairs[:count]}
            try:
                records = self._reference.planted(values, self._ends)
            except TflError:  # an index or size is wrong by now
                return kept
            for index, (*_, got) in records.items():
                if got.value.size == (want := self._reference.records[index]).value.size:
                    kept[index] = difference(got, want).snr_db
        return self._kept[count]

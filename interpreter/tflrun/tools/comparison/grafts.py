"""Runs the twin up to a layer and the reference from there, to see what the layers so far cost."""

import math
from collections.abc import Container

from tflparse import TflError
from tflrun.tools.comparison.endings import Endings, scores_of
from tflrun.tools.comparison.matching import Matching
from tflrun.tools.comparison.pairs import difference, plantable
from tflrun.tools.differences import measure


class Grafts:
    """`layers` are the rows that can be planted, in order. `ignored` are outputs that tell nothing."""

    def __init__(self, matching: Matching, ignored: Container[int | None]) -> None:
        self._reference = reference = matching.reference
        self._pairs = plantable(reference, matching.pairs)
        self.layers = [matching.rows[pair.got.tensor[1]] for pair in self._pairs]
        computed = {*reference.writers, *reference.graph.outputs}
        endings, outputs = Endings(reference.graph), reference.graph.outputs
        self._ends = [index for index in sorted(endings.tensors() & computed) if index not in ignored]
        squashes = filter(None, map(endings.squash, outputs))
        self._squashes = {op.inputs[0]: op for op in squashes if op.inputs[0] not in outputs}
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
                want, squash = self._reference.records[index], self._squashes.get(index)
                if squash and (scores := scores_of(got, squash, want, squash)):
                    kept[index] = measure(*scores).snr_db
                elif got.value.size == want.value.size:
                    kept[index] = difference(got, want).snr_db
        return self._kept[count]

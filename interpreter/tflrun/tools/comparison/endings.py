"""Looks behind an output whose last steps hide an error, or make much of a small one.

A saturated softmax gives the same answer to very different scores, and an argmax another answer to nearly
the same ones. The scores tell more than either.
"""

import numpy as np

from tflparse import ir
from tflrun.prepare import Array
from tflrun.tools.comparison.pairs import difference
from tflrun.tools.comparison.side import CONVERSIONS, Side
from tflrun.tools.differences import Difference, measure

_CARRIERS = {*CONVERSIONS, "CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE"}
_SQUASHES = {"SOFTMAX", "LOGISTIC"}
_SQUASHED = 80.0  # past this, a score gives 0 or 1 in float32
_DECISIONS = {
    *("ARG_MAX", "ARG_MIN", "TOPK_V2", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"),
    *("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "CUSTOM:TFLite_Detection_PostProcess"),
    *("ROUND", "FLOOR", "CEIL", "SIGN"),
}
LAYERS = {"CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL"}


class Endings:
    def __init__(self, graph: ir.Subgraph) -> None:
        self._writers = {index: operator for operator in graph.operators for index in operator.outputs}
        self._graph = graph

    def tensors(self) -> set[int]:
        """The outputs, and all behind them that a verdict on them may need."""
        found = set(self._graph.outputs)
        for index in self._graph.outputs:
            for operator in (*filter(None, [self.squash(index)]), *self.decisions(index)):
                found.update(operator.inputs, operator.outputs)
        return found - {-1}

    def squash(self, output: int) -> ir.Operator | None:
        """The SOFTMAX or LOGISTIC whose result this is."""
        operator = self._writers.get(output)
        while operator and operator.name in _CARRIERS:
            operator = self._writers.get(operator.inputs[0])
        return operator if operator and operator.name in _SQUASHES else None

    def decisions(self, output: int) -> list[ir.Operator]:
        """The hard choices between the last layer and this output, in order."""
        behind, found = {output}, []
        for operator in reversed(self._graph.operators):
            if operator.name not in LAYERS and not behind.isdisjoint(operator.outputs):
                behind.update(operator.inputs)
                found += [operator] * (operator.label in _DECISIONS)
        return found[::-1]


class Behind:
    """What lies behind pairs of outputs."""

    def __init__(self, subject: Side, reference: Side) -> None:
        self._sides = subject, reference
        self._endings = Endings(subject.graph), Endings(reference.graph)

    def are_shares(self, index: int, twin: int) -> bool:
        """Whether both outputs are probabilities."""
        return bool(self._endings[0].squash(index) and self._endings[1].squash(twin))

    def scores(self, index: int, twin: int) -> Difference | None:
        """What two like squashes read, without what does not matter to them."""
        ours, theirs = self._endings[0].squash(index), self._endings[1].squash(twin)
        if not (ours and theirs and ours.name == theirs.name):
            return None
        got, want = _scores(self._sides[0], ours), _scores(self._sides[1], theirs)
        fits = got.squeeze().shape == want.squeeze().shape
        return measure(got, want.reshape(got.shape)) if fits else None

    def upset(self, index: int, twin: int) -> tuple[str, float] | None:
        """The first choice that the sides made differently, and the lowest SNR of what it was made on."""
        choices = self._endings[0].decisions(index), self._endings[1].decisions(twin)
        if [operator.label for operator in choices[0]] != [operator.label for operator in choices[1]]:
            return None
        for ours, theirs in zip(*choices, strict=True):
            if self._lowest_snr(ours.outputs, theirs.outputs) < np.inf:
                return ours.label, self._lowest_snr(ours.inputs, theirs.inputs)
        return None

    def _lowest_snr(self, ours: tuple[int, ...], theirs: tuple[int, ...]) -> float:
        lowest = np.inf
        for indices in zip(ours, theirs, strict=False):
            got, want = (side.records.get(i) for side, i in zip(self._sides, indices, strict=True))
            if got and want:
                fits = got.value.size == want.value.size
                lowest = min(lowest, difference(got, want, True).snr_db if fits else -np.inf)
        return lowest


def _scores(side: Side, squash: ir.Operator) -> Array:
    scores = side.real(squash.inputs[0])
    if squash.name == "SOFTMAX" and scores.size:
        with np.errstate(invalid="ignore"):
            scores = (scores - scores.max(-1, keepdims=True)) * squash.options.get("beta", 1.0)
    return np.asarray(np.clip(scores, -_SQUASHED, _SQUASHED))

"""Looks behind an output whose last steps hide an error, or make much of a small one.

A saturated softmax gives the same answer to very different scores, and an argmax another answer to nearly
the same ones. The scores tell more than either.
"""

import numpy as np

from tflparse import TflError, ir
from tflrun.prepare import Array
from tflrun.tools.comparison.masks import ABSORBERS, IGNORED_SCORE, unmasked
from tflrun.tools.comparison.pairs import Pair, difference
from tflrun.tools.comparison.side import CONVERSIONS, LAYERS, Side
from tflrun.tools.comparison.verdict import QUANTIZED_SNR_DB, SOUND_SNR_DB, is_within_steps
from tflrun.tools.differences import Difference, measure, real_values, shapes_fit
from tflrun.tracing import Record

_CLOSE_SHARE = 0.15  # of the scores' range
_RANKINGS = {"ARG_MAX", "ARG_MIN", "TOPK_V2"}
_REARRANGERS = {*CONVERSIONS, "CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE"}
_SQUASHES = {"SOFTMAX", "LOGISTIC"}
_SQUASHED = 80.0  # past this, a score gives 0 or 1 in float32
_DECISIONS = {
    *(*_RANKINGS, "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"),
    *("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "CUSTOM:TFLite_Detection_PostProcess"),
    *("ROUND", "FLOOR", "CEIL", "SIGN"),
}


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
        operator = self._writers.get(self._source(output))
        return operator if operator and operator.name in _SQUASHES else None

    def is_ranking(self, output: int) -> bool:
        """Whether it holds the positions that an ARG_MAX, ARG_MIN or TOPK_V2 chose."""
        operator = self._writers.get(source := self._source(output))
        return operator is not None and operator.name in _RANKINGS and source == operator.outputs[-1]

    def _source(self, index: int) -> int:
        while index in self._writers and self._writers[index].name in _REARRANGERS:
            index = self._writers[index].inputs[0]
        return index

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

    def are_rankings(self, index: int, twin: int) -> bool:
        return self._endings[0].is_ranking(index) and self._endings[1].is_ranking(twin)

    def scores(self, index: int, twin: int) -> Difference | None:
        """Of what two like squashes read."""
        found = self._scores(index, twin)
        return found and measure(*found)

    def are_scores_close(self, index: int, twin: int) -> bool:
        found = self._scores(index, twin)
        return found is not None and _are_close(*found)

    def only_scores_differ(self, index: int, twin: int) -> bool:
        """Whether both outputs are probabilities, made from their scores in the same way."""
        ours, theirs = self._endings[0].squash(index), self._endings[1].squash(twin)
        return bool(ours and theirs and self._reproduces(ours, theirs, index, twin))

    def close_choice(self, index: int, twin: int) -> str | None:
        """The operator that chose otherwise on like operands, if that is all that sets the outputs apart."""
        choices = self._endings[0].decisions(index), self._endings[1].decisions(twin)
        if [operator.label for operator in choices[0]] != [operator.label for operator in choices[1]]:
            return None
        for ours, theirs in zip(*choices, strict=True):
            if self._lowest_snr(self._pairs(ours, theirs, of_outputs=True)) < np.inf:
                operands = self._pairs(ours, theirs)
                is_close = self._lowest_snr(operands) >= QUANTIZED_SNR_DB
                if is_close and ours.name in _RANKINGS:
                    got, want = (
                        side.real(op.inputs[0]) for side, op in zip(self._sides, (ours, theirs), strict=True)
                    )
                    is_close = _are_close(got.ravel(), want.ravel(), QUANTIZED_SNR_DB)
                return ours.label if is_close and self._reproduces(ours, theirs, index, twin) else None
        return None

    def _scores(self, index: int, twin: int) -> tuple[Array, Array] | None:
        ours, theirs = self._endings[0].squash(index), self._endings[1].squash(twin)
        if not (ours and theirs and ours.name == theirs.name):
            return None
        got, want = self._sides[0].records[ours.inputs[0]], self._sides[1].records[theirs.inputs[0]]
        return scores_of(got, ours, want, theirs)

    def _pairs(self, ours: ir.Operator, theirs: ir.Operator, of_outputs: bool = False) -> list[Pair]:
        """Of those operands, or outputs, that the model's inputs affect."""
        subject, reference = self._sides
        indices = zip(*(x.outputs if of_outputs else x.inputs for x in (ours, theirs)), strict=False)
        found = ((subject.records.get(a), reference.records.get(b)) for a, b in indices)
        return [
            Pair(got, want, "", carries_mask=ours.name in ABSORBERS or ours.name in _SQUASHES)
            for got, want in found
            if got and want and not want.is_constant
        ]

    @staticmethod
    def _lowest_snr(pairs: list[Pair]) -> float:
        fits = all(pair.got.value.size == pair.want.value.size for pair in pairs)
        return min((pair.layer().accumulated.snr_db for pair in pairs), default=np.inf) if fits else -np.inf

    def _reproduces(self, ours: ir.Operator, theirs: ir.Operator, index: int, twin: int) -> bool:
        """Whether the reference gives the other's output, once this operator is fed the other's operands."""
        subject, reference = self._sides
        pairs, got = self._pairs(ours, theirs), subject.records[index]
        try:
            want = reference.planted({x.want.tensor[1]: x.for_reference() for x in pairs}, [twin])[twin][-1]
        except (TflError, ValueError):  # the operands have other sizes
            return False
        if not shapes_fit(got.value, want.value):
            return False
        found = difference(got, want)
        return found.snr_db >= SOUND_SNR_DB or is_within_steps(found, 2)


def scores_of(
    got: Record, ours: ir.Operator, want: Record, theirs: ir.Operator
) -> tuple[Array, Array] | None:
    """What two squashes read, without what does not matter to them. None if the shapes differ."""
    if not shapes_fit(got.value, want.value):
        return None
    scores, masks = [], unmasked(got, want, True)
    left_out = masks.left_out if masks else np.False_
    for record, squash in (got, ours), (want, theirs):
        values = real_values(record.value, record.quantization).reshape(got.value.shape)
        if squash.name == "SOFTMAX" and values.size:
            with np.errstate(invalid="ignore"):
                values = (values - values.max(-1, keepdims=True)) * squash.options.get("beta", 1.0)
            left_out = left_out & ~(values > -IGNORED_SCORE)  # however far from zero, it counts in its row
        scores.append(np.clip(values, -_SQUASHED, _SQUASHED))
    return np.where(left_out, 0, scores[0]), np.where(left_out, 0, scores[1])


def _are_close(got: Array, want: Array, least_db: float = SOUND_SNR_DB) -> bool:
    """Each of them: among a thousand scores, two that are swapped leave the SNR high."""
    found, finite = measure(got, want), want[np.isfinite(want)]
    span = finite.max(initial=0) - finite.min(initial=0)
    return found.snr_db >= least_db and found.max_error <= _CLOSE_SHARE * span

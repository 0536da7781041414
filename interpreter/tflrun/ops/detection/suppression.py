"""Non-maximum suppression, hard and soft."""

from __future__ import annotations

import heapq

import numpy as np

from tflparse import ExecutionError
from tflrun.ops.common.views import require_single
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import HALVES

_QUEUE_WORK = 300
_SELECTION_WORK = 5000


@operator(
    "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", types=("FLOAT32", *HALVES), outputs=None, widens=True
)
def non_max_suppression(
    op: Op,
    boxes: Operand,
    scores: Operand,
    max_count: Operand,
    most_overlap: Operand,
    lowest_score: Operand,
    sigma: Operand | None = None,
) -> Kernel:
    scores.require_rank(1)
    boxes.require_shape(scores.size, 4)
    same_type(boxes, scores, most_overlap, lowest_score, sigma)
    require_single(most_overlap, lowest_score, sigma)
    types = ["INT32", "INT32"] if sigma is None else ["INT32", "FLOAT32", "INT32"]
    require(len(op.outputs) == len(types), f"it needs {len(types)} outputs, not {len(op.outputs)}")
    for output, type in zip(op.outputs, types, strict=True):
        output.require_type(type)
    limit = max_count.integer()
    require(limit >= 0, f"the output size {limit} is negative")

    def run(
        boxes: Array, scores: Array, _: Array, most_overlap: Array, lowest: Array, sigma: Array | None = None
    ) -> list[Array]:
        softness = 0.0 if sigma is None else sigma.item()
        if softness < 0:
            raise ExecutionError(f"sigma is {softness}; it must not be negative")
        chosen = _select(op, boxes, scores, limit, most_overlap.flat[0], lowest.flat[0], softness)
        indices, final_scores = np.zeros(limit, np.int32), np.zeros(limit, np.float32)
        if chosen:
            indices[: len(chosen)], final_scores[: len(chosen)] = zip(*chosen, strict=True)
        count = np.array(len(chosen), np.int32)
        return [indices, count] if sigma is None else [indices, final_scores, count]

    return op.results(run, [(limit,)] * (len(types) - 1) + [()])


class _Candidate(float):
    """A negated score. Nothing breaks ties, so they leave the heap in the order they leave LiteRT's."""

    __slots__ = ("index", "rivals_seen")
    index: int
    rivals_seen: int

    def __new__(cls, score: float, index: int, rivals_seen: int) -> _Candidate:
        self = super().__new__(cls, -score)
        self.index, self.rivals_seen = index, rivals_seen
        return self


def _select(
    op: Op, boxes: Array, scores: Array, limit: int, most_overlap: Array, lowest_score: Array, sigma: float
) -> list[tuple[int, float]]:
    """The chosen boxes with their scores, which soft suppression lowers."""
    passing = np.flatnonzero(scores > lowest_score)
    op.runtime.spend(work=len(passing) * _QUEUE_WORK, bytes=len(passing) * 128)
    corners = boxes[passing].T.copy()
    corners = np.concatenate([np.minimum(corners[:2], corners[2:]), np.maximum(corners[:2], corners[2:])])
    queue: list[_Candidate] = []
    for index, score in enumerate(scores[passing].tolist()):
        heapq.heappush(queue, _Candidate(score, index, 0))

    chosen: list[tuple[int, float]] = []
    beaten = np.zeros(len(passing), bool)
    decays: list[Array] = []  # for each chosen box, the factor on every other's score
    while queue and len(chosen) < min(limit, len(passing)):
        candidate = heapq.heappop(queue)
        index, score = candidate.index, np.float32(-candidate)
        if beaten[index]:
            continue
        unseen = decays[candidate.rivals_seen :]
        op.runtime.spend(work=_QUEUE_WORK + 20 * len(unseen))
        for decay in reversed(unseen):
            score *= decay[index]
        # A chosen box goes back too, as in LiteRT, and is then beaten by itself.
        if score > lowest_score:
            heapq.heappush(queue, _Candidate(float(score), index, len(decays)))
        if score == -candidate:
            op.runtime.spend(work=_SELECTION_WORK + 2 * len(passing), bytes=4 * len(passing) * len(decays))
            chosen.append((passing[index], float(score)))
            overlap = overlaps(corners[:, index : index + 1], corners)[0]
            beaten |= overlap >= most_overlap
            if sigma > 0:
                exponent = np.float32(-0.5 / sigma) * overlap * overlap
                decays.append(np.exp(exponent, dtype=np.float64).astype(np.float32))
    return chosen


def overlaps(a: Array, b: Array) -> Array:
    """Intersection over union of each box in `a` (rows) with each in `b` (columns); 0 without an area.

    Boxes are float32 `[4, count]`: top, left, bottom, right.
    """
    a, b = a[:, :, None], b[:, None, :]
    area_a, area_b = _area(a[2:] - a[:2]), _area(b[2:] - b[:2])
    shared = _area(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return np.where(shared == 0, shared, shared / (area_a + area_b - shared))


def _area(sides: Array) -> Array:
    return sides[0] * sides[1]

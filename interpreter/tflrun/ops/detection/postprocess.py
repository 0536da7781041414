"""The last step of SSD-style detectors: decode boxes against their anchors, and keep the best."""

from collections.abc import Callable

import numpy as np

from tflrun.numerics.affine import dequantize
from tflrun.ops.common.custom_options import flag_option, integer_option, real_option
from tflrun.ops.detection.suppression import overlaps
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require
from tflrun.prepare.types import HALVES, QUANTIZED

_TYPES = ("FLOAT32", *HALVES, *QUANTIZED)
_FIRST_BLOCK, _LARGEST_BLOCK = 48, 256
_BLOCK_WORK = 10_000

Decode = Callable[[Array], Array]  # from anchor indices to their boxes


@operator("CUSTOM:TFLite_Detection_PostProcess", types=_TYPES, outputs=4, widens=True)
def detection_postprocess(op: Op, encodings: Operand, scores: Operand, anchors: Operand) -> Kernel:
    selector = _Selector(op, scores)
    _check_operands(op, encodings, scores, anchors, selector.classes)
    scales = np.array([[real_option(op, f"{axis}_scale")] for axis in "yxhw"], np.float32).astype(np.float64)
    real_encodings, real_anchors = _dequantizer(encodings), _dequantizer(anchors)
    regular = flag_option(op, "use_regular_nms")
    select, pitch = (selector.by_class, 1) if regular else (selector.by_best_class, selector.labels_per_box)
    slots = selector.limit * selector.labels_per_box
    background = scores.shape[2] - selector.classes

    def run(encodings: Array, scores: Array, anchors: Array) -> list[Array]:
        def decode(indices: Array) -> Array:
            # Copied, since NumPy is slow on arrays whose closest elements come in twos.
            offsets = real_encodings(encodings[0].take(indices, 0).T[:4].copy()) / scales
            anchor = real_anchors(anchors.take(indices, 0).T.copy())
            centre = (offsets[:2] * anchor[2:] + anchor[:2]).astype(np.float32)
            half = (0.5 * np.exp(offsets[2:]) * anchor[2:]).astype(np.float32)
            return np.concatenate([centre - half, centre + half])

        scores = scores[0, :, background:]
        indices, labels = select(scores, decode)
        count, width = labels.shape
        # Each detection fills a run of consecutive slots; unused slots stay zero.
        places = np.arange(count)[:, None] * pitch + np.arange(width)
        boxes, classes, confidences = (np.zeros((1, slots, *tail), np.float32) for tail in ((4,), (), ()))
        boxes[0, places] = decode(indices).T[:, None]
        classes[0, places] = labels
        confidences[0, places] = selector.real(scores[indices[:, None], labels])
        return [boxes, classes, confidences, np.array([count], np.float32)]

    return op.results(run, [(1, slots, 4), (1, slots), (1, slots), (1,)], work=scores.size * 10)


def _check_operands(op: Op, encodings: Operand, scores: Operand, anchors: Operand, classes: int) -> None:
    encodings.require_rank(3)
    scores.require_rank(3)
    batch, count, width = encodings.shape
    require(batch == 1, f"it takes one picture at a time, not a batch of {batch}")
    require(width >= 4, f"a box needs 4 coordinates, not {width}")
    anchors.require_shape(count, 4)
    require(
        scores.shape in ((1, count, classes), (1, count, classes + 1)),
        f"scores of shape {list(scores.shape)} do not suit {count} boxes and {classes} classes",
    )
    for output in op.outputs:
        output.require_type("FLOAT32")


def _dequantizer(operand: Operand) -> Callable[[Array], Array]:
    operand.require_type(*_TYPES)
    if operand.type == "FLOAT32":
        return lambda x: x
    scale, zero_point = operand.scale, operand.zero_point
    return lambda x: dequantize(x, scale, zero_point)


class _Selector:
    """Both ways to choose. Each gives anchor indices, best first, and a row of class labels for each.

    Scores stay as stored until few are left, and only the boxes that get compared are decoded.
    """

    def __init__(self, op: Op, scores: Operand) -> None:
        self.runtime = op.runtime
        self.real = _dequantizer(scores)
        self.classes = integer_option(op, "num_classes", 1)
        self.limit = integer_option(op, "max_detections")
        self.limit_per_class = min(integer_option(op, "detections_per_class", default=100), self.limit)
        self.labels_per_box = integer_option(op, "max_classes_per_detection", 1)
        self.lowest_score = np.float32(real_option(op, "nms_score_threshold"))
        self.most_overlap = np.float32(real_option(op, "nms_iou_threshold"))
        require(0 < self.most_overlap <= 1, f"nms_iou_threshold {self.most_overlap} is outside (0, 1]")

    def by_best_class(self, scores: Array, decode: Decode) -> tuple[Array, Array]:
        indices = self._suppress(scores.max(1), self.limit, decode)
        if self.labels_per_box == 1:
            return indices, scores[indices].argmax(1)[:, None]
        return indices, _best_first(scores[indices])[:, : self.labels_per_box]

    def by_class(self, scores: Array, decode: Decode) -> tuple[Array, Array]:
        indices = labels = np.zeros(0, np.intp)
        peaks = self.real(np.fmax.reduce(scores, 0)) if len(scores) else np.zeros(0, np.float32)
        floor: np.float32 | Array = self.lowest_score
        self.runtime.spend(work=len(peaks) * 20)
        for label, peak in enumerate(peaks):
            if peak >= floor and self.limit_per_class:
                found = self._suppress(scores[:, label], self.limit_per_class, decode)
                indices, labels = np.append(indices, found), np.append(labels, np.full(len(found), label))
                self.runtime.spend(work=len(indices) * 10)
                order = _best_first(scores[indices, labels])[: self.limit]
                indices, labels = indices[order], labels[order]
                if len(order) == self.limit:  # a later class must now beat the worst to count
                    floor = self.real(scores[indices[-1], labels[-1]])
        return indices, labels[:, None]

    def _suppress(self, scores: Array, limit: int, decode: Decode) -> Array:
        """Greedy non-maximum suppression, a block of candidates at a time, until `limit` are kept."""
        passing = np.flatnonzero(self.real(scores) >= self.lowest_score)
        candidates = passing[_best_first(scores[passing])]
        kept = candidates[:0]
        size = _FIRST_BLOCK
        while len(candidates) and len(kept) < limit:
            block, candidates = candidates[:size], candidates[size:]
            rivals = np.concatenate([kept, block])
            self.runtime.spend(
                work=_BLOCK_WORK + len(rivals) * len(block), bytes=32 * len(rivals) * len(block)
            )
            boxes = decode(rivals)
            clashes = overlaps(boxes, boxes[:, len(kept) :]) > self.most_overlap
            beaten = np.logical_or.reduce(clashes[: len(kept)])
            winners: list[int] = []
            for position in range(len(block)):
                if not beaten[position]:
                    winners.append(position)
                    if len(kept) + len(winners) == limit:
                        break
                    beaten |= clashes[len(kept) + position]
            kept = np.concatenate([kept, block[winners]])
            size = min(2 * size, _LARGEST_BLOCK)
        return kept


def _best_first(scores: Array) -> Array:
    """Indices by falling score along the last axis; equal scores keep their order."""
    return np.argsort(-scores if scores.dtype.kind == "f" else ~scores, kind="stable")

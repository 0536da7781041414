"""Reads a detector's outputs as boxes, and draws them on the picture."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tflparse import InputError, Limits
from tflparse.extras import require
from tflparse.files import atomic_write, read_file
from tflrun.engine.feeds import dequantized
from tflrun.prepare import Array
from tflrun.tools.io.inputs import picture
from tflrun.tools.io.inputs.preparation import View
from tflrun.tools.io.labels import Labels
from tflrun.tools.io.ports import Port
from tflrun.tools.io.scores import calibration_for, is_calibrated

_DRAWN_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP", ".webp": "WEBP"}
_COLOURS = ("#e6194b", "#1a8c3a", "#2f5fe0", "#d96a00", "#911eb4", "#008080", "#c0209f", "#806000")
_MOST_KEPT = 500  # more boxes than that, without a count, are raw anchors
_TOP_LEFT_BOTTOM_RIGHT = (1, 0, 3, 2)  # where left, top, right and bottom are, unless the metadata says


class Detection(NamedTuple):
    index: int  # type: ignore[assignment]
    label: str | None
    score: float
    box: tuple[float, ...]  # left, top, right and bottom, as shares of the model's input
    pixels: tuple[float, ...] | None = None  # the same on the upright picture, and within it


class Detector(NamedTuple):
    """The outputs of a model that ends in non-maximum suppression."""

    boxes: Port
    classes: Port
    scores: Port
    found: Port | None  # how many rows are valid

    @staticmethod
    def of(ports: Sequence[Port], arrays: Sequence[Array]) -> Detector | None:
        """Converters order and name these outputs in many ways, so their shapes and values decide."""

        def with_shape(*shape: int) -> list[Port]:
            return [port for port in ports if arrays[port.position].shape == shape]

        def is_like_scores(port: Port) -> tuple[bool, bool]:
            values = dequantized(arrays[port.position], port.tensor).astype(np.float64)
            is_named_so = "score" in f"{port.name} {port.metadata.get('name')}".lower()
            return is_named_so or is_calibrated(port), bool((values != np.floor(values)).any())

        if any(array.dtype.kind not in "iuf" for array in arrays):
            return None
        for port, array in zip(ports, arrays, strict=True):
            holds_boxes = array.ndim == 3 and array.shape[::2] == (1, 4)
            if holds_boxes and len(rows := with_shape(*array.shape[:2])) == 2:
                classes, scores = sorted(rows, key=is_like_scores)
                if (found := next(iter(with_shape(1)), None)) or array.shape[1] <= _MOST_KEPT:
                    return Detector(port, classes, scores, found)
        return None

    def detections(
        self, arrays: Sequence[Array], image: Port, view: View | None, threshold: float, labels: Labels
    ) -> list[Detection]:
        """Those whose calibrated score reaches `threshold`, best first. `image` is the model's input."""

        def values(port: Port) -> Array:
            return dequantized(arrays[port.position], port.tensor)[0].astype(np.float64)

        boxes = self._corners(values(self.boxes), image, view)
        classes, scores = np.rint(values(self.classes)), values(self.scores)
        count = values(self.found) if self.found else np.inf
        is_valid = (np.arange(len(scores)) < count) & np.isfinite(boxes).all(axis=1) & np.isfinite(classes)
        boxes, classes, scores = boxes[is_valid], classes[is_valid], scores[is_valid]
        if calibration := calibration_for(self.scores, None):
            scores = calibration.apply(scores, classes).astype(np.float64)
        found = []
        for at in np.argsort(-scores, kind="stable"):
            if scores[at] >= threshold:
                index, box = int(classes[at]), tuple(boxes[at].tolist())
                found.append(
                    Detection(
                        index, labels.get(index), float(scores[at]), box, view and _in_pixels(box, view)
                    )
                )
        return found

    def _corners(self, boxes: Array, image: Port, view: View | None) -> Array:
        stated = self.boxes.content("BoundingBoxProperties")
        order = list(stated.get("index") or (range(4) if stated else _TOP_LEFT_BOTTOM_RIGHT))
        if sorted(order) != [0, 1, 2, 3]:
            raise InputError(f"the model's metadata orders a box's four numbers as {order[:8]}")
        start, end = boxes[:, order[:2]], boxes[:, order[2:]]
        if stated.get("type") == "UPPER_LEFT":
            end = start + end
        elif stated.get("type") == "CENTER":
            start, end = start - end / 2, start + end / 2
        is_in_pixels = stated.get("coordinate_type") == "PIXEL"
        size = picture.frame_of(image, view.size if view else (1, 1), None)[:2] if is_in_pixels else (1, 1)
        return np.hstack([start / size, end / size])


def _in_pixels(box: Sequence[float], view: View) -> tuple[float, ...]:
    start, end = np.reshape(view.region, (2, 2))
    corners = np.sort(np.reshape(box, (2, 2)), axis=0) * (end - start) + start
    return tuple(corners.clip(0, view.size).round(2).ravel().tolist())


def draw_detections(detections: Sequence[Detection], source: str, limits: Limits, destination: str) -> None:
    """Save the picture at `source`, upright and at its own size, with the boxes on it."""
    format = _DRAWN_FORMATS.get(os.path.splitext(destination)[1].lower())
    if format is None:
        raise InputError(f"{destination}: a picture's name must end in one of {', '.join(_DRAWN_FORMATS)}")
    canvas = picture.in_mode(picture.open_picture(read_file(source), limits)[0], "RGB")
    pen = require("PIL.ImageDraw", extra="images").Draw(canvas)
    stroke = max(max(canvas.size) // 300, 2)
    font = require("PIL.ImageFont", extra="images").load_default(max(7 * stroke, 12))
    for detection in reversed(detections):  # the best on top
        x0, y0, x1, y1 = np.minimum(detection.pixels or (), np.tile(canvas.size, 2) - 1).tolist()
        colour = _COLOURS[detection.index % len(_COLOURS)]
        pen.rectangle((x0, y0, x1, y1), outline=colour, width=stroke)
        caption = f" {(detection.label or str(detection.index))[:60]} {detection.score:.2f} "
        pen.rectangle((x0, y0, *pen.textbbox((x0, y0 + stroke), caption, font)[2:]), fill=colour)
        pen.text((x0, y0), caption, fill="white", font=font)
    with atomic_write(destination) as file:
        canvas.save(file, format)

"""Tells the outputs that score classes from those that only have a suitable shape."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from tflparse import InputError
from tflparse.files import FilePath
from tflrun.engine.feeds import dequantized
from tflrun.prepare import Array, Shape
from tflrun.tools.io.inputs.picture import Frame, frame_of
from tflrun.tools.io.labels import class_count, labels_for
from tflrun.tools.io.neighbours import source_of
from tflrun.tools.io.ports import Port

_MAP = "has values for each place, as a segmentation, key points or a detector's raw grid do"
_OTHER_SOURCES = {
    "ARG_MAX": "holds the numbers of classes that are already chosen",
    "ARG_MIN": "holds positions",
    "TOPK_V2": "holds the best few, which the model has already sorted out",
    "L2_NORMALIZATION": "is an embedding",
}
_MOST_CAUSES = 6
_MANY = 100  # a size that two tensors do not share by chance
_WIDEST_BOX = 32  # numbers, with its key points
_PIXELS_MEAN, _PIXELS_PEAK = 24, 80  # logits stay below these


class Classes:
    """Judges a model's outputs. `shapes` are theirs, and `labels` is the user's file of names."""

    def __init__(self, inputs: Sequence[Port], shapes: Sequence[Shape], labels: FilePath | None) -> None:
        self._shapes, self._labels = shapes, labels
        self._batches = {port.shape[0] for port in inputs if len(port.shape) > 1}
        self._input_sizes = {abs(math.prod(port.shape)) for port in inputs if not port.is_plain_integer}
        frames = [frame for frame in map(_frame, inputs) if frame]
        self._picture = frames[0] if len(frames) == 1 else None  # a language model's caches come in pairs
        self._anchors: set[int] = set()
        if self._picture:
            self._input_sizes.add(self._picture.width * self._picture.height)
            self._anchors = _anchor_counts(shapes) - self._batches

    def objection(self, port: Port) -> str | None:
        """Why an output cannot be rows of class scores, whatever its labels."""
        shape, source = self._shapes[port.position], source_of(port)
        if source in _OTHER_SOURCES:
            return _OTHER_SOURCES[source]
        if anchors := self._anchors.intersection(shape):
            return f"has raw values for a detector's {max(anchors):,} anchors, which need decoding into boxes"
        if not row_width(shape) or port.tensor.dtype.kind in "Oc":
            return _MAP if len(_sizes(shape)) > 1 else "has no scores"
        places = self._places(shape)
        if self._picture and places > 1:  # frames, or the letters of a text, lie along one of its sides
            across, down = self._picture[:2]
            if places > max(across, down) or places * across == shape[-1] * down:
                return _MAP
        return None

    def scores_among(self, ports: Sequence[Port], arrays: Sequence[Array]) -> list[Port]:
        """At least one of them."""
        causes = {port: cause for port in ports if (cause := self.objection(port))}
        unsure = [port for port in ports if port not in causes and not self.is_declared(port)]
        in_pixels = [
            port for port in unsure if self._are_pixels(dequantized(arrays[port.position], port.tensor))
        ]
        for port in unsure:
            if port in in_pixels:
                causes[port] = "looks like coordinates, in pixels"
            elif hint := self._hint_against(port):
                causes[port] = hint
            elif in_pixels or (self._anchors and math.prod(self._shapes[port.position]) == 1):
                causes[port] = "goes with the coordinates"
        if scores := [port for port in ports if port not in causes]:
            return scores
        for port in unsure if self._labels else ():
            labels_for(port, row_width(self._shapes[port.position]), self._labels)  # says why they do not fit
        listed = "".join(f"\n  {port} {causes[port]}" for port in ports[:_MOST_CAUSES])
        raise InputError(
            f"no output is a row of class scores:{listed}\n  "
            "Leave out --top to see the values, or save them with --output and decode them as the model's "
            "maker says." + " If they are classes after all, name them with --labels." * bool(unsure)
        )

    def doubt(self, port: Port) -> str | None:
        """Logits may look no different from coordinates or an embedding."""
        if source_of(port) in ("LOGISTIC", None) or self.is_declared(port):
            return None
        return (
            f"{port} has no softmax and no labels: its largest values are classes only if it holds logits, "
            "not coordinates or an embedding"
        )

    def is_declared(self, port: Port) -> bool:
        """Whether the model or the user says that it scores classes."""
        if source_of(port) in ("SOFTMAX", "LOG_SOFTMAX") or "logit" in port.name.lower():
            return True
        with suppress(InputError):  # labels may be meant for another output
            own = port.file_names("TENSOR_AXIS_LABELS")
            return bool(own or labels_for(port, row_width(self._shapes[port.position]), self._labels))
        return False

    def _hint_against(self, port: Port) -> str | None:
        shape, source = self._shapes[port.position], source_of(port)
        places, width = self._places(shape), row_width(shape) or 0
        if places > 1 and not (source == "LOGISTIC" and len(shape) == 2):
            return f"has {places:,} rows of {width:,} values, and nothing says that these are classes"
        if len(shape) > 2 and shape[-1] == 1 < shape[-2]:
            return f"has one value for each of {width:,} places, such as anchors or frames"
        if source and width > _MANY and width in self._input_sizes:
            return "has a value for each of the input's, as a mask or a reconstruction does"
        return (
            "is a single value, not a probability"
            if width == 1 and source not in ("LOGISTIC", None)
            else None
        )

    def _places(self, shape: Shape) -> int:
        """The number of rows, unless they are the samples of a batch."""
        if _is_sequence(shape):
            return shape[1]
        is_table = len(shape) == 2 and self._picture and self._batches.isdisjoint((shape[0], -1))
        return shape[0] if is_table else 1

    def _are_pixels(self, values: Array) -> bool:
        if not self._picture or values.size < 2:
            return False
        side = max(self._picture[:2])
        return bool(_PIXELS_PEAK < values.max() < 2 * side and values.mean() > _PIXELS_MEAN)


def row_width(shape: Shape) -> int | None:
    """The number of classes, in a row for each sample of a batch, or for each frame or token of one."""
    return shape[2] if _is_sequence(shape) else class_count(shape)


def _is_sequence(shape: Shape) -> bool:
    return len(shape) == 3 and shape[0] == 1 and min(shape[1:]) > 1


def _sizes(shape: Shape) -> list[int]:
    return [size for size in shape if size > 1]


def _anchor_counts(shapes: Sequence[Shape]) -> set[int]:
    """The length of a table of boxes, if another output has it too."""
    uses = Counter(size for shape in shapes for size in set(shape))
    tables = [sizes for sizes in map(_sizes, shapes) if len(sizes) == 2]
    return {
        count
        for width, count in map(sorted, tables)
        if uses[count] > 1 and (width == 4 or (4 < width <= _WIDEST_BOX and count >= _MANY))
    }


def _frame(port: Port) -> Frame | None:
    """Only of an input that has an axis for colours. A dynamic size is as large as can be."""
    with suppress(InputError):
        if len(port.shape) == 4 or (len(port.shape) == 3 and port.shape[-1] == 3 and port.shape[0] != 1):
            return frame_of(port, (1 << 30, 1 << 30), None)
    return None

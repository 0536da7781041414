"""Reads a call's outputs as detections, or as the best classes."""

import os
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

from tflparse import InputError
from tflrun.prepare import Array
from tflrun.tools.io.inputs.matching import Match
from tflrun.tools.io.labels import Ranked, Ranker, labels_for
from tflrun.tools.io.ports import Port
from tflrun.tools.io.scores import least_score, score_notes
from tflrun.tools.running.classes import Classes, row_width
from tflrun.tools.running.detections import Detection, Detector

_DEFAULT_TOP = 5
_DEFAULT_THRESHOLD = 0.5


class Wanted(NamedTuple):
    top: int | None = None
    labels: str | os.PathLike[str] | None = None
    threshold: float | None = None

    @property
    def is_asked(self) -> bool:
        return self != Wanted()


class Findings(NamedTuple):
    top: dict[Port, list[list[Ranked]]]  # for each row of each output that scores classes
    detections: list[Detection] | None


class Finder:
    """The first call's outputs show what kind of model it is.

    Unless it `insists`, it finds classes only in a model that surely gives nothing else.
    """

    def __init__(
        self,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        first: Sequence[Array],
        wanted: Wanted,
        insists: bool,
    ) -> None:
        self._inputs, self._outputs, self._wanted = inputs, outputs, wanted
        self._labels_of = cache(partial(labels_for, classes=None, path=wanted.labels))
        self.rankers: list[Ranker] = []
        self.notes: list[str] = []
        self.detector = Detector.of(outputs, first) if inputs else None
        if not self.detector:
            self._prepare_rankers(first, insists)
        self.scored = [self.detector.scores] if self.detector else [x.port for x in self.rankers]
        self.notes += [note for port in self.scored for note in score_notes(port, wanted.threshold)]

    def _prepare_rankers(self, arrays: Sequence[Array], insists: bool) -> None:
        top, labels, threshold = self._wanted
        classes = Classes(self._inputs, [array.shape for array in arrays], labels)
        if not insists and not all(
            not classes.objection(x) and classes.is_declared(x) for x in self._outputs
        ):
            return
        misfits = []
        for port in classes.scores_among(self._outputs, arrays):
            width = row_width(arrays[port.position].shape) or 1
            try:
                self.rankers.append(Ranker(port, width, top or _DEFAULT_TOP, labels, threshold))
            except InputError as error:  # the labels may be meant for another output
                misfits.append(error)
        if not self.rankers:
            raise misfits[0]
        self.notes += filter(None, (classes.doubt(ranker.port) for ranker in self.rankers))

    def least_score(self, detector: Detector) -> float:
        top, _, threshold = self._wanted
        return least_score(detector.scores, threshold, 0 if top else _DEFAULT_THRESHOLD)

    def find(self, arrays: Sequence[Array], picture: Match | None = None) -> Findings:
        """`arrays` are as the model stores them."""
        if not self.detector:
            return Findings({x.port: x.rank(arrays[x.port.position]) for x in self.rankers}, None)
        detector = Detector.of(self._outputs, arrays) or self.detector  # an empty scene tells little
        image, view = (picture.port, picture.reading.view) if picture else (self._inputs[0], None)
        labels, least = self._labels_of(detector.classes), self.least_score(detector)
        return Findings({}, detector.detections(arrays, image, view, least, labels)[: self._wanted.top])


def picture_among(files: Sequence[Match]) -> Match | None:
    return next((file for file in files if file.reading.is_picture), None)

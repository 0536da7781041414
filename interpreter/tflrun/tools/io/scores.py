"""What a model's metadata says of an output's scores: how to calibrate them, and the least that counts."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tflparse import InputError
from tflparse.metadata import read_packed_file
from tflrun.prepare import Array
from tflrun.tools.io.files import decode, naming
from tflrun.tools.io.ports import Port

_LOG_FLOOR = 1e-16


def _log(x: Array) -> Array:
    """Mirrored through its point at a tiny score, so that zero and less stay finite and in order."""
    return np.where(x < _LOG_FLOOR, 2 * math.log(_LOG_FLOOR) - np.log(2 * _LOG_FLOOR - x), np.log(x))


_TRANSFORMATIONS: dict[str, Callable[[Array], Array]] = {
    "IDENTITY": lambda x: x,
    "LOG": _log,
    "INVERSE_LOGISTIC": lambda x: _log(x) - _log(1 - x),
}


class Calibration(NamedTuple):
    """A sigmoid for each class, as the Task library and MediaPipe apply them."""

    source: str  # for messages
    sigmoids: Array  # rows of scale, slope, offset and least raw score; NaN for a class that has none
    transformation: str
    default: float  # the score of such a class, and of one below its least

    def apply(self, scores: Array, classes: Array | None = None) -> Array:
        """Each score is for the class of its place in the last axis, unless `classes` names them."""
        classes = np.arange(scores.shape[-1]) if classes is None else classes
        if (unknown := classes[(classes < 0) | (classes >= len(self.sigmoids))]).size:
            raise InputError(f"{self.source}: there is no line for class {unknown[0]:.0f}")
        scale, slope, offset, least = self.sigmoids[classes.astype(np.intp)].T
        with np.errstate(all="ignore"):
            transformed = _TRANSFORMATIONS[self.transformation](scores.astype(np.float64))
            calibrated = scale / (1 + np.exp(-(slope * transformed + offset)))
        return np.where(np.isnan(scale) | (scores < least), self.default, calibrated).astype(np.float32)


def is_calibrated(port: Port) -> bool:
    return bool(port.processing("ScoreCalibrationOptions"))


def calibration_for(port: Port, classes: int | None) -> Calibration | None:
    """The output's calibration, if it has one. A detector does not tell how many classes it has."""
    if not (options := port.processing("ScoreCalibrationOptions")):
        return None
    source = f"the score calibration of {port}"
    transformation = options["score_transformation"]
    if transformation not in _TRANSFORMATIONS:
        raise InputError(f"{source} has the unknown transformation {transformation}")
    if not (names := port.file_names("TENSOR_AXIS_SCORE_CALIBRATION")):
        raise InputError(f"{source} names no file of the type TENSOR_AXIS_SCORE_CALIBRATION")
    source += f", {names[0]!r}"
    with naming(source):
        sigmoids = parse_sigmoids(read_packed_file(port.model, names[0], port.limits), classes)
    return Calibration(source, sigmoids, transformation, options["default_score"])


def parse_sigmoids(data: bytes, classes: int | None) -> Array:
    """A line for each class. An empty one counts, even after the last line break."""
    lines = [line.strip() for line in decode(data, "a table of sigmoids").split("\n")]
    filled = {at: _sigmoid(line, at + 1) for at, line in enumerate(lines) if line}
    last = max(filled, default=-1) + 1
    if classes is not None and not last <= classes <= len(lines):
        raise InputError(f"the last sigmoid is on line {last:,}, and the model has {classes:,} classes")
    sigmoids = np.full((len(lines), 4), np.nan, np.float32)
    for at, sigmoid in filled.items():
        sigmoids[at] = sigmoid
    return sigmoids


def _sigmoid(line: str, number: int) -> Array:
    """In float32, or a raw score that equals the least could fall short of it."""
    try:
        with np.errstate(over="ignore"):
            values = np.array([*map(float, line.split(",")), -math.inf], np.float32)
    except ValueError:
        values = np.empty(0, np.float32)
    if len(values) not in (4, 5):
        raise InputError(
            f"line {number}: {line[:80]!r} is not scale, slope, offset and an optional least score: "
            "3 or 4 numbers with commas between"
        )
    if not np.isfinite(values[:3]).all() or values[0] < 0:
        raise InputError(f"line {number}: {line[:80]!r} has a negative scale, or a number that is not finite")
    return values[:4]


def least_score(port: Port, asked: float | None, default: float = -math.inf) -> float:
    """The threshold, which applies after calibration. The user's outranks the metadata's."""
    stated = port.processing("ScoreThresholdingOptions").get("global_score_threshold", default)
    return stated if asked is None else asked


def score_notes(port: Port, asked: float | None) -> list[str]:
    """What the metadata did to an output's scores, in words."""
    notes = [f"the scores of {port} are calibrated, as the model's metadata says"] * is_calibrated(port)
    if asked is None and (least := least_score(port, None)) > -math.inf:
        notes.append(f"scores below {least:g} are left out, as the model's metadata says; see --threshold")
    return notes

"""What a worker does: it turns samples into predictions."""

import math
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tflparse import InputError, TflError, ir
from tflparse.names import TensorKey
from tflrun.engine.feeds import dequantized
from tflrun.model import Model
from tflrun.prepare import Array
from tflrun.tools.evaluation.datasets import Sample
from tflrun.tools.io.inputs.picture import normalized
from tflrun.tools.io.inputs.preparation import Preparation, Reading, as_input
from tflrun.tools.io.inputs.reading import read_value
from tflrun.tools.io.labels import best_classes, class_count
from tflrun.tools.io.ports import Port, Ports
from tflrun.tools.io.scores import calibration_for
from tflrun.tools.twins import twin_inputs

_worker = threading.local()  # each thread needs models of its own, since they may have state


class Job(NamedTuple):
    """All that a worker needs to know."""

    models: Sequence[tuple[ir.Model, dict[str, Any]]]  # with the options to load them; a second is compared
    signature: str | None
    output: TensorKey | None  # the one with the scores
    top: int
    how: Preparation


class Prediction(NamedTuple):
    sample: str
    truth: int | None
    best: Sequence[int] = ()  # classes, the likeliest first
    score: float = math.nan  # of the first
    other: int | None = None  # the second model's class
    problem: str | None = None
    steps: Sequence[str] = ()


class Classifier:
    def __init__(self, model: Model, signature: str | None, output: TensorKey | None) -> None:
        self._model = model
        self._entry = model.entry(signature)
        self.inputs, self.outputs = Ports(self._entry, "input"), Ports(self._entry, "output")
        self.fed = self.inputs.required
        if not self.outputs.all:
            raise InputError("the model has no outputs")
        self.port = self.outputs.all[0] if output is None else self.outputs.find(output)
        shape, tensor = self._entry.outputs[self.port.position].shape, self.port.tensor
        self._width = class_count(shape) or 0
        if not self._width or tensor.dtype.kind in "Oc" or (self._width == 1 and self.port.is_plain_integer):
            raise InputError(f"{self.port} is not a row of class scores; see --scores")
        self.classes = max(self._width, 2)
        self._calibration = calibration_for(self.port, self._width)

    def scores(self, arrays: Sequence[Array]) -> Array:
        self._model.reset()
        scores = dequantized(self._entry.invoke(*arrays)[self.port.position], self.port.tensor).reshape(-1)
        if scores.size != self._width:
            raise InputError(f"the sample gives {scores.size} scores, not {self._width}: is it a batch?")
        if np.isnan(scores).any():
            raise InputError("the model's scores hold NaN")
        if self._calibration:
            scores = self._calibration.apply(scores)
        return np.append(1 - scores, scores) if self._width == 1 else scores  # a lone score is class 1's


class Scorer:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._classifiers = [Classifier(Model(*model), job.signature, job.output) for model in job.models]
        self._leads = leads = self._classifiers[0].fed
        # For each model's inputs, where their twins are among the first's, which the rows follow.
        self._places = [
            [leads.index(x) for _, x in twin_inputs(each.fed, leads)] for each in self._classifiers
        ]

    def predict(self, sample: Sample) -> Prediction:
        if sample.problem is not None:
            return Prediction(sample.name, sample.truth, problem=sample.problem)
        try:
            readings = list(map(partial(self._readings, sample), self._classifiers, self._places))
            scores, *others = (
                classifier.scores([reading.array for reading in own])
                for classifier, own in zip(self._classifiers, readings, strict=True)
            )
        except TflError as error:
            return Prediction(sample.name, sample.truth, problem=str(error))
        best = best_classes(scores, self._job.top).tolist()
        other = int(np.argmax(others[0])) if others else None
        return Prediction(
            sample.name, sample.truth, best, float(scores[best[0]]), other, None, readings[0][0].steps
        )

    def _readings(self, sample: Sample, classifier: Classifier, places: list[int]) -> list[Reading]:
        if sample.content is None:
            readings = [Reading(sample.rows[at]) for at in places]
        else:
            readings = [read_value(sample.name, classifier.fed[0], self._job.how, memoryview(sample.content))]
        return list(map(self._fitted, readings, classifier.fed, (self._leads[at] for at in places)))

    def _fitted(self, reading: Reading, port: Port, lead: Port) -> Reading:
        """An array is meant for the first model's input, `lead`; here it comes to suit `port`."""
        array, how, tensor = _reshaped(reading.array, port), self._job.how, port.tensor
        if not reading.steps and array.dtype.kind in "iuf":
            are_pixels = array.dtype == np.uint8 and tensor.type != "UINT8"
            needs_scaling = are_pixels and (tensor.type == "INT8" or port.processing("NormalizationOptions"))
            if how.normalizes or needs_scaling:
                return normalized(array, port, how)
            takes_reals = tensor.quantization or tensor.dtype.kind == "f"
            if port is not lead and array.dtype.kind != "f" and takes_reals:
                is_real = lead.tensor.dtype.kind == "f" and not array.dtype == tensor.dtype == np.uint8
                array = array.astype(np.float64) if is_real else dequantized(array, lead.tensor)
        return Reading(as_input(array, port, quantize=True), reading.steps)


def _reshaped(array: Array, port: Port) -> Array:
    """Samples are often stored flat, or without their axes of size 1."""
    if min(port.shape, default=0) < 0 and min(port.shape[1:], default=-1) < 0:
        return array
    shape = [abs(size) for size in port.shape]
    sizes = [size for size in array.shape if size != 1]
    fits = sizes in ([size for size in shape if size != 1], [math.prod(shape)])
    return array.reshape(shape) if fits else array


def score_batch(token: str, job: Job | None, samples: Sequence[Sample]) -> list[Prediction] | None:
    """Models are large, so a job is sent only now and then. None asks for it."""
    if getattr(_worker, "token", None) != token:
        if job is None:
            return None
        _worker.scorer = Scorer(job)
        _worker.token = token
    return list(map(_worker.scorer.predict, samples))

"""Measures a classifier on a data set."""

import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any

from tflparse import InputError, UnsupportedError, ir
from tflparse.arguments import checked
from tflparse.extras import require
from tflparse.files import FilePath
from tflparse.names import TensorKey
from tflrun.model import Model, Source, loaded, read_pair
from tflrun.tools.evaluation.datasets import Classes, Data, open_dataset
from tflrun.tools.evaluation.executors import predictions as predict
from tflrun.tools.evaluation.results import Evaluation, prediction_writer
from tflrun.tools.evaluation.scoring import Classifier, Job
from tflrun.tools.io.inputs.preparation import preparation_of
from tflrun.tools.io.labels import labels_for
from tflrun.tools.io.overwriting import DATA_SET, MODEL, OTHER, Use, refuse_losses
from tflrun.tools.io.scores import is_calibrated


@checked
def evaluate(
    model: Model | Source,
    data: Data | Mapping[Any, Data],
    truth: Data | Iterable[int | str] | None = None,
    *,
    labels: str | os.PathLike[str] | None = None,
    top: int = 5,
    against: Model | Source | None = None,
    predictions: str | os.PathLike[str] | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    signature: str | None = None,
    scores: TensorKey | None = None,
    progress: bool = False,
    member: str | None = None,
    **preparation: Any,
) -> Evaluation:
    """Run a classifier on each sample of a data set, from its initial state. The model is left as it is.

    data:        a folder with a subfolder of files for each class; or a .npy or .npz file or an array, with a
                 sample in each row; or a mapping of such stacks by input name.
    truth:       the true classes of a stack, unless its .npz file has them.
    against:     a second model, to measure how often the two agree.
    predictions: a .csv, .npy or .npz file to write.
    jobs:        how many local processes to use; or give the address of a Dask `scheduler`.
    scores:      the name or tensor index of the output that scores the classes, if it is not the first.
    Other keywords are those of `read_input`.
    """
    if top < 1 or jobs < 1:
        raise InputError(f"top and jobs must be at least 1, not {top} and {jobs}")
    if jobs > 1 and scheduler is not None:
        raise InputError("choose either local jobs or a scheduler")
    if predictions is not None:
        _refuse_losses(predictions, [model, against], data, truth, labels)
    given = [loaded(model, member)] if against is None else read_pair(loaded, model, against, member)
    models = list(map(_pinned, given))
    first, *others = (Classifier(pinned, signature, scores) for pinned in models)
    for other in others:
        if (other.classes, len(other.fed)) != (first.classes, len(first.fed)):
            raise InputError(
                f"the first model has {len(first.fed)} inputs and {first.classes} classes, "
                f"and the second {len(other.fed)} and {other.classes}"
            )
    names = labels_for(first.port, first.classes, labels)
    dataset = open_dataset(data, truth, first.inputs, Classes(first.classes, names))
    top = min(top, first.classes)
    recipes = [(pinned.ir, pinned.options) for pinned in models]
    job = Job(recipes, signature, scores, top, preparation_of(preparation))
    result = Evaluation(dataset.size, first.classes, names, top, models[0].options["backend"])
    result.notes += dataset.notes
    for which, classifier in zip(("model", "second model"), (first, *others), strict=False):
        if is_calibrated(classifier.port):
            result.notes.append(f"the {which}'s scores are calibrated, as its metadata says")
    with (
        prediction_writer(predictions, names) as write,
        closing(predict(job, dataset.samples, jobs, scheduler)) as made,
    ):
        for prediction in _with_bar(made, dataset.size) if progress else made:
            result._add(prediction)
            write(prediction)
        if not result.samples:
            raise InputError("no sample could be evaluated; sample {}: {}".format(*result.problems[0]))
    return result


def _refuse_losses(predictions: FilePath, models: Iterable[Any], data: Any, truth: Any, labels: Any) -> None:
    """Arrays that are mapped from a file count as that file."""
    parsed = [source.ir if isinstance(source, Model) else source for source in models]
    stacks = data.values() if isinstance(data, Mapping) else [data]
    read = [
        *(("the model", x.path if isinstance(x, ir.Model) else x, MODEL) for x in parsed),
        *(("the data set", getattr(x, "filename", x), DATA_SET) for x in stacks),
        ("the true classes", getattr(truth, "filename", truth), OTHER),
        ("the labels", labels, OTHER),
    ]
    files = [Use(role, path, kind) for role, path, kind in read if isinstance(path, str | os.PathLike)]
    refuse_losses([*files, Use("the predictions", predictions, is_written=True)])


def _pinned(model: Model) -> Model:
    """A data set repays compiling whatever its shape, and every worker must use the same backend."""
    if model.options["backend"] != "auto":
        return model
    try:
        return Model(model.ir, model.options | {"backend": "native"})
    except UnsupportedError:
        return Model(model.ir, model.options | {"backend": "numpy"})


def _with_bar(items: Iterable[Any], total: int) -> Iterable[Any]:
    with require("tqdm", extra="eval").tqdm(items, total=total, unit=" samples", leave=False) as bar:
        yield from bar

"""Compares a model with another, with itself under another target, or with a device."""

import math
import os
import warnings
from collections.abc import Sequence
from typing import Any

from tflparse import InputError
from tflparse.arguments import checked
from tflparse.listing import listed
from tflrun.model import Model, Source, loaded, read_pair
from tflrun.tools.comparison.device import compare_with_dump
from tflrun.tools.comparison.feeds import shared_feeds
from tflrun.tools.comparison.models import Terms, compare_models
from tflrun.tools.comparison.result import Comparison
from tflrun.tools.comparison.runner import Runner
from tflrun.tools.comparison.verdict import Tolerance
from tflrun.tools.io.traces.dumps import is_dump
from tflrun.tools.twins import twin_inputs
from tflrun.tracing import Trace


@checked
def compare(
    model: Model | Source,
    other: Model | Source | Trace,
    *inputs: Any,
    other_inputs: Sequence[Any] | None = None,
    tolerance: float | None = None,
    min_snr: float | None = None,
    signature: str | None = None,
    member: str | None = None,
    outputs_only: bool = False,
) -> Comparison:
    """Compare a model, layer by layer, with another, or with a dump of its own tensors: a trace or a path.

    Inputs are given as to `invoke`; floats are real values, and are quantised for the side that needs it.
    A dump that holds the inputs needs none. `model` is the reference, unless it is the quantised twin.
    The models' states stay as they are.

    other_inputs: the other model's own inputs, if it expects them scaled differently.
    tolerance:    the largest error allowed in any tensor, in steps where it is quantised.
    min_snr:      the lowest signal-to-noise ratio allowed in any tensor, in dB.
    outputs_only: of two models, neither keep nor judge the layers.
    """
    for name, bound in ("tolerance", tolerance), ("min_snr", min_snr):
        if bound is not None and math.isnan(bound):
            raise InputError(f"{name} must be a number, not NaN")
    bounds, notes = Tolerance(tolerance, min_snr), list[str]()
    if isinstance(other, Trace) or (isinstance(other, str | os.PathLike) and is_dump(other)):
        if outputs_only:
            raise InputError("outputs_only is for two models; a dump is compared in the tensors that it has")
        found = compare_with_dump(Runner(loaded(model, member), signature), other, inputs, bounds)
    else:
        models = read_pair(loaded, model, other, member)
        if signature is None:
            signature, notes = _default_signature(*models)
        first, second = (Runner(each, signature) for each in models)
        twins = twin_inputs(first.entry.inputs, second.entry.inputs)
        if other_inputs is None:
            feeds, clipped = shared_feeds(first.feed(inputs), twins)
            notes += clipped
        else:
            feeds = first.feed(inputs), second.feed(other_inputs)
        terms = Terms(bounds, other_inputs is None, outputs_only)
        found = compare_models((first, feeds[0]), (second, feeds[1]), terms)
    found = found._replace(warnings=[*notes, *found.warnings])
    for note in found.warnings:
        warnings.warn(note, stacklevel=3)
    return found


def _default_signature(model: Model, other: Model) -> tuple[str | None, list[str]]:
    """That of the first model's first subgraph, if the other keeps it elsewhere; and a note on the rest."""
    ours, theirs = ({x.key: x.subgraph for x in each.ir.signatures} for each in (model, other))
    key = next((key for key, subgraph in ours.items() if subgraph == 0), None)
    twin = key if key in theirs else next((x for x, subgraph in theirs.items() if subgraph == 0), None)
    rest = sorted({*ours, *theirs} - {key, twin}) if max(len(ours), len(theirs)) > 1 else []
    notes = [f"only one signature is compared, and not {listed(map(repr, rest))}"] if rest else []
    return key if key is not None and theirs.get(key) else None, notes

"""Runs both sides of a comparison, and pairs what they computed."""

import os
from collections.abc import Sequence
from typing import Any

from tflparse.arguments import checked
from tflrun.model import Model, Source, loaded, loaded_pair
from tflrun.tools.comparison.by_index import pair_by_index
from tflrun.tools.comparison.device import compare_with_dump
from tflrun.tools.comparison.pairing import Pairing
from tflrun.tools.comparison.pairs import Pair, measure_layers
from tflrun.tools.comparison.result import Comparison
from tflrun.tools.comparison.runner import Feed, Runner, is_coarser, number_formats, shared_feeds, twin_inputs
from tflrun.tools.comparison.scales import scale_faults
from tflrun.tools.comparison.side import Side
from tflrun.tools.comparison.verdict import Tolerance, judge
from tflrun.tools.io.traces.dumps import dump_of, is_dump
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
) -> Comparison:
    """Compare a model, layer by layer, with another, or with a dump of its own tensors: a trace or a path.

    Inputs are given as to `invoke`; floats are real values, and are quantised for the side that needs it.
    A dump that holds the inputs needs none. `model` is the reference, unless it is the quantised twin.
    The models' states stay as they are.

    other_inputs: the other model's own inputs, if it expects them scaled differently.
    tolerance:    the largest error allowed in any tensor, in steps where it is quantised.
    min_snr:      the lowest signal-to-noise ratio allowed in any tensor, in dB.
    """
    if isinstance(other, Trace) or (isinstance(other, str | os.PathLike) and is_dump(other)):
        reference = Runner(loaded(model, member), signature)
        return compare_with_dump(reference, other, inputs, Tolerance(tolerance, min_snr, False))
    model, other = loaded_pair(model, other, member)
    reference, subject = Runner(model, signature), Runner(other, signature)
    twins = twin_inputs(reference, subject)
    if other_inputs is None:
        feed, subject_feed = shared_feeds(reference.feed(inputs), twins)
    else:
        feed, subject_feed = reference.feed(inputs), subject.feed(other_inputs)
    if is_coarser(model, other):
        reference, feed, subject, subject_feed = subject, subject_feed, reference, feed
    pairs, unpaired = _pair_models(subject, subject_feed, reference, feed, other_inputs is None)
    is_lossy = number_formats(model) != number_formats(other)
    return judge(measure_layers(reference, feed, pairs), unpaired, Tolerance(tolerance, min_snr, is_lossy))


def _pair_models(
    subject: Runner, subject_feed: Feed, reference: Runner, feed: Feed, same_inputs: bool
) -> tuple[list[Pair], list[str]]:
    want, got = reference.trace(feed), subject.trace(subject_feed)
    if subject.model.ir.subgraphs == reference.model.ir.subgraphs:
        return pair_by_index(reference, want, dump_of(got))
    ours = Side(subject.model.ir, subject.subgraph, got)
    theirs = Side(reference.model.ir, reference.subgraph, want)
    inputs = {
        one.index: other.index
        for one, other in twin_inputs(subject, reference)
        if one.index in subject_feed and other.index in feed
    }
    twins = Pairing(ours, theirs, inputs).twins
    # Inputs that are scaled differently have no twins, nor do the weights that make up for it.
    unlike = set() if same_inputs else set(inputs.values())
    twins = {index: twin for index, twin in twins.items() if twin not in unlike}
    writers = {index: theirs.writers[twin] for index, twin in twins.items() if twin in theirs.writers}
    faults = scale_faults(ours, theirs, {i: op for i, op in writers.items() if unlike.isdisjoint(op.inputs)})
    shared = scale_faults(theirs, theirs, theirs.writers)  # what both have explains no difference
    faults = {index: fault for index, fault in faults.items() if shared.get(twins.get(index, -1)) != fault}
    pairs = []
    for index in dict.fromkeys((*inputs, *ours.writers)):
        if index in twins and (record := ours.records[index]).is_data:
            twin = theirs.records[twins[index]]
            paired_by = "name" if record.name == twin.name else "structure"
            pairs.append(Pair(record, twin, paired_by, fault=faults.get(index)))
    return pairs, [f"#{index}" for index in ours.writers if index not in twins]

"""Compares two models, or one under two targets."""

from typing import NamedTuple

import numpy as np

from tflparse import InputError
from tflparse.names import shortened
from tflrun.tools.comparison.endings import Behind, Endings
from tflrun.tools.comparison.equivalence import rule_on_equivalence
from tflrun.tools.comparison.fidelity import HALF_FLOAT_BARS, INTEGER_BARS, rule_on_fidelity
from tflrun.tools.comparison.formats import is_coarser, is_lossy, is_one_model, only_halves_floats
from tflrun.tools.comparison.matching import Matching
from tflrun.tools.comparison.outputs import describe, pair_outputs
from tflrun.tools.comparison.reproduction import as_far_as_reproduced
from tflrun.tools.comparison.result import Comparison, Output
from tflrun.tools.comparison.rewrites import seeming_twins
from tflrun.tools.comparison.rules import Evidence, Ruling
from tflrun.tools.comparison.runner import Feed, Runner
from tflrun.tools.comparison.side import Side
from tflrun.tools.comparison.verdict import Tolerance, conclude

_EARLIER_CALLS = 3


class Terms(NamedTuple):
    tolerance: Tolerance
    same_inputs: bool
    outputs_only: bool


def compare_models(first: tuple[Runner, Feed], second: tuple[Runner, Feed], terms: Terms) -> Comparison:
    """The first is the reference, unless it is the quantised twin."""
    reference, subject = (second, first) if is_coarser(first[0].model, second[0].model) else (first, second)
    found = _both_ways(subject, reference, terms)
    if found.passed and any(runner.has_state for runner, _ in (first, second)):
        # What reads the state alone has had no effect yet.
        subject, reference = (
            (runner.after(feed, _EARLIER_CALLS), feed) for runner, feed in (subject, reference)
        )
        if not (later := _both_ways(subject, reference, terms)).passed:
            found = _prefixed(later, f"after {_EARLIER_CALLS} earlier calls")
    return as_far_as_reproduced(found, subject[0].model, reference[0].model)


def _both_ways(subject: tuple[Runner, Feed], reference: tuple[Runner, Feed], terms: Terms) -> Comparison:
    """Between peers, neither is the truth, and their order must not matter."""
    ours, theirs = (
        Side(runner, feed, Endings(runner.graph).tensors() if terms.outputs_only else None)
        for runner, feed in (subject, reference)
    )
    found = _compare(ours, theirs, terms)
    has_error = found.worst or any(x.difference and x.difference.max_error for x in found.outputs)
    if found.passed and has_error and not is_coarser(ours.runner.model, theirs.runner.model):
        mirrored = _prefixed(_compare(theirs, ours, terms), "with the models swapped")
        if not mirrored.passed:
            found = found._replace(passed=False, outcome="failed", reasons=mirrored.reasons)
    return found


def _prefixed(found: Comparison, words: str) -> Comparison:
    return found._replace(reasons=[f"{words}: {reason}" for reason in found.reasons])


def _compare(subject: Side, reference: Side, terms: Terms) -> Comparison:
    models = subject.runner.model, reference.runner.model
    outputs, is_reordered = pair_outputs(subject, reference)
    tolerance, same_inputs, outputs_only = terms
    matching = None if outputs_only else Matching(subject, reference, outputs, same_inputs, tolerance)
    if not outputs and not (matching and any(pair.got.operator for pair in matching.pairs)):
        raise InputError("there is nothing to compare: no operator's output is on both sides")
    is_same = is_one_model(*models)
    lossy = not is_same and is_lossy(*models)
    if matching and not is_same:
        matching.unpair(seeming_twins(matching, lossy))
        matching.find_faults()
    evidence = Evidence(subject, reference, outputs, Behind(subject, reference), matching)
    if tolerance.is_given or is_same:
        ruling = _rule_on_each(evidence, tolerance)
    elif lossy:
        ruling = rule_on_fidelity(evidence, HALF_FLOAT_BARS if only_halves_floats(*models) else INTEGER_BARS)
    else:
        ruling = rule_on_equivalence(evidence)
    notes = ["the models give their outputs in different orders"] * is_reordered
    notes += [f"output {shortened(x.name)!r} has a NaN" for x in outputs if _has_nan(x, subject)][:1]
    notes += [*(matching.notes if matching else ()), *ruling.notes]
    unpaired = matching.unpaired if matching else []
    found = conclude(ruling.layers, unpaired, ruling.criterion, not ruling.reasons, ruling.blamed)
    return found._replace(reasons=ruling.reasons, outputs=ruling.outputs, warnings=notes)


def _has_nan(output: Output, subject: Side) -> bool:
    value = None if output.index is None else subject.records[output.index].value
    return value is not None and value.dtype.kind == "f" and bool(np.isnan(value).any())


def _rule_on_each(evidence: Evidence, tolerance: Tolerance) -> Ruling:
    """Every tensor must keep the tolerance."""
    outputs = [
        output._replace(differs=not output.difference or tolerance.is_exceeded(output.difference))
        for output in evidence.outputs
    ]
    layers = [layer._replace(differs=tolerance.is_exceeded(layer.accumulated)) for layer in evidence.layers]
    reasons = [describe(output, evidence.subject, evidence.reference) for output in outputs if output.differs]
    if count := sum(layer.differs for layer in layers):
        reasons.append(f"past the tolerance: {count:,} of {len(layers):,} tensors")
    criterion = str(tolerance) if evidence.matching else f"{tolerance}, among the outputs"
    return Ruling(criterion, outputs, layers, reasons, [])

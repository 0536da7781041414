"""The rule for two models in the same number formats: they must give the same outputs, but for rounding."""

import numpy as np

from tflparse.names import shortened
from tflrun.tools.comparison.matching import Matching
from tflrun.tools.comparison.outputs import describe
from tflrun.tools.comparison.pairs import format_of
from tflrun.tools.comparison.result import Layer, Output
from tflrun.tools.comparison.rewrites import is_rewritten
from tflrun.tools.comparison.rules import Evidence, Ruling
from tflrun.tools.comparison.side import Side
from tflrun.tools.comparison.verdict import FLOAT_SNR_DB, SOUND_SNR_DB, is_unequal, is_within_steps
from tflrun.tracing import Record

_CRITERION = f"the outputs agree: integers are equal, and floats keep {FLOAT_SNR_DB:g} dB"
# What rounding alone leaves of a layer: of a float one, and of a quantised one with new scales or weights.
_FLOAT_ROUNDING_DB = 90.0
_NARROW_ROUNDING_DB = 30.0


def rule_on_equivalence(evidence: Evidence) -> Ruling:
    complaints = [_complaint(output, evidence) for output in evidence.outputs]
    layers, notes = evidence.layers, []
    if any(complaints) and _is_rounding(evidence):
        notes.append(f"{next(filter(None, complaints))}, which the rounding of the layers explains")
        complaints = [None] * len(complaints)
    elif any(complaints):
        layers = [x._replace(differs=is_unequal(x.accumulated) or bool(x.fault)) for x in layers]
    elif unequal := [layer for layer in layers if is_unequal(layer.accumulated)]:
        notes.append(f"the outputs agree on this input, but layers differ, from {unequal[0]}")
    outputs = [x._replace(differs=bool(why)) for x, why in zip(evidence.outputs, complaints, strict=True)]
    criterion = _CRITERION + (", but for the rounding of rewritten layers" if evidence.matching else "")
    return Ruling(criterion, outputs, layers, [why for why in complaints if why], notes)


def _complaint(output: Output, evidence: Evidence) -> str | None:
    if not output.difference or is_unequal(output.difference):
        return describe(output, evidence.subject, evidence.reference)
    scores = evidence.behind.scores(*output.indices)
    if scores and is_unequal(scores):
        return f"the scores behind output {shortened(output.name)!r} keep {scores.snr_db:.1f} dB"
    return None


def _is_rounding(evidence: Evidence) -> bool:
    """Whether the outputs are close, and no layer adds more than it must."""
    matching = evidence.matching
    return (
        matching is not None
        and all(_is_close(output, evidence) for output in evidence.outputs)
        and all(not layer.fault and _only_rounds(layer, matching) for layer in matching.layers)
    )


def _is_close(output: Output, evidence: Evidence) -> bool:
    if output.index is None or output.reference_index is None:
        return False
    found = output.difference
    behind, indices = evidence.behind, output.indices
    return bool(
        (found and (is_within_steps(found, 2) or found.snr_db >= SOUND_SNR_DB))
        or (behind.are_scores_close(*indices) and behind.only_scores_differ(*indices))
        or behind.close_choice(*indices)
    )


def _only_rounds(layer: Layer, matching: Matching) -> bool:
    own = layer.isolated or layer.accumulated
    if not own.differing or (own.max_steps is None and own.snr_db >= _FLOAT_ROUNDING_DB):
        return True
    is_small = own.snr_db >= _NARROW_ROUNDING_DB or is_within_steps(own, 1)
    return is_small and matching.rows.get(layer.index) is layer and _is_requantized(layer, matching)


def _is_requantized(layer: Layer, matching: Matching) -> bool:
    """Whether the layer is narrow, and not its twin's operator on its twin's operands and scales."""
    ours = _tensors(matching.subject, layer.index)
    theirs = _tensors(matching.reference, layer.reference_index)
    is_narrow = any(x.quantization or x.value.dtype == np.float16 for x in (*ours, *theirs))
    formats = [sorted(str(format_of(record)) for record in records) for records in (ours, theirs)]
    sides = matching.subject, matching.reference
    is_converted = len({side.runner.model.ir.format for side in sides}) > 1  # Circle has its own arithmetic
    return is_narrow and (is_converted or formats[0] != formats[1] or is_rewritten(layer, matching))


def _tensors(side: Side, index: int) -> list[Record]:
    """A tensor, and those that it is computed from."""
    operands = side.writers[index].inputs if index in side.writers else ()
    return [side.records[at] for at in (index, *operands) if at in side.records]

"""Tells the layers that are more than their twins in other number formats, and unpairs sound rewrites."""

import math

from tflparse import ir
from tflrun.engine.support import is_quantized
from tflrun.tools.comparison.matching import Matching
from tflrun.tools.comparison.pairing import WEIGHT_SAMPLE
from tflrun.tools.comparison.result import Layer
from tflrun.tools.comparison.side import LAYERS
from tflrun.tools.comparison.verdict import FLOAT_SNR_DB, MARGIN_DB, QUANTIZED_SNR_DB, SOUND_SNR_DB
from tflrun.tools.differences import Difference, measure

_FORMAT_OPTIONS = "asymmetric_quantize_inputs", "pot_scale_int16", "quantized_bias_type"
_UNLIKE = 0.5  # a cosine that even weights of two bits stay above


def is_rewritten(layer: Layer, matching: Matching) -> bool:
    """Whether anything about it is new."""
    operators = _on_twin_operands(layer, matching)
    if not operators or _meaning(operators[0]) != _meaning(operators[1]):
        return True
    return any(not found or found.snr_db < SOUND_SNR_DB for found in _constants(*operators, matching))


def is_altered(layer: Layer, matching: Matching) -> bool:
    """Whether it does something else with the same operands, which no quantisation would explain."""
    if not (operators := _on_twin_operands(layer, matching)):
        return False
    constants = _constants(*operators, matching)
    if operators[0].label != operators[1].label:
        return not constants  # a dense layer may well stand for a convolution
    return _meaning(operators[0]) != _meaning(operators[1]) or any(
        found and (found.cosine < _UNLIKE if found.max_steps is None else found.differing)
        for found in constants
    )


def has_other_weights(layer: Layer, matching: Matching) -> bool:
    """Whether it multiplies the same operands by a matrix or filter that is unlike its twin's."""
    if not (operators := _on_twin_operands(layer, matching)) or operators[0].name not in LAYERS:
        return False
    weights = next(iter(_constants(*operators, matching)), None)
    return weights is not None and weights.cosine < _UNLIKE


def _on_twin_operands(layer: Layer, matching: Matching) -> tuple[ir.Operator, ir.Operator] | None:
    """The operators of a row and of its twin, if what they read is paired too."""
    ours, theirs = matching.operators(layer)
    if not (ours and theirs):
        return None
    rows = matching.rows
    operands = {rows[i].reference_index if i in rows else None for i in matching.subject.activations(ours)}
    return (ours, theirs) if operands == set(matching.reference.activations(theirs)) else None


def _meaning(operator: ir.Operator) -> object:
    """With the options that are set, but for those on number formats."""
    options = {key: value for key, value in operator.options.items() if key not in _FORMAT_OPTIONS}
    given = {key: value for key, value in options.items() if value and value != "NONE"}
    return operator.label, given, bytes(operator.custom_options)


def _constants(ours: ir.Operator, theirs: ir.Operator, matching: Matching) -> list[Difference | None]:
    """Each against its twin; None where there is none of its size."""
    subject, reference = matching.subject, matching.reference

    def compared(index: int, twin: int) -> Difference | None:
        got, want = subject.records[index], reference.records[twin]
        if got.value.size != want.value.size:
            return None
        are_plain = not (
            is_quantized(subject.graph.tensors[index]) or is_quantized(reference.graph.tensors[twin])
        )
        if are_plain and {got.value.dtype.kind, want.value.dtype.kind} <= set("iubOc"):
            return measure(got.value, want.value.reshape(got.value.shape))
        return measure(subject.sample(index, WEIGHT_SAMPLE), reference.sample(twin, WEIGHT_SAMPLE))

    indices = subject.constants(ours), reference.constants(theirs)
    return list(map(compared, *indices)) if len(indices[0]) == len(indices[1]) else [None]


def seeming_twins(matching: Matching, is_lossy: bool) -> set[int]:
    """The tensors that are paired but mean something else, as when a factor has moved between two layers.

    A later layer shows it: its result agrees as the models run, but not when fed the other's values.
    """
    found: set[int] = set()
    for layer in matching.rows.values():
        is_narrow = is_lossy or layer.accumulated.max_steps is not None
        ceiling = SOUND_SNR_DB if is_narrow else FLOAT_SNR_DB
        bar = min(layer.accumulated.snr_db, ceiling) - MARGIN_DB
        if bar >= QUANTIZED_SNR_DB and _undoes_a_change(layer, matching):
            region, source = _region_below(bar, layer.index, matching)
            if layer.accumulated.snr_db >= min(source, ceiling) - MARGIN_DB:
                found |= region
    # A wrong scale that the next operator ignores looks the same, but the model itself contradicts it.
    faults = matching.faults(lambda _: math.inf) if found else {}
    ends = {*matching.subject.graph.inputs, *matching.subject.graph.outputs}
    return {index for index in found - ends if matching.rows[index].label not in faults}


def _undoes_a_change(layer: Layer, matching: Matching) -> bool:
    ours, theirs = matching.operators(layer)
    if ours and theirs and ours.options.get("beta") != theirs.options.get("beta"):
        return True  # which a saturated softmax would not show
    is_worse_alone = layer.isolated and layer.isolated.snr_db < layer.accumulated.snr_db - MARGIN_DB
    # Unless it is rewritten itself, it has only clipped what the reference's would pass on.
    return bool(is_worse_alone) and is_rewritten(layer, matching)


def _region_below(bar: float, end: int, matching: Matching) -> tuple[set[int], float]:
    """The rows before `end` that lie below the bar, and the lowest SNR of those that feed them."""
    region, source, pending = set(), math.inf, [end]
    while pending:
        for layer in matching.before(pending.pop()):
            if layer.accumulated.snr_db >= bar:
                source = min(source, layer.accumulated.snr_db)
            elif layer.index not in region:
                region.add(layer.index)
                pending.append(layer.index)
    return region, source

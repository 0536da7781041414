"""The rule for a quantised twin: its outputs must keep their signal, and nothing in it may be broken."""

import math
from bisect import bisect_left

from tflparse.names import shortened
from tflparse.references import reachable
from tflrun.tools.comparison.endings import LAYERS
from tflrun.tools.comparison.grafts import Grafts
from tflrun.tools.comparison.matching import MARGIN_DB, Matching
from tflrun.tools.comparison.outputs import describe
from tflrun.tools.comparison.pairing import match_weights
from tflrun.tools.comparison.result import Layer, Output
from tflrun.tools.comparison.rules import Evidence, Ruling
from tflrun.tools.comparison.side import CONVERSIONS
from tflrun.tools.comparison.verdict import QUANTIZED_SNR_DB, SOUND_SNR_DB

_CRITERION = f"the outputs keep {QUANTIZED_SNR_DB:g} dB"
_CLEAN_DB = 30.0  # as good as eight bits get
_MOST_TRIED = 8  # each takes two runs


def rule_on_fidelity(evidence: Evidence) -> Ruling:
    outputs, reasons, notes = [], [], []
    for output in evidence.outputs:
        if not output.difference or output.difference.snr_db < QUANTIZED_SNR_DB:
            text, excuse = describe(output, evidence.subject, evidence.reference), _excuse(output, evidence)
            notes.append(f"{text}, but {excuse}") if excuse else reasons.append(text)
            output = output._replace(differs=not excuse)
        outputs.append(output)
    if not (matching := evidence.matching):
        return Ruling(_CRITERION, outputs, [], reasons, notes)

    noisy = [layer for layer in matching.layers if _is_noisy(layer, matching)]
    grafts = Grafts(matching)
    broken = _broken(noisy, matching, grafts)
    faulty = [layer for layer in matching.layers if layer.fault]
    for found, words in (faulty, "a scale is contradicted"), (broken, "a layer is broken on its own"):
        if found:
            reasons.append(
                f"{words} at {found[0].label}" + f", and at {len(found) - 1:,} more" * (len(found) > 1)
            )
    if noisy and not reasons:
        notes.append(f"{noisy[0]} keeps {noisy[0].own_snr_db:.1f} dB, but the layers after it recover")
    blamed = None if faulty else _where_lost(outputs, broken, grafts)
    marked = {layer.label for layer in (*faulty, *broken, *([blamed[0], *noisy] if blamed else ()))}
    layers = [layer._replace(differs=layer.label in marked) for layer in matching.layers]
    criterion = f"{_CRITERION}, no layer is broken, and no scale is contradicted"
    return Ruling(criterion, outputs, layers, reasons, notes, blamed)


def _excuse(output: Output, evidence: Evidence) -> str | None:
    """Why a low SNR says nothing against this output."""
    if output.index is None or output.reference_index is None:
        return None
    behind, found = evidence.behind, output.difference
    if (upset := behind.upset(*output.indices)) and upset[1] >= QUANTIZED_SNR_DB:
        return f"it hangs on a close choice by {upset[0]}, whose operands keep {upset[1]:.1f} dB"
    if found is None:
        return None
    if (scores := behind.scores(*output.indices)) and scores.snr_db >= SOUND_SNR_DB:
        return f"the scores behind it keep {scores.snr_db:.1f} dB"
    if behind.are_shares(*output.indices) and found.max_error <= 0.05:
        return "its probabilities are all small"
    want = evidence.reference.real(output.reference_index) if found.saturated is not None else None
    if want is not None and (found.max_steps or 0) <= (8 if want.size <= 4 else 0 if want.any() else 1):
        return "this input leaves it too near zero to tell"
    return None


def _is_noisy(layer: Layer, matching: Matching) -> bool:
    own = layer.isolated or layer.accumulated
    is_rounding = own.saturated is not None and (own.max_steps or 0) <= 1
    if layer.own_snr_db >= SOUND_SNR_DB or not own.differing or is_rounding:
        return False
    # A large bias can keep a layer's figure up, whatever its weights are.
    ours, theirs = matching.operators(layer) if layer.operator in LAYERS else (None, None)
    match = match_weights(matching.subject, ours, matching.reference, theirs) if ours and theirs else None
    return layer.own_snr_db < QUANTIZED_SNR_DB or (match is not None and match[0] < 0.5)


def _broken(noisy: list[Layer], matching: Matching, grafts: Grafts) -> list[Layer]:
    """Those that are not harmless. Later layers can mend much: a tensor may be all but unused."""
    places = {layer.label: place for place, layer in enumerate(grafts.layers)}
    tried = {layer.label for layer in sorted(noisy, key=lambda layer: layer.own_snr_db)[:_MOST_TRIED]}
    return [
        layer
        for layer in noisy
        if layer.label not in places
        or _is_altered_for_good(layer, matching)
        or (layer.label in tried and _costs_much(places[layer.label], grafts))
    ]


def _is_altered_for_good(layer: Layer, matching: Matching) -> bool:
    """Other weights or another operator do not wear off: only a second change undoes them."""
    if layer.operator_index is None or layer.operator in CONVERSIONS or not matching.is_rewritten(layer):
        return False

    def unchanged_after(index: int) -> list[int]:
        later = matching.after(index)
        return [x.index for x in later if x.operator in CONVERSIONS or not matching.is_rewritten(x)]

    return not reachable([layer.index], unchanged_after).isdisjoint(matching.subject.graph.outputs)


def _costs_much(place: int, grafts: Grafts) -> bool:
    """Whether the layer doubles the noise in an output, and that noise is there in the end."""
    before, after, final = map(grafts.kept, (place, place + 1, len(grafts.layers)))
    return any(
        after[end] < before[end] - MARGIN_DB / 2 and final[end] <= min(after[end] + MARGIN_DB, _CLEAN_DB)
        for end in final
    )


def _where_lost(outputs: list[Output], broken: list[Layer], grafts: Grafts) -> tuple[Layer, str] | None:
    lost = [(x.difference.snr_db, x.name, x.indices[1]) for x in outputs if x.differs and x.difference]
    if not lost or not grafts.layers:
        return None
    _, name, end = min(lost)
    counts = range(1, len(grafts.layers))
    place = bisect_left(counts, True, key=lambda count: grafts.kept(count)[end] < QUANTIZED_SNR_DB)
    if earlier := next((layer for layer in broken if layer in grafts.layers[:place]), None):
        return earlier, f"it keeps {earlier.own_snr_db:.1f} dB on its own, and is the first that is broken"
    before, after = (grafts.kept(count)[end] for count in (place, place + 1))
    sooner = f", and {before:.1f} dB if it stops a layer sooner" if before < math.inf else ""
    return grafts.layers[place], (
        "the signal is lost here: with the twin up to this layer and the reference after it, "
        f"output {shortened(name)!r} keeps {after:.1f} dB{sooner}"
    )

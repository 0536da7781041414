"""The rule for a quantised twin: its outputs must keep their signal, and nothing in it may be broken."""

import math
from bisect import bisect_left
from typing import NamedTuple

from tflparse.listing import listed
from tflparse.names import shortened
from tflrun.tools.comparison.grafts import Grafts
from tflrun.tools.comparison.matching import Matching
from tflrun.tools.comparison.outputs import describe
from tflrun.tools.comparison.result import Layer, Output
from tflrun.tools.comparison.rewrites import has_other_weights, is_altered
from tflrun.tools.comparison.rules import Evidence, Ruling
from tflrun.tools.comparison.verdict import MARGIN_DB, QUANTIZED_SNR_DB, SOUND_SNR_DB, is_within_steps

_MOST_TRIED = 8  # each takes two runs
_SMALL_SHARE = 0.05
_MOST_CHOICES = 0.5


class Bars(NamedTuple):
    """In dB."""

    noise: float  # below this there is no signal to speak of
    sound: float  # what a layer that is plainly its twin keeps
    clean: float  # as good as the format gets


INTEGER_BARS = Bars(QUANTIZED_SNR_DB, SOUND_SNR_DB, 30)
HALF_FLOAT_BARS = Bars(20, 40, 50)


def rule_on_fidelity(evidence: Evidence, bars: Bars) -> Ruling:
    criterion = f"the outputs keep {bars.noise:g} dB"
    outputs, reasons, notes, excused = [], [], [], set()
    for output in evidence.outputs:
        if text := _complaint(output, evidence, bars):
            if excuse := _excuse(output, evidence):
                notes.append(f"{text}, but {excuse}")
                excused.add(output.reference_index)
            else:
                reasons.append(text)
            output = output._replace(differs=not excuse)
        outputs.append(output)
    if not (matching := evidence.matching):
        return Ruling(criterion, outputs, [], reasons, notes)

    grafts = Grafts(matching, excused)
    noisy = [layer for layer in matching.layers if _is_noisy(layer, matching, bars)]
    broken = _broken(noisy, matching, grafts, bars)
    faulty = [layer for layer in matching.layers if layer.fault]
    for found, words in (faulty, "a scale is contradicted"), (broken, "a layer is broken on its own"):
        if found:
            reasons.append(f"{words} at {listed(layer.label for layer in found)}")
    if noisy and not reasons:
        notes.append(f"{noisy[0]} keeps {noisy[0].own_snr_db:.1f} dB, but costs the outputs little")
    blamed = None if faulty else _where_lost(outputs, broken, grafts, bars)
    marked = {layer.label for layer in (*faulty, *broken, *([blamed[0], *noisy] if blamed else ()))}
    layers = [layer._replace(differs=layer.label in marked) for layer in matching.layers]
    criterion += ", no layer is broken, and no scale is contradicted"
    return Ruling(criterion, outputs, layers, reasons, notes, blamed)


def _complaint(output: Output, evidence: Evidence, bars: Bars) -> str | None:
    found = output.difference
    if not found or found.snr_db < bars.noise:
        return describe(output, evidence.subject, evidence.reference)
    # Class 600 is no nearer to class 500 than any other, although its number keeps 14 dB.
    if found.differing > _MOST_CHOICES and evidence.behind.are_rankings(*output.indices):
        return f"output {shortened(output.name)!r} differs in {found.differing:.0%} of its choices"
    return None


def _excuse(output: Output, evidence: Evidence) -> str | None:
    """Why a low SNR says nothing against this output."""
    if output.index is None or output.reference_index is None:
        return None
    behind, found = evidence.behind, output.difference
    if choice := behind.close_choice(*output.indices):
        return f"it hangs on a close choice by {choice}"
    if found is None:
        return None
    if behind.only_scores_differ(*output.indices):
        if behind.are_scores_close(*output.indices):
            return "the scores behind it are close"
        if found.max_error <= _SMALL_SHARE:
            return "its probabilities are all small"
    if is_within_steps(found, 8):
        want = evidence.reference.real(output.reference_index)
        if want.size <= 4 or (not want.any() and is_within_steps(found, 1)):
            return "this input leaves it too near zero to tell"
    return None


def _is_noisy(layer: Layer, matching: Matching, bars: Bars) -> bool:
    own = layer.isolated or layer.accumulated
    if not own.differing or is_within_steps(own, 1):
        return False
    # A large bias can keep a layer's figure up whatever its weights are, and an index's figure means little.
    is_suspect = layer.own_snr_db < bars.sound or (own.max_steps is not None and own.saturated is None)
    return layer.own_snr_db < bars.noise or (is_suspect and is_altered(layer, matching))


def _broken(noisy: list[Layer], matching: Matching, grafts: Grafts, bars: Bars) -> list[Layer]:
    """Those that are not harmless. A tensor may be all but unused, or a later layer may undo the error."""
    places = {layer.label: place for place, layer in enumerate(grafts.layers)}

    def costs(layer: Layer) -> bool:
        """Whether it adds much to the noise in an output, and later layers do not undo most of that."""
        place = places[layer.label]
        before, after, final = map(grafts.kept, (place, place + 1, len(places)))
        # An altered layer needs less evidence, since no quantiser makes one.
        least, clean = (1.0, math.inf) if is_altered(layer, matching) else (MARGIN_DB / 2, bars.clean)
        for end in final:
            halfway = max((min(before[end], bars.clean) + after[end]) / 2, after[end] + MARGIN_DB)
            if after[end] < before[end] - least and final[end] <= min(halfway, clean):
                return True
        return False

    tried = {layer.label for layer in sorted(noisy, key=lambda layer: layer.own_snr_db)[:_MOST_TRIED]}
    # Other weights may cost nothing on one input, by chance.
    certain = {x.label for x in noisy if x.label not in places or has_other_weights(x, matching)}
    return [layer for layer in noisy if layer.label in certain or (layer.label in tried and costs(layer))]


def _where_lost(
    outputs: list[Output], broken: list[Layer], grafts: Grafts, bars: Bars
) -> tuple[Layer, str] | None:
    lost = [(x.difference.snr_db, x.name, x.indices[1]) for x in outputs if x.differs and x.difference]
    if not lost or min(lost)[0] >= bars.noise or not grafts.layers:
        return None
    _, name, end = min(lost)
    counts = range(1, len(grafts.layers))
    place = bisect_left(counts, True, key=lambda count: grafts.kept(count)[end] < bars.noise)
    if earlier := next((layer for layer in broken if layer in grafts.layers[:place]), None):
        return earlier, f"it keeps {earlier.own_snr_db:.1f} dB on its own, and is the first that is broken"
    before, after = (grafts.kept(count)[end] for count in (place, place + 1))
    sooner = f", and {before:.1f} dB if it stops a layer sooner" if before < math.inf else ""
    return grafts.layers[place], (
        "the signal is lost here: with the twin up to this layer and the reference after it, "
        f"output {shortened(name)!r} keeps {after:.1f} dB{sooner}"
    )

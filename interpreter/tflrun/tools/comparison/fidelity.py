"""The rule for a quantised twin: its outputs must keep their signal, and nothing in it may be broken."""

from bisect import bisect_left

from tflparse import TflError
from tflparse.names import shortened
from tflrun.tools.comparison.endings import Endings
from tflrun.tools.comparison.matching import MARGIN_DB, Matching
from tflrun.tools.comparison.outputs import describe
from tflrun.tools.comparison.pairs import difference, plantable
from tflrun.tools.comparison.result import Layer, Output
from tflrun.tools.comparison.rules import Evidence, Ruling
from tflrun.tools.comparison.verdict import QUANTIZED_SNR_DB, SOUND_SNR_DB

_CRITERION = f"the outputs keep {QUANTIZED_SNR_DB:g} dB"
_CLEAN_DB = 30.0  # as good as eight bits get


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

    noisy = [layer for layer in matching.layers if _is_noisy(layer)]
    ends = Endings(matching.subject.graph).tensors()  # a saturated softmax mends nothing
    broken = [layer for layer in noisy if _lasts(layer, matching, ends)]
    faulty = [layer for layer in matching.layers if layer.fault]
    reasons += [f"{_count(faulty, 'scale')} contradicted"] * bool(faulty)
    reasons += [f"{_count(broken, 'layer')} below {QUANTIZED_SNR_DB:g} dB in isolation"] * bool(broken)
    if noisy and not reasons:
        notes.append(f"{noisy[0]} keeps {noisy[0].own_snr_db:.1f} dB, but the layers after it recover")
    blamed = None if faulty else _where_lost(matching, outputs, broken)
    marked = {layer.label for layer in (*faulty, *broken, *(blamed[:1] if blamed else ()))}
    layers = [layer._replace(differs=layer.label in marked) for layer in matching.layers]
    criterion = f"{_CRITERION}, no layer is broken, and no scale is contradicted"
    return Ruling(criterion, outputs, layers, reasons, notes, blamed)


def _count(layers: list[Layer], noun: str) -> str:
    return f"{len(layers):,} {noun}s are" if layers[1:] else f"one {noun} is"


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


def _is_noisy(layer: Layer) -> bool:
    own = layer.isolated or layer.accumulated
    is_rounding = own.saturated is not None and (own.max_steps or 0) <= 1
    return layer.own_snr_db < QUANTIZED_SNR_DB and own.differing > 0 and not is_rounding


def _lasts(layer: Layer, matching: Matching, ends: set[int]) -> bool:
    """Whether some path from the layer to an end stays worse than what the layer read."""
    if matching.rows.get(layer.index) is not layer:
        return True
    bar = min([_CLEAN_DB, *(x.accumulated.snr_db for x in matching.before(layer.index))]) - MARGIN_DB
    seen, pending = {layer.index}, [layer.index]
    while pending:
        if (index := pending.pop()) in ends:
            return True
        worse = {x.index for x in matching.after(index) if x.accumulated.snr_db < bar} - seen
        seen |= worse
        pending += worse
    return False


def _where_lost(matching: Matching, outputs: list[Output], broken: list[Layer]) -> tuple[Layer, str] | None:
    """Runs the twin up to a layer and the reference from there, to find where the outputs become noise."""
    reference = matching.reference
    lost = [x for x in outputs if x.differs and x.difference and x.reference_index is not None]
    pairs = plantable(reference, matching.pairs)
    if not lost or not pairs:
        return None
    output = min(lost, key=lambda x: x.difference.snr_db if x.difference else 0)
    twin, kept = output.indices[1], {}

    def snr_after(count: int) -> float:
        if count not in kept:
            values = {pair.want.tensor[1]: pair.for_reference() for pair in pairs[:count]}
            try:
                got, want = reference.planted(values, [twin])[twin][-1], reference.records[twin]
                kept[count] = difference(got, want).snr_db if got.value.size == want.value.size else -1e9
            except TflError:  # an index or size is wrong by now
                kept[count] = -1e9
        return kept[count]

    place = bisect_left(range(1, len(pairs)), True, key=lambda count: snr_after(count) < QUANTIZED_SNR_DB)
    reached = [matching.rows[pair.got.tensor[1]] for pair in pairs[: place + 1]]
    layer = reached[-1]
    if earlier := next((x for x in broken if x in reached[:-1]), None):
        return earlier, f"it keeps {earlier.own_snr_db:.1f} dB on its own, and is the first that is broken"
    before = f", and {snr_after(place):.1f} dB if it stops a layer sooner" if place else ""
    after = f"keeps {snr_after(place + 1):.1f} dB" if snr_after(place + 1) > -1e9 else "cannot be computed"
    return layer, (
        f"the signal is lost here: with the twin up to this layer and the reference after it, "
        f"output {shortened(output.name)!r} {after}{before}"
    )

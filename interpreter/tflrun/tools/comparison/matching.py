"""The layers of two models side by side: which tensors are twins, how far they differ, and what led there."""

import math
from collections.abc import Callable, Iterable

from tflparse import ExecutionError, InputError, ValidationError, ir
from tflrun.tools.comparison.by_index import pair_by_index
from tflrun.tools.comparison.by_values import twins_by_values
from tflrun.tools.comparison.feeds import twin_inputs
from tflrun.tools.comparison.masks import mask_carriers
from tflrun.tools.comparison.pairing import WEIGHT_SAMPLE, Pairing
from tflrun.tools.comparison.pairs import Pair, isolate
from tflrun.tools.comparison.result import Layer, Output
from tflrun.tools.comparison.scales import scale_faults
from tflrun.tools.comparison.side import Side
from tflrun.tools.comparison.verdict import FLOAT_SNR_DB, QUANTIZED_SNR_DB, SOUND_SNR_DB
from tflrun.tools.differences import measure
from tflrun.tools.io.traces.dumps import dump_of

MARGIN_DB = 6.0  # twice the error
_FORMAT_OPTIONS = "asymmetric_quantize_inputs", "pot_scale_int16", "quantized_bias_type"


class Matching:
    """`rows` are the layers of the entry subgraph, by index."""

    def __init__(self, subject: Side, reference: Side, outputs: Iterable[Output], same_inputs: bool) -> None:
        self.subject, self.reference, self.notes = subject, reference, list[str]()
        self._inputs = {
            one.index: other.index
            for one, other in twin_inputs(subject.runner, reference.runner)
            if one.index in subject.feed and other.index in reference.feed
        }
        # Inputs that are scaled differently have no twins, nor do the weights that make up for it.
        self._unlike = set() if same_inputs else set(self._inputs.values())
        if subject.runner.model.ir.subgraphs == reference.runner.model.ir.subgraphs:
            pairs, self.unpaired = pair_by_index(reference.runner, reference.trace, dump_of(subject.trace))
        else:
            pairs, self.unpaired = self._pair(outputs)
        carriers, entry = mask_carriers(subject.graph), subject.runner.subgraph
        self.pairs = [
            pair._replace(carries_mask=pair.got.tensor[0] == entry and pair.got.tensor[1] in carriers)
            for pair in pairs
            if pair.want.tensor[0] != reference.runner.subgraph or pair.want.tensor[1] not in self._unlike
        ]
        self._measure([pair.layer() for pair in self.pairs])

    def _pair(self, outputs: Iterable[Output]) -> tuple[list[Pair], list[str]]:
        subject, reference = self.subject, self.reference
        given = self._inputs | {
            output.index: output.reference_index
            for output in outputs
            if output.difference and output.index in subject.writers and output.reference_index is not None
        }
        twins = Pairing(subject, reference, self._inputs).twins | given
        by_values = twins_by_values(subject, reference, twins)
        if by_values := {index: twin for index, twin in by_values.items() if index not in given}:
            twins = Pairing(subject, reference, self._inputs | by_values).twins | given
        pairs = []
        for index in dict.fromkeys((*self._inputs, *subject.writers)):
            if index in twins and (got := subject.records[index]).is_data:
                want = reference.records[twins[index]]
                how = "name" if got.name == want.name else "values" if index in by_values else "structure"
                pairs.append(Pair(got, want, how))
        return pairs, [f"#{index}" for index in subject.writers if index not in twins]

    def _measure(self, layers: list[Layer]) -> None:
        isolated, self.notes = {}, []
        if any(layer.accumulated.max_error for layer in layers):
            try:
                isolated = isolate(self.reference, self.pairs)
            except (ExecutionError, ValidationError, InputError) as error:  # a wrong index or size, say
                self.notes.append(f"layers are not isolated: on the other side's values, {error}")
        else:
            isolated = {(x.subgraph, x.index): x.accumulated for x in layers if x.operator_index is not None}
        self._keep([layer._replace(isolated=isolated.get((layer.subgraph, layer.index))) for layer in layers])

    def _keep(self, layers: list[Layer]) -> None:
        self.layers = layers
        self.rows = {x.index: x for x in layers if x.subgraph == self.subject.runner.subgraph}

    def before(self, index: int) -> list[Layer]:
        """The nearest rows that this tensor was computed from."""
        writers = self.subject.writers
        return self._nearest(index, lambda at: writers[at].inputs if at in writers else ())

    def after(self, index: int) -> list[Layer]:
        readers = self.subject.readers
        return self._nearest(index, lambda at: [i for op in readers.get(at, ()) for i in op.outputs])

    def _nearest(self, index: int, neighbours: Callable[[int], Iterable[int]]) -> list[Layer]:
        found, seen, pending = [], {index}, [index]
        while pending:
            for at in neighbours(pending.pop()):
                if at not in seen:
                    seen.add(at)
                    found.append(self.rows[at]) if at in self.rows else pending.append(at)
        return found

    def operators(self, layer: Layer) -> tuple[ir.Operator | None, ir.Operator | None]:
        """Those that wrote a row's tensor, and its twin."""
        return self.subject.writers.get(layer.index), self.reference.writers.get(layer.reference_index)

    def is_rewritten(self, layer: Layer) -> bool:
        """Whether it is more than its twin in other number formats."""
        subject, reference = self.subject, self.reference
        ours, theirs = self.operators(layer)
        if not (ours and theirs) or ours.label != theirs.label or _meaning(ours) != _meaning(theirs):
            return True
        operands = {
            self.rows[i].reference_index if i in self.rows else None for i in subject.activations(ours)
        }
        constants = subject.constants(ours), reference.constants(theirs)
        return (
            operands != set(reference.activations(theirs))
            or len(constants[0]) != len(constants[1])
            or not all(map(self._are_alike, *constants))
        )

    def _are_alike(self, constant: int, twin: int) -> bool:
        got, want = self.subject.records[constant].value, self.reference.records[twin].value
        if got.size != want.size or {got.dtype.kind, want.dtype.kind} & set("Oc"):
            return got.size == want.size
        samples = self.subject.sample(constant, WEIGHT_SAMPLE), self.reference.sample(twin, WEIGHT_SAMPLE)
        return measure(*samples).snr_db >= SOUND_SNR_DB

    def drop_rewritten(self, is_lossy: bool) -> None:
        """Unpair the tensors that only seem to be twins, as when a factor has moved between two layers.

        A later layer shows it: its result agrees as the models run, but not when fed the other's values.
        """
        dropped: set[int] = set()
        for layer in self.rows.values():
            is_narrow = is_lossy or layer.accumulated.max_steps is not None
            ceiling = SOUND_SNR_DB if is_narrow else FLOAT_SNR_DB
            bar = min(layer.accumulated.snr_db, ceiling) - MARGIN_DB
            if bar >= QUANTIZED_SNR_DB and self._undoes_a_change(layer):
                region, source = self._region_below(bar, layer.index)
                if layer.accumulated.snr_db >= min(source, ceiling) - MARGIN_DB:
                    dropped |= region
        # A wrong scale that the next operator ignores looks the same, but the model itself contradicts it.
        faults = self._faults(lambda _: math.inf) if dropped else {}
        faulty = [index for index in dropped if self.rows[index].label in faults]
        if dropped := dropped - {*self.subject.graph.outputs, *self._inputs, *faulty}:
            entry = self.subject.runner.subgraph
            stays = [layer.subgraph != entry or layer.index not in dropped for layer in self.layers]
            self.unpaired += [layer.label for layer in self.rows.values() if layer.index in dropped]
            self.pairs = [pair for pair, stay in zip(self.pairs, stays, strict=True) if stay]
            self._measure([layer for layer, stay in zip(self.layers, stays, strict=True) if stay])

    def _undoes_a_change(self, layer: Layer) -> bool:
        ours, theirs = self.operators(layer)
        if ours and theirs and ours.options.get("beta") != theirs.options.get("beta"):
            return True  # which a saturated softmax would not show
        is_worse_alone = layer.isolated and layer.isolated.snr_db < layer.accumulated.snr_db - MARGIN_DB
        # Unless it is rewritten itself, it has only clipped what the reference's would pass on.
        return bool(is_worse_alone) and self.is_rewritten(layer)

    def _region_below(self, bar: float, end: int) -> tuple[set[int], float]:
        """The rows before `end` that lie below the bar, and the lowest SNR of those that feed them."""
        region, source, pending = set(), math.inf, [end]
        while pending:
            for layer in self.before(pending.pop()):
                if layer.accumulated.snr_db >= bar:
                    source = min(source, layer.accumulated.snr_db)
                elif layer.index not in region:
                    region.add(layer.index)
                    pending.append(layer.index)
        return region, source

    def find_faults(self) -> None:
        faults = self._faults(lambda layer: layer.own_snr_db)
        self._keep([layer._replace(fault=faults.get(layer.label)) for layer in self.layers])

    def _faults(self, snr_of: Callable[[Layer], float]) -> dict[str, str]:
        """By label."""
        theirs = self.reference
        twins = {
            index: (writer, snr_of(layer))
            for index, layer in self.rows.items()
            if (writer := theirs.writers.get(layer.reference_index))
            and self._unlike.isdisjoint(writer.inputs)
        }
        if not (faults := scale_faults(self.subject, theirs, twins)):
            return {}
        # What both have explains no difference.
        shared = scale_faults(theirs, theirs, {index: (op, 0.0) for index, op in theirs.writers.items()})
        rows = [self.rows[index] for index in faults if index in self.rows]
        return {x.label: faults[x.index] for x in rows if faults[x.index] != shared.get(x.reference_index)}


def _meaning(operator: ir.Operator) -> dict[str, object]:
    """The options that are set, but for those on number formats."""
    options = operator.options.items()
    return {key: value for key, value in options if value and value != "NONE" and key not in _FORMAT_OPTIONS}

"""The layers of two models side by side: which tensors are twins, how far they differ, and what led there."""

from collections.abc import Callable, Iterable
from itertools import compress

from tflparse import ExecutionError, InputError, ValidationError, ir
from tflparse.references import reachable
from tflrun.tools.comparison.by_index import pair_by_index
from tflrun.tools.comparison.by_values import twins_by_values
from tflrun.tools.comparison.masks import mask_carriers
from tflrun.tools.comparison.pairing import Pairing
from tflrun.tools.comparison.pairs import Pair, isolate
from tflrun.tools.comparison.result import Layer, Output
from tflrun.tools.comparison.scales import scale_faults
from tflrun.tools.comparison.side import Side
from tflrun.tools.comparison.verdict import Tolerance
from tflrun.tools.io.traces.dumps import dump_of
from tflrun.tools.twins import twin_inputs


class Matching:
    """`rows` are the layers of the entry subgraph, by index."""

    def __init__(
        self,
        subject: Side,
        reference: Side,
        outputs: Iterable[Output],
        same_inputs: bool,
        tolerance: Tolerance,
    ) -> None:
        self.subject, self.reference = subject, reference
        self._inputs = {
            one.index: other.index
            for one, other in twin_inputs(subject.runner.entry.inputs, reference.runner.entry.inputs)
            if one.index in subject.feed and other.index in reference.feed
        }
        # Inputs that are scaled differently have no twins, nor do the weights that make up for it.
        self._unlike = set() if same_inputs else set(self._inputs.values())
        if subject.runner.model.ir.subgraphs == reference.runner.model.ir.subgraphs:
            values = dump_of(subject.trace)
            pairs, self.unpaired, _ = pair_by_index(
                reference.runner, reference.trace, values, tolerance, is_one_model=False
            )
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
        isolated, self.notes = {}, list[str]()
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

        def operands(at: int) -> tuple[int, ...]:
            return writers[at].inputs if at in writers and (at == index or at not in self.rows) else ()

        return [self.rows[at] for at in reachable([index], operands) if at != index and at in self.rows]

    def operators(self, layer: Layer) -> tuple[ir.Operator | None, ir.Operator | None]:
        """Those that wrote a row's tensor, and its twin."""
        return self.subject.writers.get(layer.index), self.reference.writers.get(layer.reference_index)

    def unpair(self, indices: set[int]) -> None:
        if indices:
            entry = self.subject.runner.subgraph
            stays = [layer.subgraph != entry or layer.index not in indices for layer in self.layers]
            self.unpaired += [layer.label for layer in self.rows.values() if layer.index in indices]
            self.pairs = list(compress(self.pairs, stays))
            self._measure(list(compress(self.layers, stays)))

    def find_faults(self) -> None:
        faults = self.faults(lambda layer: layer.own_snr_db)
        self._keep([layer._replace(fault=faults.get(layer.label)) for layer in self.layers])

    def faults(self, snr_of: Callable[[Layer], float]) -> dict[str, str]:
        """By label. Weights that are off by a factor count only in a layer whose SNR shows it."""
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

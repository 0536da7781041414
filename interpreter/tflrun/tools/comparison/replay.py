"""Runs a model as a device did, and measures the device's dump against that run."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tflparse import ir
from tflparse.names import TensorId
from tflparse.references import callees, reachable
from tflrun.engine.calls import needed_subgraphs
from tflrun.prepare import Array
from tflrun.tools.comparison.by_index import Paired, pair_by_index
from tflrun.tools.comparison.pairs import Pair, difference
from tflrun.tools.comparison.result import Comparison
from tflrun.tools.comparison.runner import Runner
from tflrun.tools.comparison.verdict import Tolerance, judge
from tflrun.tools.differences import Difference, measure, nearest_values
from tflrun.tools.io.traces.calls import Tensors
from tflrun.tools.io.traces.printed_values import Held
from tflrun.tracing import Record, Trace

_PROBES = 3
_PROBE_MARGIN = 2
_VARIED = 8  # so many different values do not agree by chance


@dataclass(frozen=True)
class Replay:
    """One guess at how the dump came about. Bare indices are the entry subgraph's."""

    reference: Runner
    feed: Mapping[int, Held]
    dump: Tensors
    tolerance: Tolerance
    pinned: Mapping[int, Held] = field(default_factory=dict)  # what operators read in place of our own values
    stop_at: int | None = None

    @property
    def graph(self) -> ir.Subgraph:
        return self.reference.graph

    def held(self, index: int) -> list[Held]:
        return self.dump.get((self.reference.subgraph, index), [])

    def without(self, tensors: Collection[TensorId]) -> "Replay":
        return replace(self, dump={tensor: x for tensor, x in self.dump.items() if tensor not in tensors})

    def _run(self, value_of: Callable[[Held], Array]) -> Trace:
        feed, pinned = (
            {index: value_of(x) for index, x in each.items()} for each in (self.feed, self.pinned)
        )
        return self.reference.trace(feed, constants=False, overrides=pinned, stop_at=self.stop_at)

    @cached_property
    def trace(self) -> Trace:
        return self._run(lambda held: held.value)

    @cached_property
    def records(self) -> dict[int, Record]:
        """Our own last value of each tensor."""
        own = (x for x in self.trace.records if x.tensor[0] == self.reference.subgraph and x.is_data)
        records: dict[int, Record] = {}
        for record in own:
            if record.origin != "override" or record.tensor[1] not in records:
                records[record.tensor[1]] = record
        return records

    def whole(self, index: int, position: int = -1) -> Held | None:
        """The dump's value in the tensor's shape, if all of it is there."""
        values, ours = self.held(index), self.records.get(index)
        return in_shape(values[position], ours.value) if values and ours else None

    @property
    def is_blurred(self) -> bool:
        """Whether the run starts from values that lack digits."""
        return any(held.slack is not None for held in (*self.feed.values(), *self.pinned.values()))

    @cached_property
    def _spread(self) -> dict[TensorId, float]:
        """How far those digits may move each float, as found by trying."""
        spread: dict[TensorId, float] = {}
        for probe in range(_PROBES if self.is_blurred else 0):
            moved = self._run(lambda held, probe=probe: _moved(held, probe))  # type: ignore[misc]
            for ours, theirs in zip(self.trace.records, moved.records, strict=False):
                if ours.value.dtype.kind == "f" and ours.value.shape == theirs.value.shape:
                    error = _PROBE_MARGIN * measure(theirs.value, ours.value).max_error
                    spread[ours.tensor] = max(spread.get(ours.tensor, 0), error if error < math.inf else 0)
        return spread

    def _updates_variable(self, record: Record) -> Record:
        """Where the dump has a variable before and after, the second is its operator's result."""
        subgraph, index = record.tensor
        if record.origin == "variable" and subgraph == self.reference.subgraph and self.held(index)[1:]:
            for position, operator in enumerate(self.graph.operators if index in self.pinned else ()):
                if index in operator.inputs:
                    return record._replace(
                        origin="operator", operator=operator.label, operator_index=position
                    )
        return record

    @cached_property
    def _paired(self) -> Paired:
        trace = Trace(self.trace.names, list(map(self._updates_variable, self.trace.records)))
        ours: dict[TensorId, list[Array]] = {}
        for record in trace.records:
            if record.origin in ("input", "operator") and record.tensor in self.dump:
                ours.setdefault(record.tensor, []).append(record.value)
        completed = {}
        for tensor, wanted in ours.items():
            values = self.dump[tensor]
            # As in `pair_by_index`, a lone value on either side goes with the other's last.
            rounds = (
                [(values[-1], wanted[-1])]
                if 1 in (len(values), len(wanted))
                else zip(values, wanted, strict=False)
            )
            if values[-1].value.size or not wanted[-1].size or not values[-1].may_be_cut:
                completed[tensor] = [_completed(*each, self._spread.get(tensor, 0)) for each in rounds]
        return pair_by_index(self.reference, trace, completed, self.tolerance)

    def seen(self, pair: Pair) -> int:
        """How many of the tensor's values the dump has."""
        values = self.dump[pair.got.tensor]
        return values[-1 if pair.iteration is None or not values[1:] else pair.iteration].value.size

    @property
    def pairs(self) -> list[Pair]:
        return self._paired.pairs

    @property
    def resized(self) -> list[str]:
        """The labels of the tensors that the dump has in another size, after one that differs."""
        return self._paired.resized

    @cached_property
    def result(self) -> Comparison:
        """Without figures in isolation."""
        layers = [pair.layer(_difference(pair, self.seen(pair))) for pair in self.pairs]
        return judge(layers, self._paired.unpaired, self.tolerance)

    @cached_property
    def differing(self) -> set[TensorId]:
        return {(layer.subgraph, layer.index) for layer in self.result.layers if layer.differs}

    @cached_property
    def isolated(self) -> "Replay":
        """Each layer reads the device's values, as far as the dump has them."""
        computed = (index for index, record in self.records.items() if record.origin == "operator")
        known = {
            x: held for x in computed if (held := self.whole(x)) and not self.graph.tensors[x].is_variable
        }
        feed = {
            index: self.whole(index) or held
            for index, held in self.feed.items()
            if index not in self.variables
        }
        return replace(self, feed={**self.feed, **feed}, pinned={**self.pinned, **known})

    @cached_property
    def variables(self) -> set[int]:
        return {index for index, tensor in enumerate(self.graph.tensors) if tensor.is_variable}

    @cached_property
    def readers(self) -> dict[int, list[ir.Operator]]:
        readers: dict[int, list[ir.Operator]] = {}
        for operator in self.graph.operators:
            for index in operator.inputs:
                readers.setdefault(index, []).append(operator)
        return readers

    def reach(self, start: Iterable[int], past_dumped: bool = False) -> set[int]:
        """These tensors and all that is computed from them, as far as the first that the dump holds whole."""

        def following(index: int) -> list[int]:
            readers = self.readers.get(index, []) if past_dumped or not self.whole(index) else []
            return [x for operator in readers for x in operator.outputs if x in self.records]

        return reachable(start, following)

    def called_by(self, operator: ir.Operator) -> list[int]:
        return needed_subgraphs(self.reference.model.ir, callees(operator))

    def operators_with(self, has: Callable[[ir.Subgraph, ir.Operator], bool]) -> list[ir.Operator]:
        """The entry's operators of which that is true, or of any that they call."""
        subgraphs = self.reference.model.ir.subgraphs
        inner = {at for at, graph in enumerate(subgraphs) if any(has(graph, op) for op in graph.operators)}
        return [op for op in self.graph.operators if has(self.graph, op) or inner & set(self.called_by(op))]


def in_shape(held: Held, like: Array) -> Held | None:
    if held.value.size != like.size or held.value.dtype != like.dtype:
        return None
    return Held(
        held.value.reshape(like.shape), None if held.slack is None else held.slack.reshape(like.shape)
    )


def _moved(held: Held, probe: int) -> Array:
    """Away from zero first, as truncation would have it, and then at random."""
    if held.slack is None:
        return held.value
    signs = np.random.default_rng(probe).choice([-1, 1], held.value.shape) if probe else np.sign(held.value)
    return nearest_values(held.value + signs * held.slack, held.value.dtype, None)


def _completed(held: Held, ours: Array, spread: float) -> Array:
    """The value nearest to ours that the dump allows: ours fills in for missing digits and elements."""
    value = held.value
    is_cut = held.may_be_cut and value.size < ours.size
    if value.dtype != ours.dtype or not (is_cut or value.size == ours.size):
        return value
    flat = ours.reshape(-1)
    first, last = flat[: value.size], flat[flat.size - value.size :]
    value = _nearest(held, first, spread)
    if not is_cut:
        return value
    # A serial line may lose a stretch in the middle, and all that follows is then our last values.
    is_shifted = np.logical_or.accumulate(value != first)
    tail = _nearest(held, last, spread)[is_shifted]
    if np.array_equal(tail, last[is_shifted]) and np.unique(tail).size >= _VARIED:
        return ours
    return np.concatenate([value, flat[value.size :]])


def _nearest(held: Held, ours: Array, spread: float) -> Array:
    if held.slack is None and not spread:
        return held.value
    slack = spread + (0 if held.slack is None else held.slack.reshape(-1))
    with np.errstate(all="ignore"):
        given = held.value.reshape(-1).astype(np.float64)
        nearest = np.where(np.isnan(ours), given, np.clip(ours, given - slack, given + slack))
        return nearest.astype(ours.dtype).reshape(held.value.shape)


def _difference(pair: Pair, count: int) -> Difference:
    """Of the first `count` values. A device's integers must be ours even in a mask."""

    def measured(got: Record, want: Record) -> Difference:
        is_exact = got.value.dtype.kind in "iu"
        return measure(got.value, want.value, want.quantization) if is_exact else difference(got, want)

    whole, size, quantization = measured(pair.got, pair.want), pair.want.value.size, pair.want.quantization
    if not 0 < count < size:
        return whole
    quantization = quantization if quantization and quantization.scale.size == 1 else None
    part = measured(*(x._replace(value=x.value.flat[:count], quantization=quantization) for x in pair[:2]))
    # The first values may happen to be tiny, so the whole tensor says how strong the signal is.
    return part._replace(snr_db=max(part.snr_db, whole.snr_db - 10 * math.log10(size / count)))

"""One side of a comparison: an entry point, and the values that a call gave its tensors."""

from collections.abc import Iterable
from functools import cached_property, lru_cache

import numpy as np

from tflparse import ir
from tflparse.references import reachable
from tflrun.prepare import Array
from tflrun.prepare.operand import Quantization
from tflrun.tools.comparison.runner import Feed, Runner
from tflrun.tools.differences import real_values
from tflrun.tracing import Record

CONVERSIONS = frozenset({"QUANTIZE", "DEQUANTIZE"})
LAYERS = {"CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL"}


class Side:
    """If `only` names tensors, no others are kept."""

    def __init__(self, runner: Runner, feed: Feed, only: Iterable[int] | None = None) -> None:
        self.runner, self.feed, self.graph = runner, feed, runner.graph
        self.trace = runner.trace(feed, match=None if only is None else [(runner.subgraph, i) for i in only])
        own = [record for record in self.trace.records if record.tensor[0] == runner.subgraph]
        self.records = {record.tensor[1]: record for record in own}
        # What depends on the inputs, in the order that it ran. Folded operators only prepare weights.
        self.writers: dict[int, ir.Operator] = {
            record.tensor[1]: self.graph.operators[record.operator_index]
            for record in own
            if record.origin == "operator" and record.operator_index is not None
        }

    @cached_property
    def readers(self) -> dict[int, list[ir.Operator]]:
        readers: dict[int, list[ir.Operator]] = {}
        for operator in {id(operator): operator for operator in self.writers.values()}.values():
            for index in dict.fromkeys(operator.inputs):
                readers.setdefault(index, []).append(operator)
        return readers

    @cached_property
    def live(self) -> dict[int, ir.Operator]:
        """The writers that an output or the state depends on."""
        stored = [
            index for operator in self.graph.operators if not operator.outputs for index in operator.inputs
        ]
        needed = reachable(
            [*self.graph.outputs, *stored], lambda at: self.writers[at].inputs if at in self.writers else ()
        )
        return {index: operator for index, operator in self.writers.items() if index in needed}

    def planted(self, values: dict[int, Array], keep: Iterable[int]) -> dict[int, list[Record]]:
        """The records of another call, in which operators read `values` instead of those tensors' own."""
        subgraph = self.runner.subgraph
        overrides = {(subgraph, index): value for index, value in values.items()}
        trace = self.runner.trace(self.feed, overrides=overrides, match=[(subgraph, i) for i in keep])
        records: dict[int, list[Record]] = {}
        for record in trace.records:
            records.setdefault(record.tensor[1], []).append(record)
        return records

    def activations(self, operator: ir.Operator) -> list[int]:
        """The operands that are neither weights nor state."""
        return [
            index
            for index in operator.inputs
            if index in self.writers or (index in self.records and self.records[index].origin == "input")
        ]

    def constants(self, operator: ir.Operator) -> list[int]:
        return [i for i in operator.inputs if i in self.records and self.records[i].is_constant]

    def quantization(self, index: int) -> Quantization | None:
        return self.records[index].quantization if index in self.records else None

    def real(self, index: int) -> Array:
        return real_values(self.records[index].value, self.records[index].quantization)

    def sample(self, index: int, count: int) -> Array:
        """Real values from `count` places, which are the same in all tensors of one size."""
        value, quantization = self.records[index].value, self.records[index].quantization
        places = _places(value.size, count)
        picked = value.reshape(-1)[places]
        stored = self.graph.tensors[index].quantization
        if stored and stored.details_type == "BlockwiseQuantization" and stored.details.get("block_size"):
            blocks = places // stored.details["block_size"]
            scale, zero_point = (
                self.runner.constant(table).reshape(-1)[blocks] if table >= 0 else np.zeros(1)
                for table in (stored.details.get("scales", 0), stored.details.get("zero_points", 0))
            )
            return np.asarray((picked.astype(np.float64) - zero_point) * scale)
        if quantization and quantization.scale.size > 1:
            channels = np.unravel_index(places, value.shape)[quantization.axis]
            scale, zero_point = (column[channels] for column in np.broadcast_arrays(*quantization[:2]))
            quantization = Quantization(scale, zero_point, 0)
        return real_values(picked, quantization)


@lru_cache(64)
def _places(size: int, count: int) -> Array:
    """At random, since a stride could meet one channel only."""
    return np.arange(size) if size <= count else np.sort(np.random.default_rng(0).integers(size, size=count))

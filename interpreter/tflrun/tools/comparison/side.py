"""One side of a comparison: a subgraph, and the values that a call gave its tensors."""

from tflparse import ir
from tflrun.prepare import Array
from tflrun.prepare.operand import Quantization
from tflrun.tools.differences import real_values
from tflrun.tracing import Trace


class Side:
    def __init__(self, model: ir.Model, subgraph: int, trace: Trace) -> None:
        self.graph = model.subgraphs[subgraph]
        self.records = {record.tensor[1]: record for record in trace.records if record.tensor[0] == subgraph}
        # What depends on the inputs, in the order that it ran. Folded operators only prepare weights.
        self.writers: dict[int, ir.Operator] = {
            record.tensor[1]: self.graph.operators[record.operator_index]
            for record in trace.records
            if record.tensor[0] == subgraph
            and record.origin == "operator"
            and record.operator_index is not None
        }
        self.readers: dict[int, list[ir.Operator]] = {}
        for operator in {id(operator): operator for operator in self.writers.values()}.values():
            for index in dict.fromkeys(operator.inputs):
                self.readers.setdefault(index, []).append(operator)

    def activations(self, operator: ir.Operator) -> list[int]:
        """The operands that are neither weights nor state."""
        return [
            index
            for index in operator.inputs
            if index in self.writers or (index in self.records and self.records[index].origin == "input")
        ]

    def weights(self, operator: ir.Operator) -> int | None:
        """The first constant operand."""
        return next((i for i in operator.inputs if i in self.records and self.records[i].is_constant), None)

    def quantization(self, index: int) -> Quantization | None:
        return self.records[index].quantization if index in self.records else None

    def real(self, index: int) -> Array:
        return real_values(self.records[index].value, self.records[index].quantization)

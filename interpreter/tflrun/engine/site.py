"""One operator in a graph: the checks that all definitions share, and the context of its errors."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from tflparse import LimitError, ParseError, TflError, UnsupportedError, ValidationError, ir
from tflparse.limits import enforce
from tflparse.options import options_of
from tflrun.engine.costs import check_size
from tflrun.engine.halves import prepare_widened
from tflrun.prepare import Op, Operand
from tflrun.prepare.node import Node
from tflrun.prepare.op import Runtime
from tflrun.prepare.registry import Definition

_SHOWN_OPERANDS = 12
_SHOWN_VALUES = 12


class Site:
    def __init__(
        self,
        place: tuple[int, int],
        operator: ir.Operator,
        tensor: Callable[[int], Operand],
        runtime: Runtime,
    ) -> None:
        self.place = place
        self.operator = operator
        self.tensor = tensor
        self.runtime = runtime
        self.memo: dict[Hashable, Any] = {}

    def __str__(self) -> str:
        subgraph, position = self.place
        label = self.operator.label
        name = label if label.isprintable() else ascii(label)
        return f"operator {position} ({name})" + (f" of subgraph {subgraph}" if subgraph else "")

    @cached_property
    def definition(self) -> Definition:
        """The operator's definition, once its operand count and main type are seen to suit it."""
        definition = self.runtime.definition(self.operator.label)
        if definition is None:
            raise UnsupportedError("there is no kernel for it")
        inputs, outputs = self.operator.inputs, self.operator.outputs
        given = max((position + 1 for position, index in enumerate(inputs) if index != -1), default=0)
        fewest, most = definition.required, definition.named
        if len(inputs) < fewest or (given > most and not definition.variadic):
            more = " or more" if definition.variadic else f" to {most}" if most > fewest else ""
            raise ValidationError(f"it takes {fewest}{more} inputs, not {len(inputs)}")
        omittable = range(fewest, most if definition.variadic and not definition.gaps else len(inputs))
        for position, index in enumerate(inputs):
            if index == -1 and position not in omittable:
                raise ValidationError(f"input {position} cannot be omitted")
        if definition.outputs not in (None, len(outputs)):
            raise ValidationError(f"it has {definition.outputs} outputs, not {len(outputs)}")
        if definition.types and definition.typed < given and inputs[definition.typed] != -1:
            self.tensor(inputs[definition.typed]).require_type(*definition.types)
        return definition

    @cached_property
    def inputs(self) -> tuple[int, ...]:
        """One index for each operand of the definition; -1 where it is omitted."""
        named, inputs = self.definition.named, self.operator.inputs
        padded = inputs + (-1,) * (named - len(inputs))
        return padded if self.definition.variadic else padded[:named]

    @cached_property
    def options(self) -> SimpleNamespace:
        if self.operator.name != "CUSTOM":
            return SimpleNamespace(**options_of(self.operator))
        decoded = decode_custom_options(self.operator)
        return SimpleNamespace(**decoded) if isinstance(decoded, dict) else SimpleNamespace()

    def prepare(self, inputs: list[Operand | None]) -> Node:
        """Check the operands and infer the outputs. A shape that awaits the data stays as declared."""
        definition, limits = self.definition, self.runtime.limits
        declared = [self.tensor(index) for index in self.operator.outputs]
        op = Op(self.place, self.operator, self.options, declared, self.tensor, self.runtime, self.memo)
        kernel = (
            prepare_widened(definition.prepare, op, inputs)
            if definition.widens
            else definition.prepare(op, *inputs)
        )
        if len(kernel.shapes) != len(declared):
            raise ValidationError(f"it has {len(kernel.shapes)} outputs, not {len(declared)}")
        outputs = []
        for output, shape in zip(declared, kernel.shapes, strict=True):
            outputs.append(output if shape is None else output.bound(shape))
            if shape is not None:
                check_size(outputs[-1], limits)
        enforce("total_bytes", kernel.scratch_bytes, limits.total_bytes, "bytes of working memory")
        return Node(op, inputs, outputs, kernel)

    def explain(self, error: TflError | MemoryError, inputs: Sequence[Operand | None] = ()) -> TflError:
        """The error again, naming this operator and its operands."""
        if isinstance(error, MemoryError):
            error = LimitError("the process ran out of memory")
        problem, _, details = str(error).partition("\n")
        shown = [(position, tensor) for position, tensor in enumerate(inputs) if tensor][:_SHOWN_OPERANDS]
        # An error from a called subgraph has listed the operands that matter already.
        lines = (
            [details]
            if details
            else [f"  input {position}: {_describe(tensor)}" for position, tensor in shown]
        )
        return type(error)("\n".join([f"{self}: {problem}", *lines]))


def decode_custom_options(operator: ir.Operator) -> Any:
    """The options as Python data if they are a flexbuffer, else their bytes."""
    from tflparse.formats.flexbuffer import decode_flexbuffer

    try:
        return decode_flexbuffer(operator.custom_options) if operator.custom_options else {}
    except ParseError:
        return bytes(operator.custom_options)


def _describe(tensor: Operand) -> str:
    text = f"{tensor} {tensor.type} {list(tensor.shape)}"
    if not tensor.is_constant:
        return text
    if tensor.type in ("INT32", "INT64") and 0 < tensor.size <= _SHOWN_VALUES and not tensor.tensor.sparsity:
        return f"{text}, the constant {tensor.value.tolist()}"
    return f"{text}, a constant"

"""Tensors and operators as a survey sees them, whatever is wrong with them, and what it finds."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tflparse import TflError, ir
from tflparse.dtypes import byte_size
from tflparse.names import printable
from tflrun.prepare import Operand, Shape

_MOST_INTEGERS = 1 << 16


class TensorView(NamedTuple):
    index: int  # type: ignore[assignment]
    tensor: ir.Tensor
    shape: Shape | None  # inferred, or else declared; None if neither says
    kind: str  # "input", "constant", "folded" (computed from constants), "variable", "computed" or "empty"
    operand: Operand | None = None  # None where the shape is only declared
    is_output: bool = False  # of its subgraph

    def __str__(self) -> str:
        return str(Operand(self.index, self.tensor, self.type, (), None))

    @property
    def type(self) -> str:
        return self.tensor.type

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def size(self) -> int | None:
        return None if self.shape is None else math.prod(self.shape)

    @property
    def nbytes(self) -> int | None:
        """None for an unknown shape, and for types without a fixed size."""
        if self.shape is None:
            return None
        try:
            return byte_size(self.type, self.shape) if byte_size(self.type, (1,)) else None
        except TflError:
            return None

    @property
    def scales(self) -> tuple[float, ...]:
        """Empty unless it is quantised. Files put scales on other types than integers too, to no effect."""
        return self.tensor.quantization.scale if self.tensor.quantization and "INT" in self.type else ()

    @property
    def zero_points(self) -> tuple[int, ...]:
        return self.tensor.quantization.zero_point if self.tensor.quantization and self.scales else ()

    @property
    def axis(self) -> int:
        return self.tensor.quantization.quantized_dimension if self.tensor.quantization else 0

    @property
    def scale(self) -> float:
        return (self.scales or (0.0,))[0]

    @property
    def zero_point(self) -> int:
        return (self.zero_points or (0,))[0]

    @property
    def is_blockwise(self) -> bool:
        return getattr(self.tensor.quantization, "details_type", "") == "BlockwiseQuantization"

    def is_quantized_like(self, other: TensorView) -> bool:
        return (self.scale, self.zero_point) == (other.scale, other.zero_point)

    def integers(self) -> list[int] | None:
        """The values of a small constant, such as sizes or a bias."""
        if not self.operand or not self.operand.is_constant or self.operand.size > _MOST_INTEGERS:
            return None
        try:
            return self.operand.integers()
        except TflError:
            return None


class OperatorView(NamedTuple):
    """An operator. An operand is None where it is omitted, or its index is out of range."""

    subgraph: int
    index: int  # type: ignore[assignment]
    operator: ir.Operator
    options: dict[str, Any]
    inputs: list[TensorView | None]
    outputs: list[TensorView | None]
    macs: int | None  # None unless the operator could be prepared

    @property
    def name(self) -> str:
        return self.operator.label

    @property
    def output(self) -> TensorView | None:
        return self.outputs[0] if self.outputs else None

    @property
    def operands(self) -> list[TensorView]:
        return [value for value in self.inputs + self.outputs if value]

    def input(self, position: int) -> TensorView | None:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def main(self) -> TensorView | None:
        """The operand whose type picks the kernel."""
        return self.input(_MAIN_INPUT.get(self.name, 0))

    @property
    def data(self) -> list[TensorView]:
        """The main input and those that are like it, as opposed to indices, sizes and weights."""
        positions = range(len(self.inputs)) if self.name in _JOINS else _DATA_INPUTS.get(self.name)
        values = [self.main] if positions is None else map(self.input, positions)
        return [value for value in values if value]

    @property
    def layer(self) -> tuple[TensorView, TensorView, TensorView | None, TensorView] | None:
        """The input, weights, bias and output of a convolution or a dense layer."""
        weights = self.input(1)
        if self.name not in CHANNEL_AXIS or not (self.main and weights and self.output):
            return None
        return self.main, weights, self.input(3 if self.name == "TRANSPOSE_CONV" else 2), self.output


def value_text(value: Any) -> str:
    """Floats in a model are float32, so they take no more digits than that has."""
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            return str(np.float32(value))
    if isinstance(value, list | tuple):
        return f"[{','.join(map(value_text, value))}]"
    return str(value)


def by_name(groups: dict[str, Any]) -> dict[str, Any]:
    """A table whose keys list several operators, with one key for each."""
    return {name: entry for names, entry in groups.items() for name in names.split()}


COMPARISONS = "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"
# Where the output channels lie in a layer's weights.
CHANNEL_AXIS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}
_JOINS = ("CONCATENATION", "PACK", "ADD_N")
_MAIN_INPUT = by_name(
    {
        "SPLIT SELECT SELECT_V2 FILL EMBEDDING_LOOKUP ASSIGN_VARIABLE": 1,
        "TRANSPOSE_CONV CONV_3D_TRANSPOSE HASHTABLE_LOOKUP": 2,
    }
)
_DATA_INPUTS = by_name(
    {
        "ADD SUB MUL DIV POW MAXIMUM MINIMUM PRELU BATCH_MATMUL LOGICAL_AND LOGICAL_OR": (0, 1),
        f"SQUARED_DIFFERENCE {COMPARISONS}": (0, 1),
        "SELECT SELECT_V2": (1, 2),
        "PADV2 LSH_PROJECTION": (0, 2),
    }
)


class Problem(NamedTuple):
    """Something wrong with a model. The fields after `message` say where, as far as they apply."""

    severity: str  # "error" or "warning"
    kind: str  # such as "structure", "operator", "quantization", "unsupported", "limit", or a runtime's name
    message: str
    subgraph: int | None = None
    operator: int | None = None
    operator_name: str | None = None
    tensor: int | None = None
    tensor_name: str | None = None

    def __str__(self) -> str:
        places = [f"subgraph {self.subgraph}"] if self.subgraph else []
        if self.operator is not None:
            places.append(f"operator {self.operator} ({printable(self.operator_name)})")
        if self.tensor is not None:
            tensor = TensorView(self.tensor, ir.Tensor(self.tensor_name or ""), None, "empty")
            places.append(f"tensor {tensor}")
        return ": ".join(filter(None, [self.severity, ", ".join(places), self.message]))


def problem(
    severity: str,
    kind: str,
    message: str,
    where: OperatorView | int | None = None,
    value: TensorView | None = None,
) -> Problem:
    """`where` is an operator or a subgraph's index."""
    tensor = (value.index, value.tensor.name) if value else (None, None)
    if isinstance(where, OperatorView):
        return Problem(severity, kind, message, where.subgraph, where.index, where.name, *tensor)
    return Problem(severity, kind, message, where, None, None, *tensor)

"""The facts that an inspection gives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tflparse.ir import Member
from tflrun.prepare import Shape
from tflrun.tools.attributes import WithAttributes
from tflrun.tools.survey.parts import Problem

_LEFT_OUT = (
    "weights and what is computed from them alone, variables, scratch space that is no tensor, alignment "
    "and fragmentation, called subgraphs, and any saving from working in place"
)


class TensorSummary(NamedTuple):
    index: int  # type: ignore[assignment]
    name: str
    type: str
    shape: Shape | None  # inferred, or else declared; None if neither says
    shape_signature: Shape | None  # as declared, with -1 for each dynamic size
    kind: str  # "input", "constant", "folded" (computed from constants), "variable", "computed" or "empty"
    bytes: int | None  # of a constant, as stored
    quantization: dict[str, Any] | None  # scale, zero_point, axis, and any details
    sparse: bool


class OperatorSummary(NamedTuple):
    index: int  # type: ignore[assignment]
    name: str
    version: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    output_shapes: list[Shape | None]
    options: dict[str, Any]
    parameters: int
    macs: int | None  # None if the operator could not be prepared
    live_bytes: int  # of the activations that exist while it runs


class Memory(NamedTuple):
    peak_bytes: int
    operator: int | None  # where the peak is
    unknown_tensors: int  # activations that are not counted, since only a run gives their size
    variable_bytes: int
    leaves_out: str = _LEFT_OUT


class SubgraphSummary(NamedTuple):
    index: int  # type: ignore[assignment]
    name: str
    inputs: list[TensorSummary]
    outputs: list[TensorSummary]
    operators: list[OperatorSummary]
    tensors: list[TensorSummary]
    parameters: int
    macs: int
    memory: Memory


class _ModelFields(NamedTuple):
    name: str
    format: str
    version: int
    description: str
    file_bytes: int
    parameters: int
    macs: int
    peak_activation_bytes: int
    inputs: list[TensorSummary]
    outputs: list[TensorSummary]
    signatures: list[dict[str, Any]]  # key, subgraph, and the inputs' and outputs' tensors by name
    subgraphs: list[SubgraphSummary]
    min_runtime_version: str | None
    metadata_entries: dict[str, int]  # sizes by name
    metadata: dict[str, Any] | None  # TFLITE_METADATA
    packed_files: dict[str, int]  # sizes by name
    problems: list[Problem]  # what kept shapes from being inferred, or metadata from being read


class ModelSummary(WithAttributes, _ModelFields):
    """`inputs`, `outputs` and `peak_activation_bytes` are the first subgraph's.

    Totals count each subgraph once, and weights that share their bytes once.
    What tells of a bundle is in attributes, since programs count on the number of fields.
    """

    members: Sequence[Member] = ()  # of the bundle that holds the model
    member: str | None = None  # the one that is described. If none is, `format` is the bundle's

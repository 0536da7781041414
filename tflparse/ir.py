"""The graph IR: plain data, the same for TFLite and Circle, binary and JSON.

Operators, tensor types and enum values are known by their schema names, since their numbers differ
between the formats. Nothing here is checked: an index may be out of range until the model is run.
docs/ir.md describes every field.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

Shape = tuple[int, ...]


class _PlainData:
    """Equality and repr for all the dataclasses here: generating their own would double our import time."""

    def _members(self: Any, flag: str) -> dict[str, Any]:
        return {member.name: getattr(self, member.name) for member in fields(self) if getattr(member, flag)}

    def __eq__(self, other: Any) -> bool:
        return type(self) is type(other) and self._members("compare") == other._members("compare")

    def __repr__(self) -> str:
        members = ", ".join(f"{name}={value!r}" for name, value in self._members("repr").items())
        return f"{type(self).__name__}({members})"


class _HoldsViews(_PlainData):
    """Views of a file can be neither pickled nor copied. A pickle gets their bytes; copies share them."""

    def _values(self) -> list[Any]:
        return list(self._members("init").values())

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), tuple(_map_views(self._values(), bytes))

    def __copy__(self) -> Any:
        return type(self)(*self._values())

    def __deepcopy__(self, copies: dict[int, Any]) -> Any:
        values = _map_views(self._values(), lambda view: copies.setdefault(id(view), view))
        return type(self)(*copy.deepcopy(values, copies))


def _map_views(value: Any, convert: Callable[[memoryview], Any]) -> Any:
    if isinstance(value, list):
        return [_map_views(item, convert) for item in value]
    return convert(value) if isinstance(value, memoryview) else value


@dataclass(eq=False, repr=False)
class Quantization(_PlainData):
    """`real = scale * (q - zero_point)`, with one entry, or one for each index of `quantized_dimension`."""

    scale: tuple[float, ...] = ()
    zero_point: tuple[int, ...] = ()
    quantized_dimension: int = 0
    min: tuple[float, ...] = ()
    max: tuple[float, ...] = ()
    details_type: str = ""  # such as "BlockwiseQuantization"
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False, repr=False)
class SparseDimension(_PlainData):
    """One level of a sparse tensor: dense, or compressed as CSR."""

    format: str = "DENSE"
    dense_size: int = 0
    segments: tuple[int, ...] = ()
    indices: tuple[int, ...] = ()


@dataclass(eq=False, repr=False)
class Sparsity(_PlainData):
    """How a sparse constant's stored values map to its shape."""

    traversal_order: tuple[int, ...] = ()
    block_map: tuple[int, ...] = ()
    dimensions: tuple[SparseDimension, ...] = ()


@dataclass(eq=False, repr=False)
class Tensor(_PlainData):
    """A tensor as the file declares it."""

    name: str = ""
    type: str = "FLOAT32"
    shape: Shape = ()
    buffer: int = 0  # out of range, or an empty buffer, means no data
    quantization: Quantization | None = None
    shape_signature: Shape | None = None  # `shape`, with -1 for each dynamic size
    is_variable: bool = False
    has_rank: bool = False  # tells a scalar from a tensor of unknown rank
    sparsity: Sparsity | None = None
    extra: dict[str, Any] = field(default_factory=dict)  # rarer schema fields, when not at their default


@dataclass(eq=False, repr=False)
class Operator(_HoldsViews):
    """An operator, with its operator code folded in."""

    name: str  # a builtin's name, "CUSTOM", or "UNKNOWN_<number>"
    inputs: tuple[int, ...] = ()  # -1 is an omitted operand
    outputs: tuple[int, ...] = ()
    options_type: str = ""  # such as "Conv2DOptions"; empty when the file has no options
    options: dict[str, Any] = field(default_factory=dict)  # enums by name, vectors as tuples, absent as None
    version: int = 1
    custom_code: str = ""
    custom_options: bytes | memoryview = b""
    intermediates: tuple[int, ...] = ()
    extra: dict[str, Any] = field(default_factory=dict)

    @property
    def label(self) -> str:
        """The name that people know the operator by."""
        return f"CUSTOM:{self.custom_code}" if self.name == "CUSTOM" else self.name


@dataclass(eq=False, repr=False)
class Subgraph(_PlainData):
    """Tensors, and the operators that refer to them by index."""

    tensors: list[Tensor] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()
    name: str = ""
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False, repr=False)
class Signature(_PlainData):
    """A named entry point: a subgraph, and aliases for its input and output tensors."""

    key: str = ""
    subgraph: int = 0
    inputs: dict[str, int] = field(default_factory=dict)
    outputs: dict[str, int] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False, repr=False)
class Metadata(_PlainData):
    """A named buffer."""

    name: str = ""
    buffer: int = 0


class Member(NamedTuple):
    name: str
    kind: str  # such as "model", "weights" or "other"
    bytes: int
    properties: dict[str, Any]


class Bundle(NamedTuple):
    """The file that a model was one part of."""

    format: str  # "litertlm", "zip" or "c"
    bytes: int
    members: list[Member]
    chosen: str | None  # the name of the member that was read


@dataclass(eq=False, repr=False)
class Model(_HoldsViews):
    """A whole file. Subgraph 0 is the main one."""

    format: str = "tflite"  # or "circle"
    version: int = 3
    subgraphs: list[Subgraph] = field(default_factory=list)
    buffers: list[bytes | memoryview] = field(default_factory=list, repr=False)  # read-only views
    signatures: list[Signature] = field(default_factory=list)
    metadata: list[Metadata] = field(default_factory=list)
    description: str = ""
    extra: dict[str, Any] = field(default_factory=dict)
    packed_files: bytes | memoryview = field(default=b"", repr=False)  # the zip archive appended to the file
    # NPU code that follows the flatbuffer. DISPATCH_OP's options point into it, so it must keep its offset.
    bytecode: bytes | memoryview = field(default=b"", repr=False)
    bytecode_offset: int = 0
    unknown_fields: tuple[str, ...] = ()  # what the file had that our tables lack; it was not read
    # Where the model came from, and its size there with any external weights; no part of its meaning.
    path: str | None = field(default=None, compare=False)
    source_bytes: int = field(default=0, compare=False)
    bundle: Bundle | None = field(default=None, compare=False, repr=False)
    outside_buffers: tuple[int, ...] = field(default=(), compare=False, repr=False)  # not in its flatbuffer

    def data(self, tensor: Tensor) -> bytes | memoryview:
        """The stored bytes of a tensor: empty unless it is a constant."""
        return self.buffers[tensor.buffer] if 0 <= tensor.buffer < len(self.buffers) else b""

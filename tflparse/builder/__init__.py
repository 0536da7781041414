"""Make models in Python: tensors, constants and operators in, IR out."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tflparse import dtypes, ir
from tflparse.arguments import checked
from tflparse.builder.operators import as_bytes, check_enum, make_operator
from tflparse.errors import InputError
from tflparse.formats.lowering import VERSIONS
from tflparse.formats.schema import check_format
from tflparse.options import default_options, options_type
from tflparse.values import encode_constant
from tflparse.versions import required_version

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    Operand = int | np.ndarray | Sequence[Any] | None

_OUTPUT_KEYWORDS = ("shape", "type", "name", "scale", "zero_point")
_LITERAL_TYPES = {"i": "INT32", "f": "FLOAT32", "c": "COMPLEX64"}


class Builder:
    """Builds one subgraph of a model. A tensor is its index in that subgraph.

        b = Builder()
        x = b.input([1, 4], name="x")
        b.output(b.add("ADD", x, [1.0, 2.0, 3.0, 4.0], fused_activation_function="RELU"))
        model = b.build()

    Names of operators, options and enum values are checked. Whether the graph makes sense is not.
    """

    @checked
    def __init__(self, format: str = "tflite") -> None:
        check_format(format)
        self.index = 0
        self._graph = ir.Subgraph(name="main")
        self._model = ir.Model(format, VERSIONS[format], [self._graph], buffers=[b""])

    @checked
    def tensor(
        self,
        shape: Iterable[int] | None = None,
        type: DTypeLike = "FLOAT32",
        *,
        name: str | None = None,
        scale: ArrayLike | None = None,
        zero_point: ArrayLike | None = None,
        axis: int = 0,
        data: bytes = b"",
        sparsity: ir.Sparsity | None = None,
    ) -> int:
        """A tensor. Without a shape, that is inferred; a size of -1 is dynamic.

        `scale` and `zero_point` are one number, or one for each index along `axis`.
        `data` makes a constant of bytes that are already encoded.
        """
        index = len(self._graph.tensors)
        sizes = () if shape is None else tuple(map(int, shape))
        tensor = ir.Tensor(
            name=f"t{index}" if name is None else name,
            type=_schema_type(type),
            shape=tuple(1 if size == -1 else size for size in sizes),
            buffer=self._buffer(stored) if (stored := as_bytes(data)) else 0,
            quantization=_quantization(scale, zero_point, axis),
            shape_signature=sizes if -1 in sizes else None,
            has_rank=shape is not None,
            sparsity=sparsity,
        )
        self._graph.tensors.append(tensor)
        return index

    def input(self, shape: Iterable[int], type: DTypeLike = "FLOAT32", **details: Any) -> int:
        """The subgraph's next input. Keywords are those of `tensor`."""
        index = self.tensor(shape, type, **details)
        self._graph.inputs += (index,)
        return index

    def variable(self, shape: Iterable[int], type: DTypeLike = "FLOAT32", **details: Any) -> int:
        """State that lasts from one call to the next. Keywords are those of `tensor`."""
        index = self.tensor(shape, type, **details)
        self._graph.tensors[index].is_variable = True
        return index

    @checked
    def constant(self, array: ArrayLike, type: DTypeLike | None = None, **details: Any) -> int:
        """A constant, of the array's own type by default. Python numbers are INT32 or FLOAT32."""
        values = np.asarray(array)
        if type is None:
            is_literal = not isinstance(array, np.ndarray | np.generic)
            type = _LITERAL_TYPES.get(values.dtype.kind, values.dtype) if is_literal else values.dtype
        return self.tensor(values.shape, type, data=encode_constant(array, _schema_type(type)), **details)

    @checked
    def operator(
        self,
        name: str,
        inputs: Iterable[Operand],
        outputs: Iterable[int],
        /,
        *,
        intermediates: Iterable[int] = (),
        **options: Any,
    ) -> None:
        """An operator. An input is a tensor, None to omit it, or an array or list to make a constant of.

        Options have the schema's names and defaults. Those of "CUSTOM:Name" are stored as a flexbuffer,
        unless given as bytes in `custom_options`.
        """
        operator = make_operator(name, options, self._model.format)
        operator.inputs = tuple(map(self._operand, inputs))
        operator.outputs = tuple(map(int, outputs))
        operator.intermediates = tuple(map(int, intermediates))
        self._graph.operators.append(operator)

    @checked
    def add(self, name: str, /, *inputs: Operand, like: int | None = None, **keywords: Any) -> int:
        """An operator and its one output, which is returned.

        The output has the type and quantisation of `like`, by default the first input; another `type`
        drops that quantisation. The keywords `shape`, `type`, `name`, `scale` and `zero_point` describe
        the output, unless the operator has an option of that name. All others are options.
        """
        taken = default_options(options_type(name))
        details = {key: keywords.pop(key) for key in _OUTPUT_KEYWORDS if key in keywords and key not in taken}
        details = {key: value for key, value in details.items() if value is not None}
        operands = [self._operand(operand) for operand in inputs]
        like = next(iter(operands), -1) if like is None else like
        template = self._graph.tensors[like] if 0 <= like < len(self._graph.tensors) else ir.Tensor()
        details["type"] = _schema_type(details.get("type", template.type))
        inherited = template.quantization
        if inherited and details["type"] == template.type and "scale" not in details:
            details = {"zero_point": inherited.zero_point, **details}
            details.update(scale=inherited.scale, axis=inherited.quantized_dimension)
        output = self.tensor(**details)
        self.operator(name, operands, [output], **keywords)
        return output

    @checked
    def output(self, *tensors: int) -> None:
        """Make these tensors the subgraph's next outputs."""
        self._graph.outputs += tuple(map(int, tensors))

    @checked
    def subgraph(self, name: str = "") -> Builder:
        """A builder for another subgraph of the same model. Control flow refers to it by its `.index`."""
        builder = copy.copy(self)
        builder.index, builder._graph = len(self._model.subgraphs), ir.Subgraph(name=name)
        self._model.subgraphs.append(builder._graph)
        return builder

    @checked
    def signature(self, key: str, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> None:
        """Make this subgraph an entry point, with names for its inputs and outputs."""
        self._model.signatures.append(ir.Signature(key, self.index, dict(inputs), dict(outputs)))

    @checked
    def metadata(self, name: str, data: bytes) -> None:
        self._model.metadata.append(ir.Metadata(name, self._buffer(data)))

    def build(self) -> ir.Model:
        """The whole model so far, with the operator versions that LiteRT expects. The caller owns it."""
        model = copy.deepcopy(self._model)
        for graph in model.subgraphs:
            for operator in graph.operators:
                operator.version = required_version(graph, operator)
        return model

    def _buffer(self, data: bytes) -> int:
        self._model.buffers.append(as_bytes(data))
        return len(self._model.buffers) - 1

    def _operand(self, operand: Operand) -> int:
        if operand is None:
            return -1
        return int(operand) if isinstance(operand, int | np.integer) else self.constant(operand)


@checked
def _schema_type(type: DTypeLike) -> str:
    if isinstance(type, str):
        return check_enum("TensorType", type.upper(), "tensor type")
    return dtypes.type_name(type)


def _quantization(scale: ArrayLike | None, zero_point: ArrayLike | None, axis: int) -> ir.Quantization | None:
    if scale is None and zero_point is None:
        return None
    scales = np.ravel(np.asarray(1.0 if scale is None else scale, np.float32))
    try:
        zero_points = np.ravel(np.asarray(0 if zero_point is None else zero_point, np.int64))
    except OverflowError:
        raise InputError("zero_point must fit in 64 bits") from None
    if zero_points.size == 1:
        zero_points = zero_points.repeat(scales.size)
    return ir.Quantization(tuple(scales.tolist()), tuple(zero_points.tolist()), int(axis))

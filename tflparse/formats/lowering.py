"""From the IR to a document (see `tflparse.formats.schema`)."""

from typing import Any

from tflparse.errors import UnsupportedError
from tflparse.formats.fields import FORMAT_TITLES
from tflparse.formats.lifting import GREATER_OPCODE, UNKNOWN_PREFIX
from tflparse.formats.schema import Document, Schema
from tflparse.ir import Model, Operator, Quantization, Signature, SparseDimension, Sparsity, Subgraph, Tensor
from tflparse.options import CIRCLE_FIELD_NAMES, OPTIONS_UNIONS, stated_type

VERSIONS = {"tflite": 3, "circle": 0}


def lower(model: Model, schema: Schema) -> Document:
    """The document of a model, with all its data inline. Fields at their default may be left out."""
    opcodes: dict[tuple[str, int, str], int] = {}
    for subgraph in model.subgraphs:
        for operator in subgraph.operators:
            opcodes.setdefault(_opcode(operator), len(opcodes))
    return {
        "version": VERSIONS[schema.name],
        "operator_codes": [_operator_code(schema, *opcode) for opcode in opcodes],
        "subgraphs": [_subgraph(schema, subgraph, opcodes) for subgraph in model.subgraphs],
        "description": model.description or None,
        "buffers": [{"data": _bytes(buffer)} for buffer in model.buffers],
        "metadata": [{"name": entry.name, "buffer": entry.buffer} for entry in model.metadata] or None,
        "signature_defs": [_signature(signature) for signature in model.signatures] or None,
        **model.extra,
    }


def _bytes(data: bytes | memoryview) -> memoryview | None:
    return memoryview(data).cast("B") if len(data) else None


def _enum_value(name: str) -> str | int:
    number = name.removeprefix(UNKNOWN_PREFIX)
    return int(number) if number != name and number.removeprefix("-").isdecimal() else name


def _opcode(operator: Operator) -> tuple[str, int, str]:
    return operator.name, operator.version, operator.custom_code


def _operator_code(schema: Schema, name: str, version: int, custom_code: str) -> Document:
    value: Any = _enum_value(name)
    number = schema.numbers("BuiltinOperator").get(value, value)
    if isinstance(number, str):
        raise UnsupportedError(f"{FORMAT_TITLES[schema.name]} has no operator {name}")
    fits_a_byte = -128 <= number < GREATER_OPCODE
    return {
        "deprecated_builtin_code": number if fits_a_byte else GREATER_OPCODE,
        "custom_code": custom_code if custom_code or name == "CUSTOM" else None,
        "version": version,
        "builtin_code": value,
    }


def _signature(signature: Signature) -> Document:
    def tensor_maps(aliases: dict[str, int]) -> list[Document]:
        return [{"name": name, "tensor_index": index} for name, index in aliases.items()]

    return {
        "inputs": tensor_maps(signature.inputs),
        "outputs": tensor_maps(signature.outputs),
        "signature_key": signature.key,
        "subgraph_index": signature.subgraph,
        **signature.extra,
    }


def _subgraph(schema: Schema, subgraph: Subgraph, opcodes: dict[tuple[str, int, str], int]) -> Document:
    return {
        "tensors": [_tensor(tensor) for tensor in subgraph.tensors],
        "inputs": subgraph.inputs,
        "outputs": subgraph.outputs,
        "operators": [_operator(schema, each, opcodes[_opcode(each)]) for each in subgraph.operators],
        "name": subgraph.name or None,
        **subgraph.extra,
    }


def _tensor(tensor: Tensor) -> Document:
    return {
        "shape": tensor.shape,
        "type": _enum_value(tensor.type),
        "buffer": tensor.buffer,
        "name": tensor.name,
        "quantization": tensor.quantization and _quantization(tensor.quantization),
        "is_variable": tensor.is_variable,
        "sparsity": tensor.sparsity and _sparsity(tensor.sparsity),
        "shape_signature": tensor.shape_signature,
        "has_rank": tensor.has_rank,
        **tensor.extra,
    }


def _quantization(quantization: Quantization) -> Document:
    vectors = {name: getattr(quantization, name) for name in ("min", "max", "scale", "zero_point")}
    values = {name: vector for name, vector in vectors.items() if len(vector)}
    if quantization.details_type:
        values |= {"details_type": _enum_value(quantization.details_type), "details": quantization.details}
    return values | {"quantized_dimension": quantization.quantized_dimension}


def _sparsity(sparsity: Sparsity) -> Document:
    return {
        "traversal_order": sparsity.traversal_order,
        "block_map": sparsity.block_map,
        "dim_metadata": [_sparse_dimension(dimension) for dimension in sparsity.dimensions],
    }


def _sparse_dimension(dimension: SparseDimension) -> Document:
    values: Document = {"format": _enum_value(dimension.format), "dense_size": dimension.dense_size}
    for name, indices in (("array_segments", dimension.segments), ("array_indices", dimension.indices)):
        if indices or dimension.format == "SPARSE_CSR":
            table = _narrowest_vector(indices)
            stored = bytes(indices) if table == "Uint8Vector" else indices
            values |= {f"{name}_type": table, name: {"values": stored}}
    return values


def _narrowest_vector(indices: tuple[int, ...]) -> str:
    if min(indices, default=0) < 0 or max(indices, default=0) > 0xFFFF:
        return "Int32Vector"
    return "Uint16Vector" if max(indices, default=0) > 0xFF else "Uint8Vector"


def _operator(schema: Schema, operator: Operator, opcode_index: int) -> Document:
    return {
        "opcode_index": opcode_index,
        "inputs": operator.inputs,
        "outputs": operator.outputs,
        "custom_options": _bytes(operator.custom_options),
        "intermediates": operator.intermediates or None,
        **operator.extra,
        **_options(schema, operator),
    }


def _options(schema: Schema, operator: Operator) -> Document:
    table = stated_type(operator)
    if not table:
        return {}
    renamed = CIRCLE_FIELD_NAMES.get(table, {}) if schema.name == "circle" else {}
    options = {renamed.get(name, name): value for name, value in operator.options.items()}
    for name, union in OPTIONS_UNIONS.items():
        if table in schema.numbers(f"{union}.tag"):
            return {f"{name}_type": table, name: options}
    raise UnsupportedError(f"{FORMAT_TITLES[schema.name]} has no options table {table}")

"""From a document (see `tflparse.formats.schema`) to the IR."""

from collections.abc import Callable
from typing import Any

from tflparse import ir
from tflparse.errors import ParseError
from tflparse.formats.schema import Document, Schema
from tflparse.options import CIRCLE_FIELD_NAMES, OPTIONS_UNIONS

UNKNOWN_PREFIX = "UNKNOWN_"
GREATER_OPCODE = 127  # in the one-byte opcode field: see the four-byte one

# Gives the bytes at an offset and of a size in the file; its last argument names them for an error.
Span = Callable[[int, int, str], memoryview]


def lift(document: Document, schema: Schema, span: Span) -> ir.Model:
    """The IR of a model's document, which is used up."""
    return _Lifter(schema, span).model(document)


def _name(value: str | int) -> str:
    return value if isinstance(value, str) else f"{UNKNOWN_PREFIX}{value}"


def _detached(value: Any) -> Any:
    """`value` with its views copied: only weights and custom options keep the file open."""
    if isinstance(value, dict):
        return {name: _detached(item) for name, item in value.items()}
    return bytes(value) if isinstance(value, memoryview) else value


def _take_union(values: Document, name: str) -> tuple[str, Document]:
    member, table = values.pop(f"{name}_type"), values.pop(name)
    return ("", {}) if table is None else (_name(member), _detached(table))


def _quantization(values: Document | None) -> ir.Quantization | None:
    if values is None:
        return None
    scale, zero_point = values["scale"] or (), values["zero_point"] or ()
    low, high = values["min"] or (), values["max"] or ()
    details_type, details = _take_union(values, "details")
    axis = values["quantized_dimension"]
    if not (scale or zero_point or low or high or details_type or axis):
        return None  # converters give every tensor an empty table
    return ir.Quantization(scale, zero_point, axis, low, high, details_type, details)


def _sparsity(values: Document | None) -> ir.Sparsity | None:
    if values is None:
        return None

    def indices(vector: Document | None) -> tuple[int, ...]:
        return tuple((vector or {}).get("values") or ())

    dimensions = tuple(
        ir.SparseDimension(
            _name(entry["format"]),
            entry["dense_size"],
            indices(entry["array_segments"]),
            indices(entry["array_indices"]),
        )
        for entry in values["dim_metadata"] or ()
    )
    return ir.Sparsity(values["traversal_order"] or (), values["block_map"] or (), dimensions)


def _aliases(tensor_maps: list[Document] | None) -> dict[str, int]:
    return {entry["name"] or "": entry["tensor_index"] for entry in tensor_maps or ()}


class _Lifter:
    """Each method takes the fields that the IR has a place for; what is left goes to `extra`."""

    def __init__(self, schema: Schema, span: Span) -> None:
        self.schema = schema
        self.span = span
        self.opcodes: list[tuple[str, Document]] = []

    def extra(self, table: str, rest: Document) -> Document:
        if rest.items() <= self.schema.defaults(table).items():
            return {}
        fields = self.schema.fields(table)
        return {name: _detached(value) for name, value in rest.items() if value != fields[name].default}

    def stored(self, inline: Any, offset: int, size: int, what: str) -> bytes | memoryview:
        # An offset of 1 is the converter's placeholder.
        return inline or (self.span(offset, size, what) if offset > 1 else b"")

    def model(self, values: Document) -> ir.Model:
        take = values.pop
        self.opcodes = [(self.operator_name(code), code) for code in take("operator_codes") or ()]
        buffers = list(enumerate(take("buffers") or ()))
        return ir.Model(
            format=self.schema.name,
            version=take("version"),
            subgraphs=[self.subgraph(subgraph) for subgraph in take("subgraphs") or ()],
            buffers=[
                self.stored(buffer["data"], buffer["offset"], buffer["size"], f"buffer {index}")
                for index, buffer in buffers
            ],
            outside_buffers=tuple(
                index for index, each in buffers if each["offset"] > 1 and not each["data"]
            ),
            signatures=[self.signature(signature) for signature in take("signature_defs") or ()],
            metadata=[ir.Metadata(entry["name"] or "", entry["buffer"]) for entry in take("metadata") or ()],
            description=take("description") or "",
            extra=self.extra("Model", values),
        )

    def operator_name(self, code: Document) -> str:
        short, full = code["deprecated_builtin_code"], code["builtin_code"]
        if isinstance(full, str):
            full = self.schema.numbers("BuiltinOperator")[full]
        if self.schema.name == "tflite":
            number = max(short, full)
        else:  # Circle's own codes are negative, and its early files have only the short field
            number = full if short in (0, GREATER_OPCODE) else short
        return _name(self.schema.enums["BuiltinOperator"][1].get(number, number))

    def signature(self, values: Document) -> ir.Signature:
        take = values.pop
        return ir.Signature(
            key=take("signature_key") or "",
            subgraph=take("subgraph_index"),
            inputs=_aliases(take("inputs")),
            outputs=_aliases(take("outputs")),
            extra=self.extra("SignatureDef", values),
        )

    def subgraph(self, values: Document) -> ir.Subgraph:
        take = values.pop
        return ir.Subgraph(
            tensors=[self.tensor(tensor) for tensor in take("tensors") or ()],
            operators=[self.operator(*numbered) for numbered in enumerate(take("operators") or ())],
            inputs=take("inputs") or (),
            outputs=take("outputs") or (),
            name=take("name") or "",
            extra=self.extra("SubGraph", values),
        )

    def tensor(self, values: Document) -> ir.Tensor:
        take = values.pop
        return ir.Tensor(
            name=take("name") or "",
            type=_name(take("type")),
            shape=take("shape") or (),
            buffer=take("buffer"),
            quantization=_quantization(take("quantization")),
            shape_signature=take("shape_signature"),
            is_variable=take("is_variable"),
            has_rank=take("has_rank"),
            sparsity=_sparsity(take("sparsity")),
            extra=self.extra("Tensor", values),
        )

    def operator(self, index: int, values: Document) -> ir.Operator:
        take = values.pop
        opcode = take("opcode_index")
        if opcode >= len(self.opcodes):
            raise ParseError(
                f"operator {index} has opcode_index {opcode}, past the {len(self.opcodes)} operator codes"
            )
        name, code = self.opcodes[opcode]
        options_type, options = self.options(values)
        return ir.Operator(
            name=name,
            inputs=take("inputs") or (),
            outputs=take("outputs") or (),
            options_type=options_type,
            options=options,
            version=code["version"],
            custom_code=code["custom_code"] or "",
            custom_options=self.stored(
                take("custom_options"),
                take("large_custom_options_offset"),
                take("large_custom_options_size"),
                f"the custom options of operator {index}",
            ),
            intermediates=take("intermediates") or (),
            extra=self.extra("Operator", values),
        )

    def options(self, operator: Document) -> tuple[str, Document]:
        for union in OPTIONS_UNIONS:
            if isinstance(operator[f"{union}_type"], int):
                continue  # a member that we do not know stays in `extra`, which remembers its union
            table, options = _take_union(operator, union)
            if table:
                if table not in CIRCLE_FIELD_NAMES:
                    return table, options
                ours = {theirs: name for name, theirs in CIRCLE_FIELD_NAMES[table].items()}
                return table, {ours.get(name, name): value for name, value in options.items()}
        return "", {}

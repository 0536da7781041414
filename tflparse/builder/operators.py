"""Operators from a name and keyword options, checked against the format tables."""

import operator
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tflparse.arguments import WrongType
from tflparse.errors import InputError
from tflparse.formats.schema import MODEL_FORMATS, Field, comparable, load_schema
from tflparse.ir import Operator
from tflparse.names import suggestion
from tflparse.options import default_options, options_type

_CUSTOM_PREFIX = "CUSTOM:"


def check_enum(enum: str, name: str, what: str) -> str:
    """`name`, if either format knows it."""
    schemas = [schema for schema in map(load_schema, MODEL_FORMATS) if enum in schema.enums]
    if not any(name in schema.numbers(enum) for schema in schemas):
        known = dict.fromkeys(known for schema in schemas for known in schema.numbers(enum))
        raise InputError(f"unknown {what} {name!r}" + (suggestion(name, known) or _choices(known)))
    return name


def as_bytes(data: bytes | None) -> bytes:
    if isinstance(data, int | np.integer):  # which `bytes` would take for a length
        raise WrongType(f"data must be bytes, not {data}")
    return b"" if data is None else bytes(data)


def make_operator(name: str, options: Mapping[str, Any], format: str) -> Operator:
    """An operator without operands, with its options as `parse` would give them."""
    if name.startswith(_CUSTOM_PREFIX):
        code = name.removeprefix(_CUSTOM_PREFIX)
        try:
            return Operator("CUSTOM", custom_code=code, custom_options=_custom_options(name, options))
        except (TypeError, UnicodeError, AttributeError, RuntimeError):  # as the flexbuffer encoder raises
            raise InputError(f"the options of {name} cannot be stored: {dict(options)!r:.200}") from None
    table = options_type(check_enum("BuiltinOperator", name, "operator"))
    schemas = [load_schema(format), *map(load_schema, MODEL_FORMATS)]
    values = default_options(table)
    for key, value in options.items():
        if key not in values:
            raise InputError(f"{name} has no option {key!r}" + (suggestion(key, values) or _choices(values)))
        field = next(schema.fields(table)[key] for schema in schemas if key in schema.fields(table))
        try:
            values[key] = _field_value(field, value)
        except (TypeError, ValueError):
            raise InputError(f"option {key} of {name} cannot be {value!r}") from None
    return Operator(name, options_type=table, options=values)


def _choices(known: Collection[str]) -> str:
    return f"; there are: {', '.join(known)}" if 0 < len(known) < 30 else ""


def _field_value(field: Field, value: Any) -> Any:
    if value is None:
        return field.default
    if field.holds_bytes:
        return as_bytes(value)
    return tuple(_element(field, item) for item in value) if field.vector else _element(field, value)


def _element(field: Field, value: Any) -> Any:
    if field.kind == "string":
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
    if field.names and isinstance(value, str):
        return check_enum(field.type, value, field.name)
    if field.code == "f":
        return comparable(float(np.float32(value)))
    if field.code == "?":
        return bool(value)
    number = operator.index(value)
    return field.names.get(number, number)


def _custom_options(name: str, options: Mapping[str, Any]) -> bytes:
    if "custom_options" in options:
        if len(options) > 1:
            raise InputError(f"{name} takes its options as keywords or as custom_options, not as both")
        return as_bytes(options["custom_options"])
    if not options:
        return b""
    from flatbuffers import flexbuffers

    plain = {key: v.tolist() if isinstance(v, np.ndarray | np.generic) else v for key, v in options.items()}
    return bytes(flexbuffers.Dumps(plain))

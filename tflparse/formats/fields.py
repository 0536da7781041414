"""What both writers need: which fields of a document to write, and their values as stored."""

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

from tflparse.errors import UnsupportedError, ValidationError
from tflparse.formats.schema import Document, Field, Schema

FORMAT_TITLES = {"tflite": "TFLite", "circle": "Circle", "metadata": "TFLite metadata"}


def present_fields(
    schema: Schema, table: str, values: Document, keep_default: Callable[[Field], bool] = lambda _: False
) -> list[tuple[Field, Any]]:
    """The fields to write, in slot order, with their values: by default, those not at their default."""
    fields = schema.fields(table)
    for name in values:
        if name not in fields:
            raise UnsupportedError(f"{FORMAT_TITLES[schema.name]} has no field {name} in {table}")
    return [
        (field, value)
        for name, field in fields.items()
        if (value := values.get(name)) is not None and (keep_default(field) or not _is_default(field, value))
    ]


def _is_default(field: Field, value: Any) -> bool:
    if field.default is None or value != field.default:
        return False
    return field.code != "f" or math.copysign(1, value) == math.copysign(1, field.default)


def pack(schema: Schema, field: Field, values: Sequence[Any]) -> bytes:
    """Scalars of a field's type, as stored."""
    if field.names:
        numbers = schema.numbers(field.type)
        for value in values:
            if isinstance(value, str) and value not in numbers:
                raise UnsupportedError(f"{FORMAT_TITLES[schema.name]} has no {field.name} {value}")
        values = [numbers.get(value, value) for value in values]
    try:
        return struct.pack(f"<{len(values)}{field.code}", *values)
    except (struct.error, OverflowError) as error:
        raise ValidationError(f"a value of {field.name} cannot be stored: {error}") from None

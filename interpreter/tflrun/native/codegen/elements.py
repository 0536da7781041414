"""The types of tensors, as generated code sees them."""

from __future__ import annotations

from tflrun.native.codegen.emit import Value

ELEMENTS = {
    "FLOAT32": "float",
    "INT8": "i8",
    "UINT8": "i8",
    "INT16": "i16",
    "INT32": "i32",
    "INT64": "i64",
    "BOOL": "i8",
}


def widened(x: Value, type: str) -> Value:
    """Stored integers as int32. Floats and int64 stay as they are."""
    return x if x.is_real or x.element == "i64" else x.to("i32", signed=type != "UINT8")

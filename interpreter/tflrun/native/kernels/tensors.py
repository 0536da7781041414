"""How tensors in plain layout look to generated code."""

from __future__ import annotations

import math
from typing import Any

from tflrun.native.emit import Value
from tflrun.prepare import Operand, Shape
from tflrun.prepare.node import Node

ELEMENTS = {
    "FLOAT32": "float",
    "INT8": "i8",
    "UINT8": "i8",
    "INT16": "i16",
    "INT32": "i32",
    "INT64": "i64",
    "BOOL": "i8",
}


def operand(node: Node, position: int = 0) -> Operand:
    """One that the operator's definition requires."""
    tensor = node.inputs[position]
    assert tensor is not None
    return tensor


def plain_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def is_movable(tensor: Operand) -> bool:
    return not tensor.dtype.hasobject and tensor.dtype.itemsize in (1, 2, 4, 8)


def moves_numbers(node: Node, form: Any) -> bool:
    return all(map(is_movable, node.outputs))


def raw_element(tensor: Operand) -> str:
    return f"i{8 * tensor.dtype.itemsize}"


def widened(x: Value, type: str) -> Value:
    """Stored integers as int32. Floats and int64 stay as they are."""
    return x if x.is_real or x.element == "i64" else x.to("i32", signed=type != "UINT8")

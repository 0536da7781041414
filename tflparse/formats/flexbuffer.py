"""A FlexBuffers decoder for custom options.

The `flatbuffers` package has one, but it checks no bounds and follows cycles, so a model could hang it.
"""

import struct
from typing import Any

from tflparse.errors import ParseError

_NULL, _INT, _UINT, _FLOAT, _KEY, _STRING, _MAP, _VECTOR, _BLOB, _BOOL = 0, 1, 2, 3, 4, 5, 9, 10, 25, 26
_KEYS = 14
_INDIRECT = {6: _INT, 7: _UINT, 8: _FLOAT}
# Vectors of one type: the type, and the length where it is not stored. Type 15, once strings, reads as keys.
_TYPED_VECTORS = {
    11: (_INT, 0),
    12: (_UINT, 0),
    13: (_FLOAT, 0),
    14: (_KEY, 0),
    15: (_KEY, 0),
    36: (_BOOL, 0),
}
_TYPED_VECTORS |= {16 + index: (_INT + index % 3, 2 + index // 3) for index in range(9)}
_FLOAT_CODES = {2: "<e", 4: "<f", 8: "<d"}

_MAX_DEPTH = 64
# Keys and strings are commonly shared, so the result may be somewhat larger than the data.
_MAX_GROWTH = 64
_VALUE_COST = 16


def decode_flexbuffer(data: bytes | memoryview) -> Any:
    """The value in a flexbuffer: None, a bool, number, str or bytes, or lists and dicts of them."""
    decoder = _Decoder(bytes(data))
    width = decoder.unsigned(len(data) - 1, 1)
    return decoder.tagged(len(data) - 2 - width, width, decoder.unsigned(len(data) - 2, 1), 0)


def _invalid(reason: str) -> ParseError:
    return ParseError(f"not a valid flexbuffer: {reason}")


class _Decoder:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.budget = _MAX_GROWTH * (len(data) + 256)

    def spend(self, cost: int) -> None:
        self.budget -= cost
        if self.budget < 0:
            raise _invalid("it repeats its own parts too often")

    def take(self, start: int, size: int) -> bytes:
        if start < 0 or size < 0 or start + size > len(self.data):
            raise _invalid("an offset or length leads outside it")
        self.spend(size)
        return self.data[start : start + size]

    def number(self, position: int, width: int, kind: int) -> Any:
        if width not in (_FLOAT_CODES if kind == _FLOAT else (1, 2, 4, 8)):
            raise _invalid(f"a number is {width} bytes wide")
        stored = self.take(position, width)
        if kind == _FLOAT:
            return struct.unpack(_FLOAT_CODES[width], stored)[0]
        value = int.from_bytes(stored, "little", signed=kind == _INT)
        return bool(value) if kind == _BOOL else value

    def unsigned(self, position: int, width: int) -> int:
        return self.number(position, width, _UINT)

    def tagged(self, position: int, width: int, tag: int, depth: int) -> Any:
        return self.value(position, width, tag >> 2, 1 << (tag & 3), depth)

    def value(self, position: int, width: int, kind: int, child_width: int, depth: int) -> Any:
        self.spend(_VALUE_COST)
        if depth > _MAX_DEPTH:
            raise _invalid(f"it is nested more than {_MAX_DEPTH} deep")
        if kind == _NULL:
            return None
        if kind in (_INT, _UINT, _FLOAT, _BOOL):
            return self.number(position, width, kind)
        return self.indirect(position - self.unsigned(position, width), child_width, kind, depth + 1)

    def indirect(self, start: int, width: int, kind: int, depth: int) -> Any:
        if kind in _INDIRECT:
            return self.number(start, width, _INDIRECT[kind])
        if kind == _KEY:
            return self.take(start, self.data.find(0, start) - start).decode("utf-8", "surrogateescape")
        if kind in _TYPED_VECTORS:
            element, count = _TYPED_VECTORS[kind]
            count = count or self.unsigned(start - width, width)
            return [self.value(start + index * width, width, element, 1, depth) for index in range(count)]
        count = self.unsigned(start - width, width)
        if kind == _BLOB:
            return self.take(start, count)
        if kind == _STRING:
            return self.take(start, count).decode("utf-8", "surrogateescape")
        if kind not in (_VECTOR, _MAP):
            raise _invalid(f"it has a value of unknown type {kind}")
        tags = self.take(start + count * width, count)
        values = [self.tagged(start + index * width, width, tag, depth) for index, tag in enumerate(tags)]
        if kind == _VECTOR:
            return values
        keys = self.value(start - 3 * width, width, _KEYS, self.unsigned(start - 2 * width, width), depth)
        if len(keys) != count:
            raise _invalid(f"a map has {len(keys)} keys for {count} values")
        return dict(zip(keys, values, strict=True))

"""Elements that are not stored as NumPy holds them: narrow integers, strings and GGML blocks."""

from itertools import pairwise

import numpy as np

from tflparse.errors import ValidationError

GGML_BLOCK = 32


def unpack_bits(packed: np.ndarray, bits: int, count: int, signed: bool) -> np.ndarray:
    """Integers of 4 or 2 bits, lowest bits first, packed over the flat tensor with no row padding."""
    source = packed.view(np.int8 if signed else np.uint8)
    fields = np.empty((packed.size, 8 // bits), source.dtype)
    for position in range(8 // bits):
        # Up to the top of the byte and down again, which extends the sign.
        fields[:, position] = (source << (8 - bits * (position + 1))) >> (8 - bits)
    return fields.reshape(-1)[:count]


def pack_bits(values: np.ndarray, bits: int) -> bytes:
    per_byte = 8 // bits
    fields = np.pad(values.reshape(-1).view(np.uint8) & (2**bits - 1), (0, -values.size % per_byte))
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return np.bitwise_or.reduce(fields.reshape(-1, per_byte) << shifts, axis=1).tobytes()


def string_offsets(data: bytes | memoryview, count: int) -> np.ndarray:
    """Where each string starts, and the last one ends. The buffer is: count, these offsets, the text."""
    header = 4 * (count + 2)
    if len(data) < header:
        raise ValidationError(f"{len(data):,} bytes are too few for the offsets of {count:,} strings")
    words = np.frombuffer(data, "<i4", count + 2)
    if words[0] != count:
        raise ValidationError(f"the buffer holds {words[0]:,} strings, and the shape needs {count:,}")
    offsets = words[1:]
    if offsets[0] < header or offsets[-1] > len(data) or (offsets[1:] < offsets[:-1]).any():
        raise ValidationError("the offsets of its strings are out of order, or outside the buffer")
    return offsets


def unpack_strings(data: bytes | memoryview, count: int) -> np.ndarray:
    strings = np.empty(count, object)
    if count:
        strings[:] = [bytes(data[start:end]) for start, end in pairwise(string_offsets(data, count).tolist())]
    return strings


def pack_strings(strings: list[bytes]) -> bytes:
    offsets = np.cumsum([4 * (len(strings) + 2), *map(len, strings)])
    return np.array([len(strings), *offsets], "<i4").tobytes() + b"".join(strings)


def dequantize_ggml(blocks: np.ndarray, type_name: str) -> np.ndarray:
    """Each row of `blocks` is a float16 scale, in the `_1` types a second float16, and then 32 integers."""
    header = 4 if type_name.endswith("_1") else 2
    factors = np.ascontiguousarray(blocks[:, :header]).view("<f2").astype(np.float32)
    scale, body = factors[:, :1], blocks[:, header:]
    with np.errstate(invalid="ignore"):  # a scale may be infinite
        if type_name.startswith("GGML_Q8"):  # Q8_1's second number is only a cached sum
            return scale * body.view(np.int8)
        nibbles = np.concatenate([body & 15, body >> 4], axis=1).view(np.int8)
        return scale * (nibbles - 8) if type_name == "GGML_Q4_0" else scale * nibbles + factors[:, 1:]

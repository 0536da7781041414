"""The values of constants: stored bytes to arrays, and back."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tflparse.arguments import checked
from tflparse.dtypes import PACKED_BITS, byte_size, integer_range, numpy_dtype
from tflparse.errors import InputError, UnsupportedError, ValidationError
from tflparse.ir import Model, Tensor
from tflparse.limits import DEFAULT_LIMITS, FREE_EXPANSION, Limits, enforce
from tflparse.values import packing

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# NumPy's own bounds. The second holds also for the other axes of an empty array.
_MAX_RANK = 64
_MAX_ELEMENTS = 2**58


def check_constant(model: Model, tensor: Tensor) -> None:
    """Refuse a constant whose buffer does not hold its shape and type. As in LiteRT, it may hold more."""
    _stored_count(tensor, model.data(tensor))


@checked
def read_constant(model: Model, tensor: Tensor, limits: Limits = DEFAULT_LIMITS) -> np.ndarray:
    """A constant's values, dense and read-only: a view of its buffer, unless they are encoded there."""
    data = model.data(tensor)
    count = _stored_count(tensor, data)
    dtype = numpy_dtype(tensor.type)
    needed = math.prod(tensor.shape) * dtype.itemsize
    allowed = limits.expanded_bytes + FREE_EXPANSION * len(data)
    if needed > allowed:
        enforce("expanded_bytes", needed, allowed, f"bytes to expand {_describe(tensor)}")
    values = _decode(data, tensor.type, dtype, count)
    if tensor.sparsity:
        from tflparse.values.sparse import densify

        values = densify(values, tensor.sparsity, tensor.shape)
    values = values.reshape(tensor.shape)
    values.flags.writeable = False
    return values


def encode_constant(array: ArrayLike, type_name: str) -> bytes:
    """The bytes that store `array` as a dense constant. Floats are rounded; integers must fit exactly."""
    if type_name == "STRING":
        return packing.pack_strings([_as_bytes(item) for item in np.asarray(array, object).flat])
    dtype = numpy_dtype(type_name)
    if dtype.kind == "O" or type_name.startswith("GGML"):
        raise UnsupportedError(f"values cannot be encoded as {type_name}")
    given = np.asarray(array)
    if given.dtype.kind in "OSUTMm" or (given.dtype.kind == "c" and dtype.kind != "c"):
        raise InputError(f"values of dtype {given.dtype} cannot be stored as {type_name}")
    if dtype.kind in "iu" and given.size:
        low, high = integer_range(type_name)
        in_range = low <= given.min().item() and given.max().item() <= high
        if not in_range or not np.array_equal(given.astype(dtype), given):
            raise InputError(f"{type_name} holds only whole numbers from {low} to {high}")
    values = given.astype(dtype, copy=False)
    if type_name in PACKED_BITS:
        return packing.pack_bits(np.ascontiguousarray(values), PACKED_BITS[type_name])
    return values.tobytes()


def _as_bytes(item: object) -> bytes:
    if isinstance(item, str):
        return item.encode()
    if isinstance(item, bytes):
        return item
    raise InputError(f"STRING holds only str and bytes, not {type(item).__name__}")


def _describe(tensor: Tensor) -> str:
    return f"constant {tensor.name!r} ({tensor.type} {list(tensor.shape[:_MAX_RANK])})"


def _stored_count(tensor: Tensor, data: bytes | memoryview) -> int:
    """How many elements are stored, once it is certain that the buffer holds them."""
    try:
        _check_readable(tensor)
        shape = tensor.shape
        count = math.prod(shape)
        if tensor.sparsity:
            from tflparse.values.sparse import stored_count

            count = stored_count(tensor.sparsity, shape)
        if tensor.type == "STRING" and count:
            packing.string_offsets(data, count)
        elif len(data) < (needed := byte_size(tensor.type, (count,))):
            raise ValidationError(f"its buffer has {len(data):,} bytes, and {needed:,} are needed")
    except (ValidationError, UnsupportedError) as error:
        raise type(error)(f"{_describe(tensor)}: {error}") from None
    return count


def _check_readable(tensor: Tensor) -> None:
    shape = tensor.shape
    if compression := tensor.extra.get("compression_type"):
        raise UnsupportedError(f"{compression} compression is not supported; export it uncompressed")
    if "external_buffer" in tensor.extra:
        raise ValidationError("its data is in an external file that could not be read")
    if tensor.type in ("RESOURCE", "VARIANT"):
        raise UnsupportedError("constants of this type are not supported")
    if len(shape) > _MAX_RANK:
        raise UnsupportedError(f"rank {len(shape)} is above the highest supported, {_MAX_RANK}")
    if shape and min(shape) < 0:
        raise ValidationError("a constant cannot have a negative size")
    if math.prod(filter(None, shape)) > _MAX_ELEMENTS:
        raise ValidationError("no array can have this shape")
    is_ggml = tensor.type.startswith("GGML")
    if is_ggml and (not shape or shape[-1] % packing.GGML_BLOCK):
        raise ValidationError(f"each row must be whole blocks of {packing.GGML_BLOCK}")
    if tensor.sparsity and (is_ggml or tensor.type == "STRING"):
        raise ValidationError("this type cannot be sparse")


def _decode(data: bytes | memoryview, type_name: str, dtype: np.dtype, count: int) -> np.ndarray:
    if type_name == "STRING":
        return packing.unpack_strings(data, count)
    stored = np.frombuffer(data, np.uint8, byte_size(type_name, (count,)))
    if type_name in PACKED_BITS:
        return packing.unpack_bits(stored, PACKED_BITS[type_name], count, signed=dtype.kind == "i")
    if type_name.startswith("GGML"):
        blocks = stored.reshape(-1, byte_size(type_name, (packing.GGML_BLOCK,)))
        return packing.dequantize_ggml(blocks, type_name)
    if type_name == "BOOL" and stored.max(initial=0) > 1:
        return stored != 0
    values = stored.view(dtype)
    return values if values.flags.aligned else values.copy()

"""Turns what a caller passes into the arrays that a model takes."""

from functools import cache
from typing import Any

import numpy as np

from tflparse import InputError
from tflparse.dtypes import integer_range, numpy_dtype
from tflrun.numerics import affine
from tflrun.ops.common.quantization import channel_parameters
from tflrun.prepare import Array, Operand, Shape
from tflrun.prepare.checks import fits
from tflrun.prepare.types import FLOAT8, HALVES


def open_shape(tensor: Operand) -> Shape:
    """The declared shape, with -1 for each dynamic size."""
    signature = tensor.tensor.shape_signature
    return signature if signature and len(signature) == tensor.rank else tensor.shape


def declared_shape(tensor: Operand) -> Shape | None:
    """The shape in the file, unless the file leaves it open."""
    stored = tensor.tensor
    is_open = min(stored.shape + (stored.shape_signature or ()), default=0) < 0
    return None if is_open or not (stored.shape or stored.has_rank) else stored.shape


def stand_in(tensor: Operand, dynamic_size: int | None = None) -> Shape:
    """The declared shape, with this for each dynamic size; by default, with what the file has there."""
    sizes = zip(tensor.shape, open_shape(tensor), strict=True)
    return tuple(size if known >= 0 else dynamic_size or max(size, 1) for size, known in sizes)


def with_batch_axis(shape: Shape, tensor: Operand) -> Shape:
    """The shape of a lone sample as a batch of one; any other shape unchanged."""
    return (1, *shape) if fits((1, *shape), open_shape(tensor)) else shape


def to_strings(value: Any) -> Array | None:
    """Text as an array of `bytes` objects; None if it holds anything else."""
    array = np.asarray(value, object)  # NumPy's own string types would drop trailing zero bytes
    items = [x.item() if isinstance(x, np.ndarray) and not x.ndim else x for x in array.ravel().tolist()]
    if not all(isinstance(item, bytes | str) for item in items):
        return None
    try:
        encoded = [x.encode("utf-8", "surrogateescape") if isinstance(x, str) else x for x in items]
    except UnicodeEncodeError:  # half of a surrogate pair
        return None
    return np.array(encoded, object).reshape(array.shape)


@cache
def plain_dtype(type: str) -> np.dtype[Any] | None:
    """The dtype of a type that takes all its values; None where they need checking, as INT4's do."""
    dtype = numpy_dtype(type)
    return dtype if dtype.name == type.lower() else None


def convert(value: Any, tensor: Operand, quantize: bool = False) -> Array:
    """The value in the tensor's type, if nothing is lost but float precision."""
    is_ready = type(value) is np.ndarray and value.dtype is plain_dtype(tensor.type)
    if is_ready and value.ndim == tensor.rank and value.flags.c_contiguous and value.flags.aligned:
        return value
    try:
        array = np.asarray(value, object if tensor.type == "STRING" else None)
    except ValueError as error:
        raise InputError(f"the value for {tensor} is not an array: {error}") from None
    array = array.reshape(with_batch_axis(array.shape, tensor))
    if tensor.type == "STRING":
        converted = to_strings(array)
    elif quantize and tensor.quantization and array.dtype.kind == "f":
        converted = _quantized(array, tensor)
    else:
        converted = _numbers(array, tensor)
    if converted is None:
        hint = (
            "; to have floats quantised, ask for `quantize`"
            if tensor.quantization and array.dtype.kind == "f"
            else ""
        )
        raise InputError(
            f"tensor {tensor} is {tensor.type}, and {array.dtype} does not convert to it safely{hint}"
        )
    return np.require(converted, requirements=("C", "A"))  # the order of NumPy's sums follows the layout


def _numbers(array: Array, tensor: Operand) -> Array | None:
    dtype, given = tensor.dtype, array.dtype.kind
    if given == "V" and array.dtype.name == "bfloat16":
        given = "f"
    is_float = dtype.kind == "f" or tensor.type in HALVES + FLOAT8
    if dtype.kind in "iub" and given in "iub" and array.size:
        low, high = (0, 1) if tensor.type == "BOOL" else integer_range(tensor.type)
        may_not_fit = array.dtype != dtype or plain_dtype(tensor.type) is None
        if may_not_fit and not low <= int(array.min()) <= int(array.max()) <= high:
            raise InputError(
                f"tensor {tensor} is {tensor.type}, and values from {array.min()} to {array.max()} do not fit"
            )
    elif array.dtype != dtype and array.size:
        if given not in ("iufc" if dtype.kind == "c" else "iuf" if is_float else ""):
            return None
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
            is_kept = (
                converted.real.astype(array.dtype) == array
                if given in "iu"
                else np.isfinite(converted) == np.isfinite(array)
            )
        if not is_kept.all():
            raise InputError(
                f"tensor {tensor} is {tensor.type}, and the value {array[~is_kept][0]} does not fit"
            )
        return converted
    return array.astype(dtype, copy=False) if array.size else np.empty(array.shape, dtype)


def _quantized(array: Array, tensor: Operand) -> Array:
    if np.isnan(array).any():
        raise InputError(f"the value for {tensor} holds NaN, which cannot be quantised")
    with np.errstate(all="ignore"):
        return affine.quantize(
            array.astype(np.float32), *channel_parameters(tensor, array.shape), tensor.type
        )


def dequantized(array: Array, tensor: Operand) -> Array:
    """The real values of a quantised tensor; any other unchanged."""
    if tensor.quantization is None:
        return array
    with np.errstate(all="ignore"):
        return np.asarray(affine.dequantize(array, *channel_parameters(tensor, array.shape)))

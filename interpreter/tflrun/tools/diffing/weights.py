"""How far the values of two constants lie apart."""

import math
from typing import Any

import numpy as np

from tflparse import Limits, TflError, ir
from tflparse.values import read_constant
from tflrun.tools.diffing.contents import Contents

_CHUNK = 1 << 16
Constant = tuple[Contents, ir.Tensor]


def weight_change(first: Constant, second: Constant, limits: Limits) -> tuple[dict[str, Any], str] | None:
    """Details and words for constants whose bytes differ; None if their values do not."""
    sizes = [len(contents.stored(tensor)) for contents, tensor in (first, second)]
    tensors = first[1], second[1]
    if not all(sizes):
        return {"bytes": sizes}, "loses its data" if sizes[0] else "becomes a constant"
    if _count(tensors[0]) != _count(tensors[1]):
        return None  # the shapes say it
    try:
        arrays = [read_constant(contents.model, tensor, limits) for contents, tensor in (first, second)]
    except TflError:
        return {"bytes": sizes}, "its data differs, and cannot be decoded"
    is_same_type = tensors[0].type == tensors[1].type
    scalings = [_scaling(tensor, array) for tensor, array in zip(tensors, arrays, strict=True)]
    is_real = not is_same_type or not all(map(np.array_equal, *scalings))
    if any(array.dtype.kind == "O" for array in arrays):
        changed, largest = sum(x != y for x, y in zip(*(array.flat for array in arrays), strict=True)), None
    elif arrays[0].shape == arrays[1].shape:
        changed, largest = _distance(arrays, scalings if is_real else [(1, 0), (1, 0)], is_real)
    else:
        changed, largest = _distance([array.ravel() for array in arrays], [(1, 0), (1, 0)], not is_same_type)
        is_real = False
    if not changed:
        return None
    details = {"changed": int(changed), "values": arrays[0].size, "largest": largest, "dequantized": is_real}
    text = f"{changed:,} of {arrays[0].size:,} {'real ' * is_real}values differ"
    return details, text + ("" if largest is None else f", by up to {largest:.6g}")


def _count(tensor: ir.Tensor) -> float:
    return math.prod(map(float, tensor.shape))  # integers could grow without bound


def _scaling(tensor: ir.Tensor, array: np.ndarray) -> tuple[Any, Any]:
    """A scale and a zero point that broadcast to the array; 1 and 0 unless it has plain, valid ones."""
    stored = tensor.quantization or ir.Quantization()
    scale, axis = stored.scale, stored.quantized_dimension
    zero_point = stored.zero_point or (0,)
    if array.dtype.kind not in "iu" or len(zero_point) not in (1, len(scale)):
        return 1, 0
    if len(scale) == 1:
        return scale[0], zero_point[0]
    if not (scale and 0 <= axis < array.ndim and array.shape[axis] == len(scale)):
        return 1, 0
    shape = (-1,) + (1,) * (array.ndim - axis - 1)
    return np.reshape(scale, shape), np.reshape(zero_point, shape)


def _distance(arrays: list[np.ndarray], scalings: list[tuple[Any, Any]], is_real: bool) -> tuple[int, float]:
    """The count and the largest of the changes. Stored values differ if their bits do, as NaNs' may not."""
    wide = np.complex128 if any(array.dtype.kind == "c" for array in arrays) else np.float64
    operands = [*arrays, *(np.asarray(each, np.float64) for scaling in scalings for each in scaling)]
    chunks = np.nditer(operands, ["external_loop", "buffered", "zerosize_ok"], order="C", buffersize=_CHUNK)
    changed, largest = 0, np.float64(0)
    with np.errstate(all="ignore"):
        for one, other, scale, zero_point, other_scale, other_zero_point in chunks:
            real = (one.astype(wide) - zero_point) * scale
            other_real = (other.astype(wide) - other_zero_point) * other_scale
            if is_real:
                differs = (real != other_real) & ~(np.isnan(real) & np.isnan(other_real))
            else:
                differs = one.view(f"V{one.itemsize}") != other.view(f"V{one.itemsize}")
            changed += int(np.count_nonzero(differs))
            gaps = np.abs(real - other_real)
            if not is_real and one.dtype.kind in "iu":  # doubles would lose the low bits of 64
                high, low = np.maximum(one, other), np.minimum(one, other)
                gaps = (high.astype(np.uint64) - low.astype(np.uint64)).astype(np.float64)
            largest = gaps.max(where=differs, initial=largest)
    return changed, float(largest)

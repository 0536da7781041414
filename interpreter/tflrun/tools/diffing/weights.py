"""How far the values of two constants lie apart."""

import math
from typing import Any, NamedTuple

import numpy as np

from tflparse import Limits, TflError, ir
from tflparse.values import read_constant
from tflrun.tools.diffing.changes import Place
from tflrun.tools.diffing.contents import Contents

_CHUNK = 1 << 16  # values that are widened at a time
Constant = tuple[Contents, Place]


class _Scaling(NamedTuple):
    """Each scale serves a run of values in the flat tensor, and they start again after the last."""

    scale: np.ndarray
    zero_point: np.ndarray
    run: int

    def equals(self, other: "_Scaling") -> bool:
        is_same_scale = self.run == other.run and np.array_equal(self.scale, other.scale)
        return is_same_scale and np.array_equal(self.zero_point, other.zero_point)

    def real(self, chunk: np.ndarray, start: int) -> np.ndarray:
        at = np.arange(start, start + len(chunk)) // self.run % len(self.scale) if len(self.scale) > 1 else 0
        return (chunk - self.zero_point[at]) * self.scale[at]


_UNSCALED = _Scaling(np.ones(1), np.zeros(1), 1)


def weight_change(first: Constant, second: Constant, limits: Limits) -> tuple[dict[str, Any], str] | None:
    """Details and words for constants whose bytes differ; None if their values do not."""
    both = [(contents, contents.at(place)[0], place.subgraph) for contents, place in (first, second)]
    sizes = [len(contents.stored(tensor)) for contents, tensor, _ in both]
    if not all(sizes):
        return {"bytes": sizes}, "loses its data" if sizes[0] else "becomes a constant"
    if len({math.prod(map(float, tensor.shape)) for _, tensor, _ in both}) > 1:  # ints could grow unbounded
        return None  # the shapes say it
    try:
        arrays = [read_constant(contents.model, tensor, limits).ravel() for contents, tensor, _ in both]
        one, other = (_scaling(contents.model, at, tensor, limits) for contents, tensor, at in both)
    except TflError:
        return {"bytes": sizes}, "its data differs, and cannot be decoded"
    scalings = (one, other) if one and other and not one.equals(other) else None
    if any(array.dtype.kind == "O" for array in arrays):
        changed, largest = sum(bool(x != y) for x, y in zip(*arrays, strict=True)), None
    else:
        changed, largest = _distance(arrays, scalings)
    if not changed:
        return None
    details = {
        "changed": changed,
        "values": len(arrays[0]),
        "largest": largest,
        "dequantized": bool(scalings),
    }
    text = f"{changed:,} of {len(arrays[0]):,} {'real ' * bool(scalings)}values differ"
    return details, text + ("" if largest is None else f", by up to {largest:.6g}")


def _scaling(model: ir.Model, subgraph: int, tensor: ir.Tensor, limits: Limits) -> _Scaling | None:
    """None for a scheme that is not valid, or not known here."""
    stored, shape = tensor.quantization or ir.Quantization(), tensor.shape
    if "INT" not in tensor.type or not (stored.scale or stored.details_type):
        return _UNSCALED
    if stored.details_type == "BlockwiseQuantization":
        tensors = model.subgraphs[subgraph].tensors
        scale, zero_point = (
            read_constant(model, tensors[at], limits) if 0 <= at < len(tensors) else np.zeros(0)
            for at in (stored.details.get("scales", -1), stored.details.get("zero_points", -1))
        )
        run = stored.details.get("block_size", 0)
        fits = scale.size * run == math.prod(shape) and "O" not in (scale.dtype.kind, zero_point.dtype.kind)
    else:
        scale, zero_point, axis = (
            np.array(stored.scale),
            np.array(stored.zero_point),
            stored.quantized_dimension,
        )
        run = math.prod(shape[axis + 1 :]) if scale.size > 1 else 1
        fits = not stored.details_type and (
            scale.size == 1 or (axis >= 0 and shape[axis:][:1] == scale.shape)
        )
    if not (fits and scale.size and run and zero_point.size in (0, 1, scale.size)):
        return None
    zero_points = np.broadcast_to(zero_point.ravel() if zero_point.size else 0, scale.size)
    return _Scaling(scale.real.ravel().astype(np.float64), zero_points.real.astype(np.float64), run)


def _distance(arrays: list[np.ndarray], scalings: tuple[_Scaling, _Scaling] | None) -> tuple[int, float]:
    """The count and the largest of the changes. Values of one type differ if their bits do."""
    wide = np.complex128 if any(array.dtype.kind == "c" for array in arrays) else np.float64
    are_alike = not scalings and arrays[0].dtype == arrays[1].dtype
    changed, largest = 0, np.float64(0)
    with np.errstate(all="ignore"):
        for start in range(0, len(arrays[0]), _CHUNK):
            one, other = (array[start : start + _CHUNK] for array in arrays)
            x, y = one.astype(wide), other.astype(wide)
            if scalings:
                x, y = scalings[0].real(x, start), scalings[1].real(y, start)
            gaps = np.abs(x - y)
            if are_alike:
                differs = one.view(f"V{one.itemsize}") != other.view(f"V{one.itemsize}")
            else:
                differs = (x != y) & ~(np.isnan(x) & np.isnan(y))
            if are_alike and one.dtype.kind in "iu":  # doubles would lose the low bits of 64
                high, low = np.maximum(one, other), np.minimum(one, other)
                gaps = (high.astype(np.uint64) - low.astype(np.uint64)).astype(np.float64)
            changed += int(np.count_nonzero(differs))
            largest = gaps.max(where=differs, initial=largest)
    return changed, float(largest)

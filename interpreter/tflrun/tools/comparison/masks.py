"""Finds the elements that stand for "leave this out": attention masks, and padding before a maximum.

Any low enough number does that job, so two of them do not differ. Nor are they signal: beside them, every
error would look small.
"""

import numpy as np

from tflparse import ir
from tflrun.prepare import Array
from tflrun.tools.differences import real_values
from tflrun.tracing import Record

_MASK = 9e3  # BERT's is -10,000, which rounding may raise
_EXTREME = 1e30
_ABSORBERS = {"SOFTMAX", "LOG_SOFTMAX", "MAX_POOL_2D", "MAXIMUM", "REDUCE_MAX", "EXP", "ARG_MAX", "TOPK_V2"}
_CARRIERS = {
    *("ADD", "SUB", "MUL", "DIV", "SELECT", "SELECT_V2", "PAD", "PADV2", "QUANTIZE", "DEQUANTIZE", "CAST"),
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "BROADCAST_TO", "TILE", "CONCATENATION"),
    *("SLICE", "STRIDED_SLICE", "GATHER"),
}


def mask_carriers(graph: ir.Subgraph) -> set[int]:
    """The tensors on their way to an operator that ignores low values."""
    found: set[int] = set()
    for operator in reversed(graph.operators):
        if operator.name in _ABSORBERS or (operator.name in _CARRIERS and found & {*operator.outputs}):
            found.update(operator.inputs)
    return found


def masked(one: Record, other: Record, carries_mask: bool) -> Array | None:
    """In `one`'s shape: where either has a mask, and the other comes as near to one as its type allows."""
    least = _MASK if carries_mask else _EXTREME
    if not any(_may_reach(record, _MASK) for record in (one, other)):
        return None
    x, y = (real_values(each.value, each.quantization).reshape(one.value.shape) for each in (one, other))
    found = (x == y) & (x <= -_MASK)
    for sign in -1, 1:
        is_x, is_y = sign * x >= least, sign * y >= least
        found |= (is_x & (is_y | _saturated(other, sign).reshape(x.shape))) | (is_y & _saturated(one, sign))
    return found if found.any() else None


def _may_reach(record: Record, magnitude: float) -> bool:
    value = record.value
    if not value.size or value.dtype.kind in "Ocb" or (value.dtype.kind in "iu" and not record.quantization):
        return False
    if record.quantization and value.dtype.kind in "iu":
        return bool(record.quantization.scale.max() * 2.0 ** (8 * value.itemsize) >= magnitude)
    with np.errstate(invalid="ignore"):
        return not -magnitude < float(value.min()) <= float(value.max()) < magnitude


def _saturated(record: Record, sign: int) -> Array:
    value = record.value
    if value.dtype == np.float16:
        return np.asarray(sign * value >= np.finfo(np.float16).max)
    if value.dtype.kind not in "iu" or not record.quantization:
        return np.zeros(value.shape, bool)
    limits = np.iinfo(value.dtype)
    # Symmetric quantisers stop one short of the lowest integer.
    return np.asarray(value == limits.max if sign > 0 else value <= limits.min + (limits.min < 0))

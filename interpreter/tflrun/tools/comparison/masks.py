"""Finds the elements that stand for "leave this out": attention masks, and padding before a maximum.

Any low enough number does that job, so two of them do not differ. Nor are they signal: beside them, every
error would look small.
"""

from typing import NamedTuple

import numpy as np

from tflparse import ir
from tflrun.prepare import Array
from tflrun.tools.comparison.side import LAYERS
from tflrun.tools.differences import real_values
from tflrun.tracing import Record

_MASK = 9e3  # BERT's is -10,000, which rounding may raise
_EXTREME = 1e30
_MASK_SLACK = 0.01  # for the scores that a mask is added to
IGNORED_SCORE = 8.0  # a score this far below the highest gets less than a thousandth of its weight
ABSORBERS = {"SOFTMAX", "LOG_SOFTMAX", "MAX_POOL_2D", "MAXIMUM", "REDUCE_MAX", "EXP", "ARG_MAX", "TOPK_V2"}
_CARRIERS = {
    *("ADD", "SUB", "MUL", "DIV", "SELECT", "SELECT_V2", "PAD", "PADV2", "QUANTIZE", "DEQUANTIZE", "CAST"),
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "BROADCAST_TO", "TILE", "CONCATENATION"),
    *("SLICE", "STRIDED_SLICE", "GATHER"),
}


def mask_carriers(graph: ir.Subgraph) -> set[int]:
    """The tensors on their way to an operator that ignores low values. What a layer computes is no mask."""
    found: set[int] = set()
    for operator in reversed(graph.operators):
        if operator.name in ABSORBERS or (operator.name in _CARRIERS and found & {*operator.outputs}):
            found.update(operator.inputs)
        elif operator.name in LAYERS:
            found.difference_update(operator.outputs)
    return found


class Unmasked(NamedTuple):
    """Real values, with zeros where both sides leave an element out."""

    got: Array
    want: Array
    left_out: Array


def unmasked(got: Record, want: Record, carries_mask: bool, by_gap: bool = True) -> Unmasked | None:
    """In `got`'s shape; None if there are no masks.

    With `by_gap`, low values that agree count in any tensor, if a gap parts them from the rest.
    """
    records = got, want
    if not any(map(_may_hold_a_mask, records)) or not all(map(is_real, records)):
        return None
    values = [real_values(each.value, each.quantization).reshape(got.value.shape) for each in records]
    with np.errstate(invalid="ignore"):
        left_out = (values[1] <= -_MASK) & np.isclose(values[0], values[1], rtol=_MASK_SLACK)
    rest = values[1][values[1] > -_MASK]
    left_out &= by_gap and rest.size > 0 and rest.min() >= -_MASK / 10
    # A mask that is yet to be subtracted is one high number; many different ones are a signal.
    is_subtracted = carries_mask and all(np.unique(x[x >= _MASK]).size <= 1 for x in values)
    bounds = {-1: _MASK if carries_mask else _EXTREME, 1: _MASK if is_subtracted else np.inf}
    is_weak = False
    for one, other in (0, 1), (1, 0):
        for sign, least in bounds.items():
            is_saturated = _saturated(records[other], sign).reshape(left_out.shape)
            left_out |= (sign * values[one] >= least) & (is_saturated | (sign * values[other] >= least))
        if carries_mask and left_out.ndim and ((mask := values[one] <= -_MASK) & ~left_out).any():
            # A weaker mask errs only by as much as it falls short.
            enough = _low_enough(values[other], mask)
            left_out |= mask & (values[other] <= enough)
            values[one], is_weak = np.where(mask, enough, values[one]), True
    if not (is_weak or left_out.any()):
        return None
    return Unmasked(np.where(left_out, 0, values[0]), np.where(left_out, 0, values[1]), left_out)


def without_huge(values: Array) -> Array:
    """With zeros for all that may be a mask, where there is no twin to tell."""
    return np.where((values > -_MASK) & (values < _EXTREME), values, 0)


def _low_enough(values: Array, mask: Array) -> Array:
    """What a softmax would ignore beside the rest of its row; in a row of padding, what a maximum would."""
    highest = values.max(-1, keepdims=True, where=~mask, initial=-np.inf)
    return np.where(highest > -np.inf, highest - IGNORED_SCORE, values.min(where=~mask, initial=0))


def is_real(record: Record) -> bool:
    """Whether it holds floats, or integers that stand for them."""
    return record.value.dtype.kind not in "Ocbiu" or record.quantization is not None


def _may_hold_a_mask(record: Record) -> bool:
    value = record.value
    if not value.size or not is_real(record):
        return False
    if record.quantization and value.dtype.kind in "iu":
        return bool(record.quantization.scale.max() * 2.0 ** (8 * value.itemsize) >= _MASK)
    with np.errstate(invalid="ignore"):
        return not -_MASK < float(value.min()) <= float(value.max()) < _MASK


def _saturated(record: Record, sign: int) -> Array:
    value = record.value
    if value.dtype == np.float16:
        return np.asarray(sign * value >= np.finfo(np.float16).max)
    if value.dtype.kind not in "iu" or not record.quantization:
        return np.zeros(value.shape, bool)
    limits = np.iinfo(value.dtype)
    # Symmetric quantisers stop one short of the lowest integer.
    return np.asarray(value == limits.max if sign > 0 else value <= limits.min + (limits.min < 0))

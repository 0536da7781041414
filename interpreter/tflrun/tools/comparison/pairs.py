"""Measures a tensor against its twin: as both sides ran, and with the layer on its own."""

from typing import NamedTuple

import numpy as np

from tflparse.names import TensorId
from tflrun.prepare import Array
from tflrun.tools.comparison.masks import Unmasked, is_real, unmasked
from tflrun.tools.comparison.result import Layer
from tflrun.tools.comparison.side import CONVERSIONS, Side
from tflrun.tools.differences import Difference, measure, nearest_values, real_values, scaling
from tflrun.tracing import Record


class Pair(NamedTuple):
    got: Record  # from the side under test
    want: Record  # from the reference
    paired_by: str
    iteration: int | None = None
    carries_mask: bool = False

    def layer(self, measured: Difference | None = None) -> Layer:
        """As both sides ran."""
        return Layer(
            *self.got.tensor,
            name=self.got.name,
            operator=self.got.operator or "input",
            operator_index=self.got.operator_index,
            iteration=self.iteration,
            reference_index=self.want.tensor[1],
            paired_by=self.paired_by,
            accumulated=measured or difference(self.got, self.want, self.carries_mask),
            isolated=None,
            fault=None,
        )

    def for_reference(self) -> Array:
        """The value under test, as the reference would store it. Masks stay the reference's own."""
        got, want = self.got, self.want
        if _is_alike(got, want):
            return got.value.reshape(want.value.shape)
        real = real_values(got.value, got.quantization).reshape(want.value.shape)
        stored = nearest_values(real, want.value.dtype, want.quantization)
        found = unmasked(got, want, self.carries_mask)
        return np.where(found.left_out.reshape(stored.shape), want.value, stored) if found else stored


def plantable(reference: Side, pairs: list[Pair]) -> list[Pair]:
    return [x for x in pairs if x.want.tensor[0] == reference.runner.subgraph and x.iteration is None]


def isolate(reference: Side, pairs: list[Pair]) -> dict[TensorId, Difference]:
    """Each tensor against what the reference's layer makes of the other side's inputs: all in one call."""
    pairs = plantable(reference, pairs)
    values = {pair.want.tensor[1]: pair.for_reference() for pair in pairs}
    computed = {
        index: record
        for index, records in reference.planted(values, values).items()
        for record in records
        if record.origin == "operator"
    }
    isolated: dict[TensorId, Difference] = {}
    earlier: dict[int, Record] = {}
    for pair in pairs:
        got, twin = pair.got, pair.want.tensor[1]
        # An added conversion should keep what it read.
        want = earlier[twin] if got.operator in CONVERSIONS and twin in earlier else computed.get(twin)
        if want and want.value.size == got.value.size:
            isolated[got.tensor] = difference(got, want, pair.carries_mask)
        earlier[twin] = got
    return isolated


def difference(got: Record, want: Record, carries_mask: bool = False) -> Difference:
    """Of two values of one size, whatever their formats."""
    found = _measured(got, want, unmasked(got, want, carries_mask, by_gap=carries_mask))
    # Here a low value may be a mask or a result: it hides neither an error of its own nor one beside it.
    if found.max_error and not carries_mask and (masks := unmasked(got, want, False)):
        return found._replace(snr_db=min(found.snr_db, _measured(got, want, masks).snr_db))
    return found


def _measured(got: Record, want: Record, masks: Unmasked | None) -> Difference:
    value = got.value
    is_alike = _is_alike(got, want) or not (is_real(got) or is_real(want))
    if masks:
        value = nearest_values(masks.got, value.dtype, got.quantization)
        wanted = nearest_values(masks.want, value.dtype, got.quantization) if is_alike else masks.want
    else:
        wanted = want.value if is_alike else real_values(want.value, want.quantization)
    return measure(value, wanted.reshape(value.shape), got.quantization)


def format_of(record: Record) -> object:
    return record.value.dtype, scaling(record.quantization)


def _is_alike(one: Record, other: Record) -> bool:
    """Whether equal stored values mean equal real ones."""
    return format_of(one) == format_of(other) or object in (one.value.dtype, other.value.dtype)

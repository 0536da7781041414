"""Measures a tensor against its twin: as both sides ran, and with the layer on its own."""

import warnings
from typing import NamedTuple

from tflparse import ExecutionError, InputError, ValidationError
from tflparse.names import TensorId
from tflrun.prepare import Array
from tflrun.tools.comparison.pairing import CONVERSIONS
from tflrun.tools.comparison.result import Layer
from tflrun.tools.comparison.runner import Feed, Runner
from tflrun.tools.differences import Difference, measure, nearest_values, real_values
from tflrun.tracing import Record


class Pair(NamedTuple):
    got: Record  # from the side under test
    want: Record  # from the reference
    paired_by: str
    iteration: int | None = None
    fault: str | None = None


def measure_layers(reference: Runner, feed: Feed, pairs: list[Pair]) -> list[Layer]:
    if not any(pair.got.operator for pair in pairs):
        raise InputError("there is nothing to compare: no operator's output is on both sides")
    isolated = _isolate(reference, feed, pairs)
    return [
        Layer(
            *got.tensor,
            name=got.name,
            operator=got.operator or "input",
            operator_index=got.operator_index,
            iteration=iteration,
            reference_index=want.tensor[1],
            paired_by=paired_by,
            accumulated=_difference(got, want),
            isolated=_difference(got, isolated[got.tensor]) if got.tensor in isolated else None,
            fault=fault,
        )
        for got, want, paired_by, iteration, fault in pairs
    ]


def _isolate(reference: Runner, feed: Feed, pairs: list[Pair]) -> dict[TensorId, Record]:
    """What the reference's layers make of the other side's inputs: one call, with all overridden."""
    pairs = [pair for pair in pairs if pair.want.tensor[0] == reference.subgraph and pair.iteration is None]
    overrides = {pair.want.tensor: _stored_like(pair.got, pair.want) for pair in pairs}
    try:
        trace = reference.trace(feed, overrides=overrides, match=list(overrides))
    except (ExecutionError, ValidationError, InputError) as error:  # a wrong index or size, for example
        warnings.warn(f"layers are not isolated: on the other side's values, {error}", stacklevel=4)
        return {}
    computed = {record.tensor: record for record in trace.records if record.origin == "operator"}
    isolated: dict[TensorId, Record] = {}
    earlier: dict[TensorId, Record] = {}
    for got, want, *_ in pairs:
        if got.operator in CONVERSIONS and want.tensor in earlier:
            isolated[got.tensor] = earlier[want.tensor]  # an added conversion should keep what it read
        elif want.tensor in computed and computed[want.tensor].value.size == got.value.size:
            isolated[got.tensor] = computed[want.tensor]
        earlier[want.tensor] = got
    return isolated


def _is_alike(one: Record, other: Record) -> bool:
    """Whether equal stored values mean equal real ones."""
    formats = [
        (record.value.dtype, record.quantization and [column.tolist() for column in record.quantization[:2]])
        for record in (one, other)
    ]
    return formats[0] == formats[1] or object in (one.value.dtype, other.value.dtype)


def _stored_like(record: Record, like: Record) -> Array:
    if _is_alike(record, like):
        return record.value.reshape(like.value.shape)
    real = real_values(record.value, record.quantization).reshape(like.value.shape)
    return nearest_values(real, like.value.dtype, like.quantization)


def _difference(got: Record, want: Record) -> Difference:
    wanted = want.value if _is_alike(got, want) else real_values(want.value, want.quantization)
    return measure(got.value, wanted.reshape(got.value.shape), got.quantization)

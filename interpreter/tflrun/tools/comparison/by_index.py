"""Pairs a trace with other values of the same graph's tensors."""

from typing import NamedTuple

from tflparse import InputError
from tflparse.names import TensorId
from tflrun.prepare import Array
from tflrun.tools.comparison.pairs import Pair, difference
from tflrun.tools.comparison.runner import Runner
from tflrun.tools.comparison.verdict import Tolerance
from tflrun.tools.differences import measure
from tflrun.tools.io.traces.dumps import Dump, shaped_like
from tflrun.tracing import Record, Trace


class Paired(NamedTuple):
    pairs: list[Pair]  # in the order that they ran
    unpaired: list[str]  # the labels of the other results
    resized: list[str]  # of those that are there, in another size


def pair_by_index(
    reference: Runner, trace: Trace, dump: Dump, tolerance: Tolerance, is_one_model: bool = True
) -> Paired:
    histories: dict[TensorId, list[Record]] = {}
    for record in trace.records:
        is_input = record.origin == "input" and record.tensor[0] == reference.subgraph
        if (is_input or record.origin == "operator") and record.is_data:
            histories.setdefault(record.tensor, []).append(record)
    pairs: dict[int, Pair] = {}
    unpaired, resized = [], []
    for tensor, history in histories.items():
        label = reference.entry.names.label(tensor)
        rounds: list[Pair] = []
        for iteration, want, value in _rounds(history, dump.get(tensor, [])):
            # Once the sides have parted, a shape that the data decides may differ too.
            if value.size != want.value.size and (
                not is_one_model or any(map(_differs, (*pairs.values(), *rounds)))
            ):
                resized.append(label)
                break
            rounds.append(Pair(_as_record(value, want, label), want, "index", iteration))
        if rounds:
            pair = _telling(rounds, tolerance)
            pairs[id(pair.want)] = pair
        elif history[0].operator:
            unpaired.append(label)
    return Paired([pairs[id(record)] for record in trace.records if id(record) in pairs], unpaired, resized)


def _rounds(history: list[Record], values: list[Array]) -> list[tuple[int | None, Record, Array]]:
    """A lone value of a tensor that had several is what was left in memory: the last."""
    if values and 1 in (len(history), len(values)):
        return [(len(history) - 1 or None, history[-1], values[-1])]
    return list(zip(range(len(history)), history, values, strict=False))


def _as_record(value: Array, want: Record, label: str) -> Record:
    if value.dtype != want.value.dtype:
        raise InputError(f"tensor {label} is {want.value.dtype} in the model, but {value.dtype} in the dump")
    return want._replace(value=shaped_like(value, want.value.shape, label))


def _telling(rounds: list[Pair], tolerance: Tolerance) -> Pair:
    """The first iteration past the tolerance stands for all; or else the first that differs, or the last."""
    differing = list(filter(_differs, rounds)) if rounds[1:] else []
    past = (pair for pair in differing if tolerance.is_exceeded(difference(pair.got, pair.want)))
    return next(past, differing[0] if differing else rounds[-1])


def _differs(pair: Pair) -> bool:
    return measure(pair.got.value, pair.want.value).differing > 0

"""Tells apart the calls in a log, since firmware mostly runs in a loop."""

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tflparse import InputError
from tflparse.names import TensorId
from tflrun.entry import EntryPoint
from tflrun.tools.io.traces.printed import Print
from tflrun.tools.io.traces.printed_values import Held

Tensors = dict[TensorId, list[Held]]  # a loop's values in order, and a variable's before and after


class Call(NamedTuple):
    tensors: Tensors
    earlier: dict[int, Held]  # what a variable held when it was printed before, perhaps many calls ago


def calls_of(prints: Sequence[tuple[Print, Held]], entry: EntryPoint) -> list[Call]:
    """A call starts where the first tensor comes again. Calls that only repeat each other count as one."""
    opening = _opening(prints, entry)
    calls = [Call({}, {})]
    places: dict[TensorId, str] = {}
    latest: dict[TensorId, Held] = {}
    for found, held in prints:
        tensor, is_variable = found.tensor, found.declared.is_variable
        if tensor == opening:
            calls.append(Call({}, {}))
        values = calls[-1].tensors.setdefault(tensor, [])
        if is_variable and opening:  # which call a value precedes or follows is not known
            values[:] = [held]
            if tensor in latest and not _same([latest[tensor]], values):
                calls[-1].earlier[tensor[1]] = latest[tensor]
        elif not values or is_variable or tensor[0] != entry.names.entry:
            values.append(held)
        elif not _same(values, [held]):
            raise InputError(
                f"{places[tensor]} and {found.place} give tensor {entry.names.label(tensor)} different "
                "values in what looks like one call; print each tensor once, and every call in the same order"
            )
        places[tensor], latest[tensor] = found.place, held
    return _distinct(calls[1:]) if opening else calls  # what precedes the first opening ends another call


def _distinct(calls: list[Call]) -> list[Call]:
    last = [{tensor: values[-1].value.size for tensor, values in call.tensors.items()} for call in calls[-2:]]
    if any(size < last[0].get(tensor, 0) for tensor, size in last[-1].items()):
        warnings.warn("the log ends in the middle of a tensor, and that call is left out", stacklevel=2)
        del calls[-1]
    distinct = calls[:1]
    for call in calls[1:]:
        known = distinct[-1].tensors
        if all(_same(values, known.get(tensor, values)) for tensor, values in call.tensors.items()):
            known.update(call.tensors)
        else:
            distinct.append(call)
    return distinct


def _same(one: Sequence[Held], other: Sequence[Held]) -> bool:
    return [held.value.tobytes() for held in one] == [held.value.tobytes() for held in other]


def _opening(prints: Sequence[tuple[Print, Held]], entry: EntryPoint) -> TensorId | None:
    """The tensor that each call starts with, if there are several calls.

    A capture may begin in the middle of one. Firmware prints by index, or in the order of the run.
    """
    subgraph = entry.names.entry
    graph = entry.ir.subgraphs[subgraph]
    order = [*graph.inputs, *(index for operator in graph.operators for index in operator.outputs)]
    computed = dict.fromkeys((subgraph, index) for index in order if not graph.tensors[index].is_variable)
    counts = Counter(found.tensor for found, _ in prints if found.tensor in computed)
    if not counts:
        return None
    firsts = min(counts), next(tensor for tensor in computed if tensor in counts)
    start, opening = next(iter(counts)), next(tensor for tensor in counts if tensor in firsts)
    if counts[start] == counts[opening] == 1:
        return None
    values = {(found.tensor, held.value.tobytes()) for found, held in prints if found.tensor in computed}
    if start != opening and len(set(counts.values())) == 1 and len(values) > len(counts):
        raise InputError(
            f"the log holds several calls, and each may start with tensor {entry.names.label(start)} or with "
            f"{entry.names.label(opening)}; cut it down to one call"
        )
    return opening

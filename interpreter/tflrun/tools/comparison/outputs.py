"""Pairs the outputs of two models."""

import math
from typing import NamedTuple

from tflparse.names import shortened
from tflrun.tensors import TensorInfo
from tflrun.tools.comparison.pairs import difference
from tflrun.tools.comparison.result import Output
from tflrun.tools.comparison.side import CONVERSIONS, Side
from tflrun.tools.comparison.verdict import QUANTIZED_SNR_DB, SOUND_SNR_DB
from tflrun.tools.differences import shapes_fit


class Outputs(NamedTuple):
    rows: list[Output]
    is_reordered: bool


def pair_outputs(subject: Side, reference: Side) -> Outputs:
    """A signature's names bind, as does a name in the same position. For the rest, values choose."""
    ours, theirs = _outputs(subject), _outputs(reference)
    keys = subject.runner.entry.signature.outputs.keys() & reference.runner.entry.signature.outputs.keys()
    by_name = {info.name: at for at, info in enumerate(theirs)}
    twins = {at: by_name[info.name] for at, info in enumerate(ours) if info.name in keys & by_name.keys()}
    for at, (one, other) in enumerate(zip(ours, theirs, strict=False)):
        if one.name == other.name:
            twins.setdefault(at, at)

    def likeness(places: tuple[int, int]) -> tuple[float, bool, bool]:
        found = _measured(subject, ours[places[0]], reference, theirs[places[1]]).difference
        snr = -math.inf if not found else min(found.snr_db, 90) if found.snr_db >= QUANTIZED_SNR_DB else 0
        return snr, ours[places[0]].name == theirs[places[1]].name, places[0] == places[1]

    taken = set(twins.values())
    rest = [(a, b) for a in range(len(ours)) if a not in twins for b in range(len(theirs)) if b not in taken]
    for at, twin in sorted(rest, key=likeness, reverse=True):
        if at not in twins and twin not in taken:
            twins[at] = twin
            taken.add(twin)
    rows = [
        _measured(subject, info, reference, theirs[twins[at]])
        if at in twins
        else Output(info.name, info.index, None, None, True)
        for at, info in enumerate(ours)
    ]
    rows += [Output(x.name, None, x.index, None, True) for at, x in enumerate(theirs) if at not in taken]
    order = [twins[at] for at in sorted(twins) if ours[at].name not in keys]
    rows = [row._replace(subgraphs=(subject.runner.subgraph, reference.runner.subgraph)) for row in rows]
    return Outputs(rows, order != sorted(order))


def _outputs(side: Side) -> list[TensorInfo]:
    return [info for info in side.runner.entry.outputs if side.records[info.index].is_data]


def _measured(subject: Side, ours: TensorInfo, reference: Side, theirs: TensorInfo) -> Output:
    got, want = subject.records[ours.index], reference.records[theirs.index]
    fits = shapes_fit(got.value, want.value)
    return Output(ours.name, ours.index, theirs.index, difference(got, want) if fits else None, not fits)


def describe(output: Output, subject: Side, reference: Side) -> str:
    """What is wrong with an output that differs."""
    name, found = f"output {shortened(output.name)!r}", output.difference
    if output.index is None or output.reference_index is None:
        return f"{name} has no twin in the other model"
    hint = _stops_early(subject, output.index, reference) or _stops_early(
        reference, output.reference_index, subject
    )
    if found is None:
        shapes = (
            subject.records[output.index].value.shape,
            reference.records[output.reference_index].value.shape,
        )
        return f"{name} has shape {list(shapes[0])}, and its twin {list(shapes[1])}{hint}"
    if found.max_error == math.inf:
        return f"{name} differs from its twin in {found.differing:.1%} of its values, beyond measure{hint}"
    error = f"{found.max_error:.3g}" if found.max_steps is None else f"{found.max_steps:.3g} steps"
    return f"{name} keeps {found.snr_db:.1f} dB, and is off by up to {error}{hint}"


def _stops_early(side: Side, output: int, other: Side) -> str:
    """Names the operator that one model lacks, if its output is what the other feeds to its last."""
    got = side.records[output]
    for last in (other.writers[index] for index in other.graph.outputs if index in other.writers):
        for want in (other.records[index] for index in other.activations(last)):
            is_kept = (
                last.name in CONVERSIONS or last.label == got.operator or want.value.shape != got.value.shape
            )
            if not is_kept and want.operator == got.operator and difference(got, want).snr_db > SOUND_SNR_DB:
                return f": one model ends before the other's last operator, {last.label}"
    return ""

"""Takes out of a dump's differences all that a right device could show too."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from tflparse.listing import listed
from tflrun.engine.support import unmatched_kind, unmatched_operators
from tflrun.tools.comparison.midstream import resume
from tflrun.tools.comparison.replay import Replay
from tflrun.tools.comparison.result import Layer
from tflrun.tools.comparison.unknowns import Remainder, set_aside
from tflrun.tools.io.traces.printed_values import Held


class Explained(NamedTuple):
    replay: Replay  # what is left to compare
    notes: Sequence[str] = ()  # what was left out, and why
    doubts: Sequence[str] = ()  # why that is too much for a pass
    skips_layers: bool = False  # rather than only the reading of state


def _labels(layers: Sequence[Layer]) -> str:
    return listed(layer.label for layer in layers)


def explain(replay: Replay, earlier: Mapping[int, Held]) -> Explained:
    """By state that we never saw, and by digits that were not printed."""
    if not replay.differing:
        return Explained(replay)
    resumed = resume(replay, earlier)
    notes: list[str] = []
    doubts: list[str] = []
    layers = [layer for layer in resumed.aside if layer.operator != "READ_VARIABLE"]
    if resumed.replay.differing != replay.differing and len(layers) < max(len(resumed.aside), 1):
        notes.append("the dump does not start from the model's state, so the state is taken from the dump")
    if layers:
        doubts.append(
            f"the difference in {_labels(layers)} is a fault if this was the device's first call, and may "
            "be none in mid-stream. To tell, dump all of each READ_VARIABLE's output, and each variable "
            "tensor both before the call and after it"
        )
    elif resumed.is_blind:
        doubts.append("the dump has the device's state, but no layer that is computed from it")
    sharp = _past_rounding(resumed.replay)
    if sharp.aside:
        note = (
            f"{_labels(sharp.aside)} may differ only because the values before them lack digits. "
            "Print floats with %.9g, or give the input itself"
        )
        is_tipped = all(layer.accumulated.max_steps == 1 for layer in sharp.aside)
        (notes if is_tipped else doubts).append(note)
    return Explained(sharp.replay, notes, doubts, bool(layers or sharp.aside))


def _past_rounding(replay: Replay) -> Remainder:
    """A float's missing digits may tip any integer that is made of it."""
    tensors = replay.graph.tensors
    blurred = [index for index, held in {**replay.feed, **replay.pinned}.items() if held.slack is not None]
    if not (blurred and replay.differing):
        return Remainder(replay)
    reached = replay.reach(
        [x for index in blurred for op in replay.readers.get(index, []) for x in op.outputs], True
    )
    inexact = {*blurred, *(index for index in reached if "FLOAT" in tensors[index].type)}
    rounders = [
        operator
        for operator in replay.graph.operators
        if inexact.intersection(operator.inputs) and not inexact.issuperset(operator.outputs)
    ]
    return set_aside(replay, rounders)


def past_unmatched(replay: Replay) -> tuple[Remainder, str]:
    """Without the operators that we do not compute as the target does, and a sentence on them."""
    model = replay.reference.model
    kind_of = partial(unmatched_kind, model.runtime)
    rest = set_aside(replay, replay.operators_with(lambda graph, operator: bool(kind_of(graph, operator))))
    graphs = model.ir.subgraphs
    steps = [(graphs[x.subgraph], x.operator_index) for x in rest.aside if x.operator_index is not None]
    kinds = {kind for graph, at in steps if (kind := kind_of(graph, graph.operators[at]))}
    named = kinds or unmatched_operators(model.runtime)
    return rest, (
        f"tflrun does not reproduce target {model.options['target']!r} for {listed(sorted(named))}, so the "
        f"difference in {_labels(rest.aside)} is no evidence against the device"
    )

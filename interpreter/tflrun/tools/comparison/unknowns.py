"""Sets aside the layers whose right values we cannot know, and goes on from the device's own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tflparse import ir
from tflrun.tools.comparison.replay import Replay
from tflrun.tools.comparison.result import Layer


class Remainder(NamedTuple):
    """What is left to compare."""

    replay: Replay
    aside: Sequence[Layer] = ()  # they differ from our run, which proves nothing
    is_blind: bool = False  # no layer after those could be checked either


def set_aside(replay: Replay, operators: Sequence[ir.Operator]) -> Remainder:
    """For operators of the entry subgraph, whose results may rightly be other than ours."""
    subgraph, results = replay.reference.subgraph, [x for operator in operators for x in operator.outputs]
    unknown = replay.reach(results)
    callers = [op for op in replay.graph.operators if not unknown.isdisjoint(op.outputs)]
    inner = {x for operator in (*operators, *callers) for x in replay.called_by(operator)}
    taken = {index: held for index in unknown - replay.variables if (held := replay.whole(index))}
    resumed = replace(replay, pinned={**taken, **replay.pinned}) if taken else replay
    states = {x for operator in callers for x in operator.inputs if x in replay.variables}
    aside = [
        layer
        for layer in resumed.result.layers
        if layer.differs
        and (layer.index in unknown | states if layer.subgraph == subgraph else layer.subgraph in inner)
    ]
    if not aside:
        return Remainder(resumed)
    checked = {x.index for x in resumed.result.layers if x.subgraph == subgraph} - unknown
    is_blind = checked.isdisjoint(replay.reach(results, past_dumped=True))
    return Remainder(resumed.without({(layer.subgraph, layer.index) for layer in aside}), aside, is_blind)

"""Finds the state that a device was in before the call that it dumped."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tflparse import ir
from tflrun.engine.support import RANDOM_OPERATORS
from tflrun.tools.comparison.replay import Replay, in_shape
from tflrun.tools.comparison.unknowns import Remainder, set_aside
from tflrun.tools.io.traces.printed_values import Held

State = dict[int, Held]  # variable tensors, by index


def with_stated_state(replay: Replay) -> Replay:
    """What the dump says outright: variables before and after, and inputs that the model carries."""
    twice = [index for index in replay.variables if replay.held(index)[1:]]
    carried = [index for index in replay.graph.inputs if index not in replay.variables]
    stated = {x: held for x in (*twice, *carried) if x not in replay.feed and (held := replay.whole(x, 0))}
    return replace(replay, pinned=stated) if stated else replay


def resume(replay: Replay, earlier: Mapping[int, Held]) -> Remainder:
    """Start from the state that the dump tells, and set aside the operators whose state it does not."""
    hidden = _with_hidden_state(replay)
    given = replay.pinned.keys() | replay.feed.keys()
    recurrent = [op for op in replay.graph.operators if replay.variables.intersection(op.inputs) - given]
    if not hidden and not recurrent:
        return Remainder(replay)
    guesses = _guesses(replay, earlier)
    wrong = {
        name: replace(replay, pinned={**state, **replay.pinned}).isolated.differing
        for name, state in guesses.items()
        if recurrent and (state or name == "ours")
    }
    pinned = dict(replay.pinned)
    for operator in recurrent:
        own = replay.variables.intersection(operator.inputs) - given
        witnesses = [x for x in replay.reach(operator.outputs) - replay.variables if replay.held(x)]
        covering = [name for name in wrong if name == "ours" or own <= guesses[name].keys()]
        fitting = [
            x for x in covering if wrong[x].isdisjoint((replay.reference.subgraph, y) for y in witnesses)
        ]
        # With the state known, a layer that no guess explains is wrong.
        if "rewound" in covering:
            fitting.append(min(("rewound", "before"), key=lambda name: len(wrong[name])))
        elif "before" in covering and _cannot_be_after(replay, operator):
            fitting.append("before")
        if fitting:
            pinned |= {index: held for index, held in guesses[fitting[0]].items() if index in own}
            pinned |= {index: held for index in witnesses if (held := replay.whole(index))}
        else:
            hidden.append(operator)
    return set_aside(replace(replay, pinned=pinned), hidden)


def _guesses(replay: Replay, earlier: Mapping[int, Held]) -> dict[str, State]:
    """A variable that was dumped once was read either before the call or after it."""
    dumped = {index: held for index in replay.variables if (held := replay.whole(index))}
    rewound = {}
    for operator in replay.graph.operators:
        if operator.name == "SVDF" and (held := dumped.get(operator.inputs[4])):
            # Each filter's memory has moved up by one, and what fell off its end was not used.
            slack = None if held.slack is None else np.roll(held.slack, 1)
            rewound[operator.inputs[4]] = Held(np.roll(held.value, 1), slack)
    printed = {x: held for x in dumped if x in earlier and (held := in_shape(earlier[x], dumped[x].value))}
    return {"rewound": rewound, "earlier": printed, "ours": {}, "before": dumped}


def _cannot_be_after(replay: Replay, operator: ir.Operator) -> bool:
    """After a call, a recurrent layer's state repeats the last step of its output."""
    if not (output := operator.outputs and replay.whole(operator.outputs[0])):
        return False
    ours = replay.records[operator.outputs[0]].value.reshape(-1)
    for index in replay.variables.intersection(operator.inputs):
        after, state = replay.records[index].value.reshape(-1), replay.whole(index)
        if state and np.unique(after).size > 1 and np.array_equal(after, ours[-after.size :]):
            slack = sum(held.slack.max() for held in (state, output) if held.slack is not None)
            last = output.value.reshape(-1)[-after.size :]
            return not np.allclose(state.value.reshape(-1), last, 0, slack, equal_nan=True)
    return False


def _with_hidden_state(replay: Replay) -> list[ir.Operator]:
    """Those that keep state other than in the entry's variable tensors."""
    model = replay.reference.model
    operators = [(at, graph, op) for at, graph in enumerate(model.ir.subgraphs) for op in graph.operators]
    initialisers = {x for _, _, op in operators if op.name == "CALL_ONCE" for x in replay.called_by(op)}
    names = {
        (id(graph), op.outputs[0]): (op.options.get("container") or "", op.options.get("shared_name") or "")
        for _, graph, op in operators
        if op.name == "VAR_HANDLE" and op.outputs
    }
    # None stands for a handle that is passed in, and may be any.
    assigned = {
        names.get((id(graph), op.inputs[0]))
        for at, graph, op in operators
        if op.name == "ASSIGN_VARIABLE" and op.inputs and at not in initialisers
    }

    def keeps_state(graph: ir.Subgraph, operator: ir.Operator) -> bool:
        if operator.name == "READ_VARIABLE" and operator.inputs:
            name = names.get((id(graph), operator.inputs[0]))
            return bool(assigned if name is None else assigned & {name, None})
        if operator.name == "CUSTOM":
            return replay.reference.has_own_memory(operator)
        is_inner = graph is not replay.graph
        return operator.name in RANDOM_OPERATORS or (
            is_inner
            and any(x.is_variable for at in operator.inputs if at >= 0 for x in graph.tensors[at : at + 1])
        )

    return replay.operators_with(keeps_state)

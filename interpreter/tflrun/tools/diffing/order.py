"""Changes of order among operators that share state. Any other order is free, or shows in the wiring."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from tflparse import ir
from tflparse.references import HANDLE_OPTIONS, RESOURCE_READERS, reachable
from tflrun.tools.diffing.alignment import Pair
from tflrun.tools.diffing.facts import callees
from tflrun.tools.diffing.flow import OPERATOR, Flow, Node

_ANY = "any resource"  # that of a call, or of a handle from elsewhere


def stateful_subgraphs(model: ir.Model) -> set[int]:
    """Those that hold variables or resources, or call one that does."""
    callers, holders = defaultdict(list), []
    for number, graph in enumerate(model.subgraphs):
        has_handles = any(operator.name in HANDLE_OPTIONS for operator in graph.operators)
        if has_handles or any(tensor.is_variable or tensor.type == "RESOURCE" for tensor in graph.tensors):
            holders.append(number)
        for operator in graph.operators:
            for callee in callees(operator):
                callers[callee].append(number)
    return reachable(holders, callers.__getitem__)


def _touched(flow: Flow, node: Node, stateful: set[int]) -> Iterator[Hashable]:
    if stateful and stateful.intersection(callees(flow.graph.operators[node.index])):
        yield _ANY
    yield from (
        at for at in (*node.inputs, *node.outputs) if flow.has(at) and flow.graph.tensors[at].is_variable
    )
    for tensor, value in zip(node.inputs, node.sources, strict=True):
        if value and value.node.label in HANDLE_OPTIONS:
            options = flow.graph.operators[value.node.index].options
            yield tuple(options.get(name) or None for name in ("container", "shared_name", "table_id"))
        elif value and flow.graph.tensors[tensor].type == "RESOURCE":
            yield _ANY


def reversals(flow: Flow, pairs: list[Pair], stateful: set[int]) -> Iterator[tuple[Pair, Pair]]:
    """Operators that ran one after the other and now run the other way round, where one changes state that
    the other uses. Each is blamed once, however many it was moved past.
    """
    last: dict[Hashable, Pair] = {}  # of those so far, the one that the second model runs last
    blamed: set[Pair] = set()
    for pair in (pair for pair in pairs if pair[0].role == OPERATOR):
        writes = pair[0].label not in RESOURCE_READERS
        rivals, marks = [], []
        for state in _touched(flow, pair[0], stateful):
            is_resource = not isinstance(state, int)
            shared = ["resources"] if state == _ANY else [state, *[_ANY] * is_resource]
            rivals += [last.get((each, wrote)) for each in shared for wrote in (True, not writes)]
            marks += [(each, writes) for each in (state, *["resources"] * is_resource)]
        rival = max(filter(None, rivals), key=lambda each: each[1].index, default=pair)
        if rival[1].index > pair[1].index and rival not in blamed:
            blamed.add(rival)
            yield rival, pair
        for mark in marks:
            last[mark] = max(last.get(mark, pair), pair, key=lambda each: each[1].index)

"""A graph made ready to run, and the loop that runs it."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from tflparse import TflError
from tflrun.engine.budget import Budget
from tflrun.engine.costs import graph_work, peak_bytes
from tflrun.engine.steps import careful, explained, needs_care, watched
from tflrun.forms.control import Compiled, CompiledCall
from tflrun.passes.in_place import is_in_place
from tflrun.prepare import Array, Operand
from tflrun.prepare.graph import Graph, callees
from tflrun.prepare.node import Node
from tflrun.prepare.state import State


class Plan:
    """Each value has a slot in a list, which is emptied after its last use. Slot 0 stays None."""

    def __init__(self, graph: Graph, budget: Budget, observed: bool, is_compiled: bool) -> None:
        self.nodes, self.is_compiled = graph.nodes, is_compiled
        self.callees = [callee for node in graph.nodes for callee in callees(node) if callee.key.compiled]
        self.work = graph_work(graph)
        self.bytes = peak_bytes(graph)
        self.epoch = -1  # of the state, when that was last seen to be ready for this plan
        budget.spend(bytes=self.bytes)

        self._budget, self.subgraph = budget, graph.key.subgraph
        slots = {value: slot for slot, value in enumerate(graph.lifetimes, 1)}
        read = {
            x.id: x for x in (*graph.inputs, *graph.outputs, *(x for n in graph.nodes for x in n.operands))
        }
        touched = read | {x.id: x for node in graph.nodes for x in node.outputs}
        self._indices = {slots[value]: x.index for value, x in touched.items()}
        self._inputs = [slots[x.id] for x in graph.inputs]
        self._outputs = _gather([slots[x.id] for x in graph.outputs])
        self._given_variables = [position for position, x in enumerate(graph.outputs) if x.is_variable]
        self._variables = [(slots[x.id], (self.subgraph, x.index)) for x in touched.values() if x.is_variable]
        self._constants: list[Any] = [None] * (len(slots) + 1)
        needed = (*graph.inputs, *graph.outputs, *(x for node in graph.nodes for x in node.read if x))
        for x in read.values() if observed else needed:
            if x.is_constant:
                self._constants[slots[x.id]] = x.value

        # The first run checks every result, so that a kernel which breaks its promise is found out.
        self._steps = _steps(graph, slots, lambda node: (watched(node, budget), True, None))
        self._later_steps = self._steps if observed else _steps(graph, slots, _bare)
        self._lent = _lent_inputs(graph)
        # The positions of the results that may be views of inputs, constants, state or each other.
        firsts = {x.id: position for position, x in reversed(list(enumerate(graph.outputs)))}
        kept = dict(graph.key.carry.writes) if graph.key.carry else {}
        self._borrowed = [
            position
            for position, x in enumerate(x for x in graph.outputs if x.index not in kept)
            if observed or firsts[x.id] != position or not _is_compiled(graph.producer(x))
        ]
        # A graph that is all one compiled run needs no loop.
        self.whole: CompiledCall | None = None
        # Without jumps it has one cost, so once that has been within the limits it needs no budget either.
        self.bare: CompiledCall | None = None
        if len(graph.nodes) == 1 and isinstance((node := graph.nodes[0]).form, Compiled) and not observed:
            is_whole = _ids(node.operands) == _ids(graph.inputs) and _ids(node.outputs) == _ids(graph.outputs)
            self.whole = node.form.call if is_whole else None
            self.bare = None if node.form.jumps else self.whole

    def run(self, arrays: Sequence[Array], state: State, recycled: bool) -> list[Array]:
        """`recycled` is as for `Services.call`."""
        budget, values = self._budget, self._constants.copy()
        for slot, array in zip(self._inputs, arrays, strict=True):
            values[slot] = array
        for position, comes_back in self._lent.items():
            x = arrays[position]
            if not (recycled and comes_back and sum(np.may_share_memory(x, y) for y in arrays) == 1):
                values[self._inputs[position]] = view = x.view()
                view.flags.writeable = False
        for slot, key in self._variables:
            if values[slot] is not None:  # it is an input too
                state.assign(key, values[slot])
            values[slot] = state.variables[key]
        if observer := budget.observer:
            # Backwards, since the first of a tensor's values is the one that it starts with.
            present = {self._indices[slot]: x for slot, x in [*enumerate(values)][::-1] if x is not None}
            observer.enter(self.subgraph, dict(sorted(present.items())))

        steps = self._steps
        budget.spend(0, self.bytes)
        budget.running_bytes += self.bytes
        try:
            for run, gather, output, outputs, spent, blamed in steps:  # noqa: B007 (`blamed` is for errors)
                if output:
                    values[output] = run(*gather(values))
                else:
                    for slot, result in zip(outputs, run(*gather(values)), strict=True):
                        values[slot] = result
                for slot in spent:
                    values[slot] = None
        except (TflError, MemoryError) as error:
            if blamed is None:
                raise
            raise explained(blamed, error, gather(values)) from error.__cause__
        finally:
            budget.running_bytes -= self.bytes
        self._steps = self._later_steps
        results = list(self._outputs(values))
        for position in self._given_variables:  # the next run would change them under the caller
            results[position] = results[position].copy()
        return results

    def owned(self, results: list[Array]) -> list[Array]:
        """Its results, as arrays that the caller may keep and change."""
        size = 0
        for x in results:
            size += x.nbytes
        self._budget.spend(0, size)
        for position in self._borrowed:
            results[position] = np.array(results[position], order="C")
        return results


# A function for a node, whether it returns a sequence, and the node to name in its errors unless it does.
_Caller = Callable[[Node], tuple[Callable[..., Any], bool, Node | None]]


def _bare(node: Node) -> tuple[Callable[..., Any], bool, Node]:
    """The kernel itself where that is safe, since on small models each call counts."""
    if _is_compiled(node) or not needs_care(node):
        return node.kernel.run, node.kernel.returns_sequence, node
    return careful(node), True, node


def _steps(graph: Graph, slots: Mapping[int, int], caller: _Caller) -> list[tuple[Any, ...]]:
    spent: dict[int, list[int]] = {}
    for value, (_, last) in graph.lifetimes.items():
        spent.setdefault(last, []).append(slots[value])
    steps = []
    for position, node in enumerate(graph.nodes):
        run, returns_sequence, blamed = caller(node)
        gather = _gather([slots[x.id] if x else 0 for x in node.inputs])
        outputs = [slots[x.id] for x in node.outputs]
        steps.append(
            (run, gather, 0 if returns_sequence else outputs[0], outputs, spent.get(position, ()), blamed)
        )
    return steps


def _gather(slots: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(slots) > 1:
        return itemgetter(*slots)
    # Given one index, itemgetter would not return a sequence.
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def _lent_inputs(graph: Graph) -> dict[int, bool]:
    """If NumPy updates anything in place: each input's position, and whether it gives such a result there."""
    if not any(map(is_in_place, graph.nodes)):
        return {}
    results = dict(enumerate(map(graph.producer, graph.outputs)))
    return {position: is_in_place(results.get(position)) for position in range(len(graph.inputs))}


def _is_compiled(node: Node | None) -> bool:
    return node is not None and isinstance(node.form, Compiled)


def _ids(operands: Sequence[Operand]) -> list[int]:
    return [x.id for x in operands]

"""Dependencies that pass through resources, which a graph's edges do not show."""

from collections import defaultdict
from collections.abc import Iterable

from tflparse.edit.indices import present
from tflparse.ir import Model, Operator, Subgraph
from tflparse.references import HANDLE_OPTIONS, RESOURCE_READERS, callees, reachable

# A resource variable or a hash table, which every subgraph knows by the same options.
Resource = tuple[object, ...]

_ONLY_READ = {*HANDLE_OPTIONS, *RESOURCE_READERS}


def _handles(model: Model, graph: Subgraph, operator: Operator) -> set[Resource]:
    """Those that the operator names itself. Early converters gave a variable a constant number."""
    if operator.name in HANDLE_OPTIONS:
        return {(operator.name, *(operator.options.get(x) or None for x in HANDLE_OPTIONS[operator.name]))}
    first = present(operator.inputs[:1]) if operator.name in ("READ_VARIABLE", "ASSIGN_VARIABLE") else ()
    return {(bytes(number),) for index in first if (number := model.data(graph.tensors[index]))}


def _updated(graph: Subgraph, operator: Operator) -> list[int]:
    """The variable tensors that it writes, though they are listed as its inputs."""
    is_recurrent = operator.name.endswith(("LSTM", "RNN", "SVDF"))
    return [index for index in present(operator.inputs) if is_recurrent and graph.tensors[index].is_variable]


class StateFlow:
    def __init__(self, model: Model) -> None:
        self._model, graphs = model, model.subgraphs
        self._handles = [{x for op in each.operators for x in _handles(model, each, op)} for each in graphs]
        self._callees = [{callee for op in each.operators for callee in callees(op)} for each in graphs]

    def _resources_used(self, graph: Subgraph) -> list[set[Resource]]:
        """For each operator: the handles it makes or is given, and those of the subgraphs that it calls."""
        held: dict[int, set[Resource]] = {}
        used = []
        for operator in graph.operators:
            resources = _handles(self._model, graph, operator)
            for index in present(operator.inputs):
                resources |= held.get(index, set())
            for callee in reachable(callees(operator), self._callees.__getitem__):
                resources |= self._handles[callee]
            held |= {i: resources for i in present(operator.outputs) if graph.tensors[i].type == "RESOURCE"}
            used.append(resources)
        return used

    def needed_operators(
        self, graph: Subgraph, outputs: Iterable[int], fed: set[int], resources: set[Resource]
    ) -> tuple[list[Operator], set[Resource]]:
        """Those that `outputs` and `resources` depend on, in their order; and all resources that they use."""
        used = self._resources_used(graph)
        sources: defaultdict[object, list[int]] = defaultdict(list)  # by tensor index, or by resource
        for number, operator in enumerate(graph.operators):
            for index in {*present(operator.outputs), *_updated(graph, operator)} - fed:
                sources[index].append(number)
            for resource in () if operator.name in _ONLY_READ else used[number]:
                sources[resource].append(number)
        needed = set(resources)

        def take_sources(wanted: Iterable[object]) -> list[int]:
            return [number for each in wanted for number in sources.pop(each, ())]

        def upstream(number: int) -> list[int]:
            operator = graph.operators[number]
            if operator.name == "CALL_ONCE":  # it is trimmed to fit the rest, and so asks for nothing
                return []
            needed.update(used[number])
            return take_sources((*operator.inputs, *used[number]))

        kept = reachable(take_sources((*outputs, *resources)), upstream)
        return [graph.operators[number] for number in sorted(kept)], needed

    def with_openers(self, graph: Subgraph, chosen: set[int]) -> tuple[set[int], set[Resource]]:
        """Those operators, and the ones that make their handles and initialise them; and their resources.

        No caller can feed a handle, so these belong to any part that uses one.
        """
        used, operators = self._resources_used(graph), list(enumerate(graph.operators))
        resources = {x for at in chosen for x in used[at]}
        read = {index for at in chosen for index in graph.operators[at].inputs}
        makers = {at for at, op in operators if op.name in HANDLE_OPTIONS and read.intersection(op.outputs)}
        initializers = {at for at, op in operators if op.name == "CALL_ONCE" and used[at] & resources}
        return chosen | makers | initializers, resources

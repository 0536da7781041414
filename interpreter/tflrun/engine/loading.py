"""Checks a model's entry points: strictly, to run them, or tolerantly, for the tools."""

from collections.abc import Hashable, Mapping

from tflparse import Limits, TflError, UnsupportedError, ValidationError, ir
from tflrun.engine.calls import entry_points
from tflrun.engine.feeds import open_shape, stand_in
from tflrun.engine.runtime import Runtime
from tflrun.engine.support import require_support
from tflrun.prepare import Operand, Shape
from tflrun.prepare.graph import Graph, all_graphs
from tflrun.prepare.kernel import GraphKey


def declared_key(runtime: Runtime, subgraph: int, dynamic_size: int | None = None) -> GraphKey:
    inputs, _ = runtime.ends(subgraph)
    shapes = {x.index: stand_in(x, dynamic_size) for x in inputs if not x.is_constant}
    return GraphKey(subgraph, tuple(shapes.items()), compiled=True)


def is_dynamic(runtime: Runtime, key: GraphKey) -> bool:
    return any(min(open_shape(runtime.tensor(key.subgraph, x)), default=0) < 0 for x, _ in key.shapes)


def load(runtime: Runtime) -> dict[int, str]:
    """Validate the entry points. Gives why each that cannot run is unsupported; raises that if none can."""
    subgraphs, refusals = entry_points(runtime.model), {}

    def supported() -> dict[int, Graph]:
        graphs = {}
        for subgraph in subgraphs:
            try:
                require_support(runtime, [subgraph])
                graphs[subgraph] = _validated(runtime, declared_key(runtime, subgraph))
            except UnsupportedError as error:
                refusals[subgraph] = str(error)
                if len(refusals) == len(subgraphs):
                    require_support(runtime, subgraphs)
                    raise
        return graphs

    with runtime.budget.request():  # one budget, however many signatures there are
        runtime.declare(supported)
    return refusals


def _validated(runtime: Runtime, key: GraphKey) -> Graph:
    try:
        return runtime.graph_for_call(key)
    except ValidationError:
        if not is_dynamic(runtime, key):
            raise
    # The stand-in for a dynamic size may be what fails. Check all that does not depend on it.
    return runtime.prepare(GraphKey(key.subgraph, tuple((index, None) for index, _ in key.shapes)))


def analyze(
    model: ir.Model, limits: Limits, shapes: Mapping[tuple[int, int], Shape], dynamic_size: int | None
) -> tuple[Runtime, list[Graph], list[TflError]]:
    """A graph for every subgraph, past whatever is invalid or unsupported, and the problems met.

    `shapes` replace those that inputs declare. Keep the runtime for as long as folded values may be read.
    """
    problems: list[TflError] = []
    runtime = Runtime(model, limits=limits, problems=problems)

    def prepared(number: int) -> Graph:
        subgraph, fed = model.subgraphs[number], {}
        for index in subgraph.inputs:
            if (number, index) in shapes:
                fed[index] = shapes[number, index]
            elif 0 <= index < len(subgraph.tensors) and not model.data(x := subgraph.tensors[index]):
                fed[index] = stand_in(Operand(index, x, x.type, x.shape, None), dynamic_size)
        return runtime.graph_for_call(GraphKey(number, tuple(fed.items())))

    def every_subgraph() -> dict[int, Graph]:
        # Entry points go first: the subgraphs that they call take their shapes from the call.
        numbers = range(len(model.subgraphs))
        graphs = {number: prepared(number) for number in entry_points(model) if number in numbers}
        found = list(graphs.values())
        for number in numbers:
            for graph in all_graphs(found):
                graphs.setdefault(graph.key.subgraph, graph)
            found = [] if number in graphs else [graphs.setdefault(number, prepared(number))]
        return graphs

    with runtime.budget.request():
        runtime.declare(every_subgraph)
    firsts: dict[Hashable, TflError] = {}  # an operator may fail for several shapes
    for x in sorted(problems, key=lambda x: x.subgraph or 0):
        firsts.setdefault((x.subgraph, str(x) if x.operator is None else x.operator), x)
    return runtime, [graph for _, graph in sorted(runtime.declared.items())], list(firsts.values())

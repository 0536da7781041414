"""Checks a model's entry points: strictly, to run them, or tolerantly, for the tools."""

from collections.abc import Hashable, Mapping
from typing import Any

from tflparse import InputError, Limits, TflError, UnsupportedError, ValidationError, ir
from tflparse.forks import forks_postponed
from tflparse.references import callee_options
from tflrun.engine.calls import entry_points, needed_subgraphs
from tflrun.engine.feeds import open_shape, stand_in
from tflrun.engine.runtime import Runtime
from tflrun.engine.support import require_support
from tflrun.prepare import Operand, Shape, registry
from tflrun.prepare.graph import Graph, all_graphs
from tflrun.prepare.kernel import Carry, GraphKey
from tflrun.prepare.state import Checkpoint


def declared_key(runtime: "LoadedRuntime", subgraph: int, dynamic_size: int | None = None) -> GraphKey:
    inputs, _ = runtime.open_ends(subgraph)
    carry = runtime.carries.get(subgraph)
    carried = [runtime.tensor(subgraph, index) for index, _ in carry.reads] if carry else []
    shapes = {x.index: stand_in(x, dynamic_size) for x in (*inputs, *carried) if not x.is_constant}
    return GraphKey(subgraph, tuple(shapes.items()), compiled=True, carry=carry)


def is_dynamic(runtime: Runtime, key: GraphKey) -> bool:
    return any(min(open_shape(runtime.tensor(key.subgraph, x)), default=0) < 0 for x, _ in key.shapes)


class LoadedRuntime(Runtime):
    """Its entry points are validated. It pickles as the way to load it again, and its state."""

    @forks_postponed()
    def __init__(self, model: ir.Model, options: dict[str, Any]) -> None:
        """It raises an UnsupportedError only if no entry point can run."""
        super().__init__(model, **{name: value for name, value in options.items() if name != "carry"})
        self.options = options
        self.refusals: dict[int, str] = {}  # by subgraph: why it cannot run
        self.carries: dict[int, Carry] = {}
        with self.budget.request():  # one budget, however many signatures there are
            if pairs := options.get("carry"):
                self._declare_carrying(pairs)
            else:
                self.declare(self._supported)
        if self.carried or self._keeps_state():
            self.state.use_lock()

    def _declare_carrying(self, pairs: Any) -> None:
        from tflrun.engine.carry import check_results, find_carried

        self.carried, self.carries = find_carried(self, pairs)
        self.declare(self._supported)
        for graph in self.declared.values():
            check_results(graph, self.carried)
        for name, x in self.carried.items():
            if name in self.state.types:
                raise InputError(f"{name!r} cannot be carried: the model has a variable of that name")
            self.state.types[name], self.state.open_shapes[name] = x.type, open_shape(x)
            self.state.usual_shapes[name] = x.shape if min(open_shape(x), default=0) >= 0 else None

    def open_ends(self, subgraph: int) -> tuple[list[Operand], list[Operand]]:
        """The inputs and outputs that are not carried."""
        inputs, outputs = self.ends(subgraph)
        if not (carry := self.carries.get(subgraph)):
            return inputs, outputs
        reads, writes = map(dict, carry)
        return [x for x in inputs if x.index not in reads], [x for x in outputs if x.index not in writes]

    def key(self, subgraph: int, shapes: Mapping[int, Shape | None]) -> GraphKey:
        """Of the graph for a call with inputs of these shapes, as the state is now."""
        carry, fed, variables = self.carries.get(subgraph), dict(shapes), self.state.variables
        for index, name in carry.reads if carry else ():
            fed[index] = variables[name].shape if name in variables else stand_in(self.carried[name])
        return GraphKey(subgraph, tuple(fed.items()), True, (), self.state.unusually_shaped(), carry=carry)

    def _supported(self) -> dict[int, Graph]:
        subgraphs, graphs = entry_points(self.model), {}
        for subgraph in subgraphs:
            try:
                require_support(self, [subgraph])
                graphs[subgraph] = _validated(self, declared_key(self, subgraph))
            except UnsupportedError as error:
                self.refusals[subgraph] = str(error)
                if len(self.refusals) == len(subgraphs):
                    require_support(self, subgraphs)
                    raise
        return graphs

    def _keeps_state(self) -> bool:
        """Control flow only passes state on, and what the user's own operators keep is theirs to guard."""
        subgraphs = [self.model.subgraphs[index] for index in needed_subgraphs(self.model, self.declared)]
        names = {x.label for subgraph in subgraphs for x in subgraph.operators if not callee_options(x)}
        has_variables = any(x.is_variable for subgraph in subgraphs for x in subgraph.tensors)
        return has_variables or any(x and x.stateful for x in map(registry.find, names - self._custom.keys()))

    def __reduce__(self) -> tuple[Any, ...]:
        with self.state.lock:
            return LoadedRuntime, (self.model, self.options), self.state.checkpoint()

    def __setstate__(self, saved: Checkpoint) -> None:
        self.state.restore(*saved)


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

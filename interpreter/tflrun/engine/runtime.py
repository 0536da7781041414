"""A loaded model: it owns the graphs, plans, weights and state, and runs the graphs."""

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from tflparse import Limits, TflError, ValidationError, ir
from tflparse.forks import forks_postponed
from tflparse.lazy import cached_property
from tflparse.limits import DEFAULT_LIMITS
from tflrun.engine import variables
from tflrun.engine.backend import CompiledBackend, cpu_for
from tflrun.engine.budget import Budget, size_of
from tflrun.engine.calls import is_worth_inlining
from tflrun.engine.constants import stored_constant
from tflrun.engine.costs import check_size, tensor_bytes
from tflrun.engine.feeds import stand_in
from tflrun.engine.plan import Plan
from tflrun.engine.preparation import prepare_graph
from tflrun.engine.repeat import Repeat
from tflrun.ops.common.quantization import channel_parameters
from tflrun.passes import OPTIMIZING, apply
from tflrun.prepare import Array, Operand, Shape, registry
from tflrun.prepare.graph import Graph
from tflrun.prepare.kernel import GraphKey
from tflrun.prepare.operand import Quantization
from tflrun.prepare.state import State
from tflrun.prepare.weights import WeightStore

_KEPT_GRAPHS = {False: 8, True: 16}  # for each subgraph, by whether they are compiled
_ROUNDS_OF_LEARNING = 3  # one does, unless a variable starts from another


class Runtime:
    """What it owns refers back to it only weakly, so dropping it frees everything at once."""

    def __init__(
        self,
        model: ir.Model,
        backend: str = "numpy",
        threads: int = 1,
        target: str = "reference",
        custom_ops: Mapping[str, Callable[..., Any]] | None = None,
        limits: Limits = DEFAULT_LIMITS,
        problems: list[TflError] | None = None,
    ) -> None:
        """Given a list of `problems`, preparing adds to that and carries on from the declared shapes."""
        self.model, self.format, self.target, self.limits = model, model.format, target, limits
        self.problems = problems
        self.is_closed = False
        self.budget = Budget(limits, size_of(model), weakref.WeakMethod(self._forget_plans), {}, [0])
        self.spend, self.keep = self.budget.spend, self.budget.keep
        self.state = State(self.budget.hold)
        self.weights = WeightStore()
        self.declared: dict[int, Graph] = {}  # each entry point's graph for its declared shapes
        self.last_calls: dict[int, Repeat] = {}  # by subgraph
        self.carried: dict[str, Operand] = {}  # the variables that hold what is fed back, each like an input
        self._backend = None
        if cpu := cpu_for(backend):
            self._backend = CompiledBackend(
                backend == "auto", cpu, threads, self.state, self.weights, self.budget
            )
        self._custom: dict[str, registry.Definition] = {}
        if custom_ops:
            from tflrun.engine.custom import custom_definitions

            self._custom = custom_definitions(custom_ops, self.budget)
        self._tensors: dict[tuple[int, int], Operand] = {}
        self._ends: dict[int, tuple[list[Operand], list[Operand]]] = {}
        self._produced: dict[int, set[int]] = {}
        # A graph is found for as long as its caller, `declared` or `_recent` holds it; and its plans with it.
        self._graphs: weakref.WeakValueDictionary[GraphKey, Graph] = weakref.WeakValueDictionary()
        self._recent: dict[int, dict[Hashable, Graph]] = {}  # by subgraph, the last used at the end
        self._plans: weakref.WeakKeyDictionary[Graph, dict[bool, Plan]] = weakref.WeakKeyDictionary()

    # The file's parts

    def definition(self, name: str) -> registry.Definition | None:
        return self._custom.get(name) or registry.find(name)

    def subgraph(self, index: int) -> ir.Subgraph:
        if not 0 <= index < len(self.model.subgraphs):
            raise ValidationError(f"there is no subgraph {index}: the model has {len(self.model.subgraphs)}")
        return self.model.subgraphs[index]

    def tensor(self, subgraph: int, index: int) -> Operand:
        """A tensor as the file declares it, with its value if the file holds one."""
        if (subgraph, index) not in self._tensors:
            tensors = self.subgraph(subgraph).tensors
            if not 0 <= index < len(tensors):
                raise ValidationError(f"there is no tensor #{index}: subgraph {subgraph} has {len(tensors)}")
            x, constant = tensors[index], None
            if subgraph not in self._produced:
                self._produced[subgraph] = {i for op in self.subgraph(subgraph).operators for i in op.outputs}
            if not x.is_variable and index not in self._produced[subgraph]:
                constant = stored_constant(self.model, x, self.weights, self.budget)
            self._tensors[subgraph, index] = Operand(index, x, x.type, x.shape, Quantization.of(x), constant)
        return self._tensors[subgraph, index]

    def ends(self, subgraph: int) -> tuple[list[Operand], list[Operand]]:
        """Its inputs and outputs, as declared."""
        if subgraph not in self._ends:
            listed, find = self.subgraph(subgraph), partial(self.tensor, subgraph)
            self._ends[subgraph] = list(map(find, listed.inputs)), list(map(find, listed.outputs))
        return self._ends[subgraph]

    # Graphs

    @property
    def compiles(self) -> bool:
        return self._backend is not None

    @cached_property
    def inlines_calls(self) -> bool:
        """The tools describe each subgraph once, so they need no body for each call."""
        return self.problems is None and is_worth_inlining(self.model, size_of(self.model))

    def declare(self, prepare_entry_points: Callable[[], dict[int, Graph]]) -> None:
        """Prepare the entry points, and again if that has told more about the variables."""
        self.declared = prepare_entry_points()
        for _ in range(_ROUNDS_OF_LEARNING):
            if not variables.learn(self.state, list(self.declared.values())):
                break
            self._graphs.clear()
            self._recent.clear()
            self.declared = prepare_entry_points()

    def graph_for_call(self, key: GraphKey, is_foreseen: bool = True) -> Graph:
        """For the shapes that a call brings. They decide whether it is compiled, if `key` allows that."""

        def chosen(key: GraphKey) -> Graph:
            if not (key.compiled and self._backend):
                return self.prepare(key._replace(compiled=False))
            declared = [self.tensor(key.subgraph, index).shape for index, _ in key.shapes]
            return self._backend.choose(key, declared, is_foreseen, self.prepare)

        def prepared() -> Graph:
            graph = chosen(key)
            if at_risk := variables.at_risk(self.model, self.state, graph):
                graph = chosen(key._replace(unsteady=key.unsteady | at_risk))
                if variables.at_risk(self.model, self.state, graph):  # those that follow from them
                    graph = chosen(key._replace(unsteady=frozenset(self.state.usual_shapes)))
            return graph

        return self._recently(key.subgraph, (key, is_foreseen), prepared)

    def prepare(self, key: GraphKey) -> Graph:
        if (graph := self._graphs.get(key)) is None:
            with self.budget, forks_postponed():
                graph = self._graphs[key] = prepare_graph(weakref.proxy(self), key, self.problems)
            graph.depth  # noqa: B018 (now, lest a long chain of callees be followed by recursion)
        return graph

    def _recently(self, subgraph: int, request: Hashable, prepare: Callable[[], Graph]) -> Graph:
        recent = self._recent.setdefault(subgraph, {})
        if (graph := recent.pop(request, None)) is None:
            graph = prepare()
            # Graphs for NumPy never push out compiled ones. From a copy, since other threads may be here too.
            alike = [x for x, other in list(recent.items()) if other.key.compiled == graph.key.compiled]
            for old in alike[: 1 - _KEPT_GRAPHS[graph.key.compiled]]:
                recent.pop(old, None)
        recent[request] = graph
        return graph

    # Plans

    def plan(self, graph: Graph, observed: bool = False) -> Plan:
        """An observed plan skips the passes. It has the same backend, so that watching changes no result."""
        plans = self._plans.get(graph, {})
        if (plan := plans.get(observed)) is None:
            if problem := next((x for x in self.problems or () if x.subgraph == graph.key.subgraph), None):
                raise type(problem)(str(problem))
            compiled = None
            fell_back = False in plans and not plans[False].is_compiled
            if self._backend and graph.key.compiled and not fell_back:
                compiled = self._backend.compile(graph, observed)
            ready = compiled or (graph if observed else apply(OPTIMIZING, graph))
            plan = Plan(ready, self.budget, observed, is_compiled=compiled is not None)
            for callee in plan.callees if compiled else ():
                # Now, lest a later call wait for it. If that fails, so does the call that reaches it.
                with suppress(TflError), self.budget:
                    self.plan(callee, observed)
            self._plans.setdefault(graph, {})[observed] = plan
        return plan

    def _forget_plans(self) -> None:
        self._plans.clear()
        self._recent.clear()

    def close(self) -> None:
        self.is_closed, self.model = True, ir.Model()
        self._forget_plans()
        for part in (self.declared, self.last_calls, self._tensors, self._ends, self._custom, self.state):
            part.clear()

    # Running

    def call(self, subgraph: Graph, arrays: Sequence[Array], recycled: bool = False) -> list[Array]:
        inputs = self.subgraph(subgraph.key.subgraph).inputs
        return self.run(subgraph, dict(zip(inputs, arrays, strict=True)), recycled)[1]

    def run(self, graph: Graph, fed: dict[int, Array], recycled: bool = False) -> tuple[Plan, list[Array]]:
        """Run the graph, or the one like it that suits these arrays and the observer."""
        budget, state, observer = self.budget, self.state, self.budget.observer
        if carry := graph.key.carry:
            if observer:  # it sees the file's own inputs and outputs
                self.create_variables(graph.key.subgraph)
                fed = fed | {index: state.variables[name].copy() for index, name in carry.reads}
        elif (shapes := _shapes(fed)) != graph.key.shapes:
            graph = self.graph_for_call(graph.key._replace(shapes=shapes, constants=()), is_foreseen=False)
        if graph.depth and graph.key.compiled and not budget.allows_depth(graph.depth):
            key = graph.key._replace(compiled=False)  # compiled code does not count how deep a run goes
            graph = self._recently(key.subgraph, key, partial(self.prepare, key))
        if observer and observer.overrides:
            graph, fed = self._overridden(graph, fed, observer.overrides)
        with budget:
            plan = self.plan(graph, observer is not None)
            if plan.epoch != state.epoch:
                self.initialize(graph)
                variables.check_shapes(state, graph)
                plan.epoch = state.epoch
            budget.spend(plan.work)
            results = plan.run(list(fed.values()), state, recycled)
        if carry and observer:
            given = {x.index: result for x, result in zip(graph.outputs, results, strict=True)}
            for index, name in carry.writes:
                state.assign(name, given[index])
            results = [given[x.index] for x in graph.outputs if x.index not in dict(carry.writes)]
        return plan, results

    def _overridden(
        self, graph: Graph, fed: dict[int, Array], overrides: Mapping[tuple[int, int], Array]
    ) -> tuple[Graph, dict[int, Array]]:
        key = graph.key
        own = {index: value for (subgraph, index), value in overrides.items() if subgraph == key.subgraph}
        key = key._replace(
            shapes=_shapes(fed | own),
            constants=tuple(pair for pair in key.constants if pair[0] not in own),
            overrides_callees=len(own) < len(overrides),
        )
        return self._recently(key.subgraph, key, partial(self.prepare, key)), fed | own

    def initialize(self, graph: Graph) -> None:
        self.create_variables(graph.key.subgraph)
        for node in graph.nodes:
            if node.kernel.initializes:
                node.kernel.run()

    def create_variables(self, subgraph: int, anew: bool = False) -> None:
        for name, x in self.carried.items():
            if name not in self.state.variables:
                check_size(x := x.bound(stand_in(x)), self.limits)
                value = self.state.create(name, x.shape, x.dtype)
                if x.quantization and x.quantization.zero_point.any():
                    value[...] = channel_parameters(x, x.shape)[1]
        for index, tensor in enumerate(self.subgraph(subgraph).tensors):
            if tensor.is_variable and (anew or (subgraph, index) not in self.state.variables):
                x = self.tensor(subgraph, index)
                check_size(x, self.limits)
                self.spend(work=x.size, bytes=tensor_bytes(x))
                self.state.variables.pop((subgraph, index), None)
                self.state.assign((subgraph, index), variables.initial_value(self.model, x, self.limits))


def _shapes(fed: Mapping[int, Array]) -> tuple[tuple[int, Shape], ...]:
    return tuple([(index, array.shape) for index, array in fed.items()])

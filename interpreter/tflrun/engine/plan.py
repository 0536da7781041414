"""A graph made ready to run on inputs of given shapes."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

from tflparse import InputError, TflError
from tflrun.engine.analysis import Analysis
from tflrun.engine.costs import CALL_WORK, tensor_bytes, work_of
from tflrun.engine.liveness import live_bytes
from tflrun.engine.steps import LateOperator, Step, late_step, numpy_step
from tflrun.prepare import Array
from tflrun.prepare.node import Node

Compiler = Callable[[list[Step]], list[Step]]  # replaces what steps it can with compiled ones


class Event(NamedTuple):
    """An operator that has just run. The arrays are valid only while the observer looks at them."""

    node: Node
    backend: str  # "numpy", "native" or "folded"
    inputs: Sequence[Array | None]
    outputs: Sequence[Array]
    seconds: float


class Observer(Protocol):
    """Watches a call, operator by operator, in every subgraph. It ends the call early by raising."""

    @property
    def overrides(self) -> Mapping[tuple[int, int], Array]:
        """Values that readers get instead, by subgraph and tensor."""

    def enter(self, subgraph: int, values: Mapping[int, Array]) -> None:
        """A subgraph starts, with these inputs, overrides, variables and constants."""

    def see(self, event: Event) -> None: ...


class Plan:
    """Values live in a list by tensor index. An omitted operand, -1, finds None in its last slot."""

    def __init__(self, analysis: Analysis, compiler: Compiler | None, observed: bool) -> None:
        self.analysis = analysis
        graph = analysis.graph
        self.epoch = graph.runtime.state.plan_epoch
        self._variables = graph.runtime.state.variables
        self._fed = tuple(analysis.fed)
        self._outputs = graph.subgraph.outputs
        self.work = CALL_WORK + sum(
            work_of(node) for _, node, folded in analysis.stages if node and not folded
        )

        steps = []
        for site, node, folded in analysis.stages:
            if node is None:
                steps.append(late_step(site, [analysis.tensors.get(index) for index in site.inputs]))
            elif observed:
                steps.append(numpy_step(site, node, True, "folded" if folded else "numpy"))
            elif not folded and not node.kernel.initializes:
                steps.append(numpy_step(site, node, False))
        if analysis.bypassed and not observed:
            unread = analysis.bypassed.difference(self._outputs, *(step.inputs for step in steps))
            steps = [step for step in steps if unread.isdisjoint(step.outputs)]
        graph.runtime.spend(bytes=peak_bytes(steps, analysis))
        self.steps = compiler(steps) if compiler else steps
        self.bytes = peak_bytes(self.steps, analysis)

        self._template: list[Any] = [None] * (len(graph.subgraph.tensors) + 1)
        for index in {*self._outputs, *(index for step in self.steps for index in step.inputs)}:
            if (tensor := analysis.tensors.get(index)) and tensor.is_constant:
                self._template[index] = tensor.value
        self._schedule = self._scheduled()
        self._has_run = False
        self.calls_until_compiled = 0  # negative for never
        self.loops: dict[object, tuple[Any, int]] = {}  # by condition: compiled with this body, and the work
        self.needs_initializing = bool(graph.variables) or any(
            node and node.kernel.initializes for _, node, _ in analysis.stages
        )

        # A lone compiled run needs no list of values, and its results are fresh.
        self.whole: Callable[..., list[Array]] | None = None
        if len(self.steps) == 1 and not observed:
            step = self.steps[0]
            if step.backend == "native" and (step.inputs, step.outputs) == (self._fed, self._outputs):
                self.whole = step.run

    def _scheduled(self) -> list[tuple[Any, ...]]:
        last_use = {
            index: position
            for position, step in enumerate(self.steps)
            for index in step.inputs + step.outputs
        }
        spent: list[list[int]] = [[] for _ in self.steps]
        for index in last_use.keys() - {*self._outputs}:
            spent[last_use[index]].append(index)
        return [
            (
                step.run,
                _gather(step.inputs),
                None if step.returns_sequence else step.outputs[0],
                spent[position],
                step,
            )
            for position, step in enumerate(self.steps)
        ]

    def _start(self, arrays: Sequence[Array]) -> list[Any]:
        values = self._template.copy()
        for position, index in enumerate(self._fed):
            values[index] = arrays[position]
        graph = self.analysis.graph
        for index in graph.variables:
            if index in self.analysis.fed:
                graph.runtime.state.assign((graph.index, index), values[index])
            values[index] = variable = self._variables[graph.index, index]
            if index not in self.analysis.fed and variable.shape != graph.subgraph.tensors[index].shape:
                raise InputError(
                    f"variable {graph.tensor(index)} was given shape {list(variable.shape)}, unlike its "
                    "declared one: give it again, or reset the model"
                )
        return values

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """The results may be views of inputs, constants or state."""
        if not self._has_run:
            results = self.observe(arrays, None)
            self._has_run = True
            return results
        values = self._start(arrays)
        try:
            for run, gather, output, spent, step in self._schedule:
                if output is not None:
                    values[output] = run(*gather(values))
                else:
                    for index, result in zip(step.outputs, run(*gather(values)), strict=True):
                        values[index] = result
                for index in spent:
                    values[index] = None
        except (TflError, MemoryError) as error:
            raise self._explained(error, step, values) from error.__cause__
        return [values[index] for index in self._outputs]

    def observe(self, arrays: Sequence[Array], observer: Observer | None) -> list[Array]:
        """`run`, checking each result, and showing it to the observer."""
        values = self._start(arrays)
        subgraph = self.analysis.graph.index
        if observer:
            observer.enter(
                subgraph, {index: value for index, value in enumerate(values) if value is not None}
            )
        for _, gather, _, spent, step in self._schedule:
            if step.node and step.backend == "numpy":
                step = numpy_step(step.site, step.node, True)
            inputs = gather(values)
            try:
                self.analysis.graph.runtime.read_clock(start=False)
                started = time.perf_counter()
                results = step.run(*inputs)
                seconds = time.perf_counter() - started
                for index, result in zip(step.outputs, results, strict=True):
                    if not observer or (subgraph, index) not in observer.overrides:
                        values[index] = result
                node = (
                    step.run.prepare(inputs) if observer and isinstance(step.run, LateOperator) else step.node
                )
            except (TflError, MemoryError) as error:
                raise self._explained(error, step, values) from error.__cause__
            if observer and node:
                if step.backend == "native":
                    inputs = [
                        tensor and (tensor.value if tensor.is_constant else values[tensor.index])
                        for tensor in node.inputs
                    ]
                observer.see(Event(node, step.backend, inputs, results, seconds))
            for index in spent:
                if not observer or (subgraph, index) not in observer.overrides:
                    values[index] = None
        return [values[index] for index in self._outputs]

    def _explained(self, error: TflError | MemoryError, step: Step, values: list[Any]) -> TflError:
        known, site = self.analysis.tensors, step.site
        if step.backend == "native" and isinstance(error, TflError):
            return error  # about a variable, which it names; the run has no one operator
        inputs = [
            known.get(index)
            or (None if values[index] is None else site.tensor(index).bound(values[index].shape))
            for index in site.inputs
        ]
        return site.explain(error, inputs)


def _gather(indices: tuple[int, ...]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(indices) > 1:
        return itemgetter(*indices)
    # Given one index, itemgetter would not return a sequence.
    return itemgetter(slice(indices[0], indices[0] + 1 or None) if indices else slice(0))


def peak_bytes(steps: Sequence[Step], analysis: Analysis) -> int:
    """The most that results and temporaries take at once. What is `kept` does not count here."""
    written = (analysis.tensors.get(index) for step in steps for index in step.outputs)
    sizes = {tensor.index: tensor_bytes(tensor) for tensor in written if tensor and not tensor.is_constant}
    live = live_bytes([(step.inputs, step.outputs) for step in steps], sizes, analysis.graph.subgraph.outputs)
    scratch = [
        step.node.kernel.scratch_bytes if step.node and step.backend != "native" else 0 for step in steps
    ]
    return max(map(sum, zip(live, scratch, strict=True)), default=0)

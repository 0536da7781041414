"""Prepares a graph for given input shapes: shape inference, validation and constant folding in one pass."""

from __future__ import annotations

from collections.abc import Mapping
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from tflparse import ExecutionError, TflError, ValidationError
from tflrun.engine.costs import PREPARE_WORK, check_size, known_bytes, work_of
from tflrun.engine.graph import Graph
from tflrun.engine.site import Site
from tflrun.engine.steps import checked_results
from tflrun.prepare import Array, Operand, Shape
from tflrun.prepare.node import Node
from tflrun.prepare.op import keep_new
from tflrun.prepare.operand import Constant, NeedsValue

# Folding up to this much work happens at once, so that bad constants fail at load. The rest waits for a run.
_EAGER_WORK = 1 << 14


class Stage(NamedTuple):
    site: Site
    node: Node | None  # None if the operator can be prepared only when it runs
    folded: bool = False


class Problem(NamedTuple):
    site: Site | None
    error: TflError


class Analysis:
    """`fed` gives the shapes of the tensors that the caller will supply, None for any shape.

    It raises the first problem. If `tolerant`, it lists them all, carrying on from declared shapes.
    """

    def __init__(self, graph: Graph, fed: Mapping[int, Shape | None], tolerant: bool = False) -> None:
        self.graph = graph
        self.fed = fed
        self.tensors: dict[int, Operand | None] = {}  # None where the shape awaits the run
        self.stages: list[Stage] = []
        self.producers: dict[int, Stage] = {}
        self.bypassed: set[int] = set()  # slices that a splice does without
        self.problems: list[Problem] = []
        self._tolerant = tolerant
        with np.errstate(all="ignore"):
            for index in dict.fromkeys([*fed, *graph.variables]):
                self._visit_tensor(index)
            for site in graph.sites:
                self._visit_operator(site)
            for index in graph.subgraph.outputs:
                self._visit_tensor(index)

    def shape(self, index: int) -> Shape | None:
        tensor = self.tensors.get(index)
        return None if tensor is None else tensor.shape

    def _report(self, site: Site | None, error: TflError) -> None:
        if not self._tolerant:
            raise error from None
        self.problems.append(Problem(site, error))

    def _visit_tensor(self, index: int) -> None:
        try:
            self._read(index)
        except TflError as error:
            self._report(None, error)

    def _visit_operator(self, site: Site) -> None:
        inputs: list[Operand | None] = []
        try:
            self.graph.runtime.spend(work=PREPARE_WORK)
            inputs += [None if index == -1 else self._read(index) for index in site.inputs]
            stage = self._stage(site, inputs)
        except (TflError, MemoryError) as error:
            self._report(site, site.explain(error, inputs))
            self.stages.append(Stage(site, None))
            self._assume_declared(site)
            return
        self.stages.append(stage)
        for position, index in enumerate(site.operator.outputs):
            node = stage.node
            self.producers[index] = stage
            output = node.outputs[position] if node and node.kernel.shapes[position] is not None else None
            if site.tensor(index).is_variable:
                continue
            if index not in self.fed:
                self.tensors[index] = output
            elif output is None or output.shape != self.fed[index]:
                self.tensors[index] = None  # an input that is overwritten has two shapes

    def _assume_declared(self, site: Site) -> None:
        tensors = self.graph.subgraph.tensors
        for index in site.operator.outputs:
            if 0 <= index < len(tensors) and index not in self.tensors:
                shape = declared_shape(site.tensor(index))
                self.tensors[index] = None if shape is None else site.tensor(index).bound(shape)

    def _read(self, index: int) -> Operand | None:
        if index not in self.tensors:
            self.tensors[index] = None  # so that a bad tensor is reported once
            tensor = self.graph.tensor(index)
            if index in self.fed or not tensor.is_constant:
                if (shape := self.fed.get(index, tensor.shape)) is None:
                    return None
                tensor = tensor.bound(shape)
                check_size(tensor, self.graph.runtime.limits)
                if index not in self.fed and not tensor.is_variable:
                    tensor = self._without_data(tensor)
            self.tensors[index] = tensor
        return self.tensors[index]

    def _without_data(self, tensor: Operand) -> Operand:
        if tensor.index in self.graph.produced:
            raise ValidationError(f"tensor {tensor} is read before it is written: the operators form a cycle")
        if tensor.size:
            buffer, count = tensor.tensor.buffer, len(self.graph.model.buffers)
            reason = (
                f" (its buffer is {buffer}, and the model has {count})" if buffer >= max(count, 1) else ""
            )
            raise ValidationError(
                f"tensor {tensor} is read, but it has no data{reason}, is no input, and no operator writes it"
            )
        return tensor.bound(tensor.shape, Constant(lambda: np.empty(tensor.shape, tensor.dtype)))

    def _stage(self, site: Site, inputs: list[Operand | None]) -> Stage:
        site.options  # noqa: B018 (checks them, even if the operator is prepared late)
        written = set()
        for index in site.operator.outputs:
            output = site.tensor(index)
            rewritten = index in self.tensors and index not in self.fed and not output.is_variable
            if rewritten or index in written:
                raise ValidationError(f"tensor {output} is written twice")
            written.add(index)
        if any(tensor is None and index != -1 for tensor, index in zip(inputs, site.inputs, strict=True)):
            return Stage(site, self._splice(site) if site.operator.name == "CONCATENATION" else None)
        try:
            node = site.prepare(inputs)
        except NeedsValue:
            return Stage(site, None)
        constant = node.kernel.ignores_values or all(
            tensor is None or tensor.is_constant for tensor in inputs
        )
        writes_state = site.definition.stateful or any(
            output.is_variable or output.index in self.fed for output in node.outputs
        )
        if not constant or writes_state or None in node.kernel.shapes:
            return Stage(site, node)
        return Stage(site, self._fold(site, node), folded=True)

    def _splice(self, site: Site) -> Node | None:
        from tflrun.engine.splices import splice_node

        node = splice_node(self, site)
        if node:
            self.bypassed.update(site.inputs[::2])
        return node

    def _fold(self, site: Site, node: Node) -> Node:
        """Make the node's outputs constants. Plans for other input shapes share them where they can."""
        sources = [tensor.constant for tensor in node.inputs if tensor and tensor.constant]
        shapes = [tensor and tensor.shape for tensor in node.inputs]
        key, constants = site.memo.get("folded", (None, []))
        if key != (sources, shapes):
            results = Constant(
                lambda *_: _evaluate(site, node), () if node.kernel.ignores_values else sources
            )
            constants = [Constant(itemgetter(position), [results]) for position in range(len(node.outputs))]
            if work_of(node) <= _EAGER_WORK and all(source.is_at_hand for source in sources):
                for constant in constants:
                    constant.get()
            site.memo["folded"] = (sources, shapes), constants
        pairs = zip(node.outputs, constants, strict=True)
        return node.replace(outputs=[output.bound(output.shape, constant) for output, constant in pairs])


def _evaluate(site: Site, node: Node) -> list[Array]:
    site.runtime.spend(work=0 if node.kernel.ignores_values else work_of(node), bytes=known_bytes(node))
    arrays: list[Any] = [
        tensor
        and (
            np.broadcast_to(np.zeros((), tensor.dtype), tensor.shape)
            if node.kernel.ignores_values
            else tensor.value
        )
        for tensor in node.inputs
    ]
    try:
        with np.errstate(all="ignore"):
            results = [result.view() for result in checked_results(node, arrays)]
    except ExecutionError as error:
        raise ValidationError(f"the constants of {site} are invalid: {error}") from None
    keep_new(site.runtime, results, arrays)
    for result in results:
        result.flags.writeable = False
    return results


def declared_shape(tensor: Operand) -> Shape | None:
    """The shape in the file, unless the file leaves it open."""
    stored = tensor.tensor
    if min(stored.shape + (stored.shape_signature or ()), default=0) < 0 or not (
        stored.shape or stored.has_rank
    ):
        return None
    return stored.shape

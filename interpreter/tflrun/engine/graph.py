"""A subgraph's tensors and operators, as far as they do not depend on input shapes."""

from __future__ import annotations

from functools import partial

import numpy as np

from tflparse import ValidationError, ir
from tflparse.values import check_constant, read_constant
from tflrun.engine.site import Site
from tflrun.prepare.op import Runtime, keep_new
from tflrun.prepare.operand import Array, Constant, Operand, Quantization


class Graph:
    """Tolerant: whatever is wrong with an operator is raised when that operator is prepared."""

    def __init__(self, model: ir.Model, index: int, runtime: Runtime) -> None:
        self.model = model
        self.index = index
        self.runtime = runtime
        self.subgraph = model.subgraphs[index]
        self.produced = {output for operator in self.subgraph.operators for output in operator.outputs}
        self.variables = [i for i, tensor in enumerate(self.subgraph.tensors) if tensor.is_variable]
        self.sites = [
            Site((index, position), self.subgraph.operators[position], self.tensor, runtime)
            for position in execution_order(self.subgraph)
        ]
        self._declared: dict[int, Operand] = {}

    def tensor(self, index: int) -> Operand:
        """A tensor as the file declares it, with its value if the file holds one."""
        if index not in self._declared:
            tensors = self.subgraph.tensors
            if not 0 <= index < len(tensors):
                raise ValidationError(
                    f"there is no tensor #{index}: subgraph {self.index} has {len(tensors)}"
                )
            tensor = tensors[index]
            stored = self.model.data(tensor) or "external_buffer" in tensor.extra
            constant = None
            if stored and index not in self.produced and not tensor.is_variable:
                check_constant(self.model, tensor)
                key = self.index, index
                constant = self.runtime.weights.get(key, lambda: Constant(partial(self._read, tensor)))
            self._declared[index] = Operand(
                index, tensor, tensor.type, tensor.shape, Quantization.of(tensor), constant
            )
        return self._declared[index]

    def _read(self, tensor: ir.Tensor) -> Array:
        value = read_constant(self.model, tensor, self.runtime.limits)
        keep_new(self.runtime, [value], [np.frombuffer(self.model.data(tensor), np.uint8)])
        return value


def execution_order(subgraph: ir.Subgraph) -> list[int]:
    """The operators as listed, except that each waits for those that produce its inputs.

    Those on a cycle come last, where reading what is not yet written gives them away.
    """
    producers: dict[int, int] = {}
    for position, operator in enumerate(subgraph.operators):
        for index in operator.outputs:
            if 0 <= index < len(subgraph.tensors) and not subgraph.tensors[index].is_variable:
                producers.setdefault(index, position)
    for index in subgraph.inputs:
        producers.pop(index, None)

    if all(
        producers.get(index, -1) < position
        for position, operator in enumerate(subgraph.operators)
        for index in operator.inputs
    ):
        return list(range(len(subgraph.operators)))
    import heapq

    waiting: list[int] = []
    followers: list[list[int]] = [[] for _ in subgraph.operators]
    for position, operator in enumerate(subgraph.operators):
        awaited = {producers[index] for index in operator.inputs if index in producers}
        waiting.append(len(awaited))
        for producer in awaited:
            followers[producer].append(position)

    ready = [position for position, count in enumerate(waiting) if not count]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for follower in followers[order[-1]]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, follower)
    return order + [position for position, count in enumerate(waiting) if count]

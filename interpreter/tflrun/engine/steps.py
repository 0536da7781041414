"""The steps of a plan: functions from arrays to arrays, made from prepared operators."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tflparse import ExecutionError
from tflrun.engine.costs import PREPARE_WORK, check_size, known_bytes, work_of
from tflrun.engine.site import Site
from tflrun.prepare import Array, Operand
from tflrun.prepare.node import Node
from tflrun.prepare.op import keep_new
from tflrun.prepare.operand import Constant, NeedsValue

_LATE_NODES = 16
_KEYED_BYTES = 4096


class Step(NamedTuple):
    site: Site  # the first, for a compiled run
    node: Node | None  # None for an operator that is prepared late
    backend: str  # "numpy", "native" or "folded"
    run: Callable[..., Any]
    returns_sequence: bool
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def checked_results(node: Node, arrays: Sequence[Array | None]) -> list[Array]:
    """Run a kernel, and hold it to the types and shapes that it promised."""
    results = node.kernel.run(*arrays)
    results = results if node.kernel.returns_sequence else [results]
    checked = []
    for result, output, shape in zip(results, node.outputs, node.kernel.shapes, strict=True):
        array = np.asarray(result, object if output.dtype == object else None)
        if array.dtype != output.dtype or shape not in (None, array.shape):
            raise RuntimeError(
                f"a bug in tflrun: {node.op.operator.label} gave {array.dtype} {array.shape}, "
                f"not {output.dtype} {shape}"
            )
        checked.append(array)
    return checked


def late_step(site: Site, known: Sequence[Operand | None]) -> Step:
    return Step(site, None, "numpy", LateOperator(site, known), True, site.inputs, site.operator.outputs)


def numpy_step(site: Site, node: Node, careful: bool, backend: str = "numpy") -> Step:
    """The bare kernel where that is safe, since on small models each call counts."""
    run: Callable[..., Any]
    if careful or not all(node.kernel.shapes) or _touches_variables(site):
        run, returns_sequence = lambda *arrays: _run_carefully(site, node, arrays), True
    else:
        run, returns_sequence = node.kernel.run, node.kernel.returns_sequence
    inputs = tuple(tensor.index if tensor else -1 for tensor in node.inputs)
    return Step(site, node, backend, run, returns_sequence, inputs, site.operator.outputs)


def _touches_variables(site: Site) -> bool:
    reads = () if site.definition.stateful else site.inputs
    return any(index != -1 and site.tensor(index).is_variable for index in (*reads, *site.operator.outputs))


def _run_carefully(site: Site, node: Node, arrays: Sequence[Array | None]) -> list[Array]:
    if not site.definition.stateful:
        # A view of a variable would change under its readers.
        pairs = zip(arrays, node.inputs, strict=True)
        arrays = [np.array(array) if tensor and tensor.is_variable else array for array, tensor in pairs]
    results = checked_results(node, arrays)
    for position, (output, shape) in enumerate(zip(node.outputs, node.kernel.shapes, strict=True)):
        result = results[position]
        if shape is None:
            check_size(output.bound(result.shape), site.runtime.limits)
            site.runtime.spend(work=result.size)
            keep_new(site.runtime, [result], arrays)
        if output.is_variable:
            variable = site.runtime.state.variables[site.place[0], output.index]
            if variable.shape != result.shape:
                raise ExecutionError(
                    f"variable {output} has shape {list(variable.shape)}, not {list(result.shape)}"
                )
            variable[...] = result
            results[position] = variable
    return results


class LateOperator:
    """An operator whose input shapes, or the values that decide its output shapes, come with the run."""

    def __init__(self, site: Site, known: Sequence[Operand | None]) -> None:
        self._site = site
        self._constants = {tensor.index: tensor for tensor in known if tensor and tensor.is_constant}
        self._needed: frozenset[int] = frozenset()
        self._nodes: dict[Hashable, Node] = {}

    def __call__(self, *arrays: Array | None) -> list[Array]:
        node = self.prepare(arrays)
        self._site.runtime.spend(work=work_of(node), bytes=known_bytes(node))
        results = _run_carefully(self._site, node, arrays)
        keep_new(self._site.runtime, results, arrays)
        return results

    def prepare(self, arrays: Sequence[Array | None]) -> Node:
        while True:
            needed = self._needed
            key = self._key(arrays, needed)
            if node := self._nodes.get(key):
                return node
            self._site.runtime.spend(work=PREPARE_WORK)
            pairs = zip(self._site.inputs, arrays, strict=True)
            try:
                node = self._site.prepare([self._operand(index, array, needed) for index, array in pairs])
            except NeedsValue as need:
                if need.index in needed or need.index not in self._site.inputs:
                    raise ExecutionError(
                        f"tensor {self._site.tensor(need.index)} must be a constant"
                    ) from None
                self._needed = needed | {need.index}
                continue
            if key is not None:
                kept = self._nodes if len(self._nodes) < _LATE_NODES else {}
                self._nodes = {**kept, key: node}
            return node

    def _key(self, arrays: Sequence[Array | None], needed: frozenset[int]) -> Hashable:
        """What a preparation depends on, or None if that is too large to compare."""
        key: list[Hashable] = [self._site.runtime.state.plan_epoch]
        for index, array in zip(self._site.inputs, arrays, strict=True):
            if array is not None:
                key.append(array.shape)
                if index in needed:
                    if array.nbytes > _KEYED_BYTES:
                        return None
                    key.append(tuple(array.flat) if array.dtype == object else array.tobytes())
        return tuple(key)

    def _operand(self, index: int, array: Array | None, needed: frozenset[int]) -> Operand | None:
        if array is None:
            return None
        if index in self._constants:
            return self._constants[index]
        value = array.copy() if index in needed else None
        return self._site.tensor(index).bound(array.shape, None if value is None else Constant(lambda: value))

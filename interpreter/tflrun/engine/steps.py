"""The functions that a plan calls for a node, where its bare kernel will not do."""

import copy
import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np

from tflparse import ExecutionError, TflError
from tflrun.engine.budget import Budget
from tflrun.engine.costs import PREPARE_WORK, check_size, known_bytes, work_of
from tflrun.engine.observers import Event
from tflrun.engine.operators import checked_results, prepare_node
from tflrun.forms.control import Compiled
from tflrun.prepare import Array, Operand
from tflrun.prepare.node import Node
from tflrun.prepare.operand import Constant, NeedsValue

Arrays = Sequence[Array | None]
_LATE_NODES = 16
_KEYED_BYTES = 4096


def needs_care(node: Node) -> bool:
    """Whether a NumPy node may give a scalar or a shape of its own, or touches a variable."""
    reads = () if _updates_variables(node) else node.inputs
    return (
        node.is_late
        or not all(node.kernel.shapes)
        or any(x and x.is_variable for x in (*reads, *node.outputs))
    )


def careful(node: Node) -> Callable[..., list[Array]]:
    return partial(_run_late, node, set(), {}) if node.is_late else partial(_run_carefully, node)


def watched(node: Node, budget: Budget) -> Callable[..., list[Array]]:
    """It reads the clock, explains its own errors, and shows the results to any observer."""
    needed: set[int] = set()
    nodes: dict[Hashable, Node] = {}
    backend = "native" if isinstance(node.form, Compiled) else "folded" if node.is_folded else "numpy"

    def run(*arrays: Array | None) -> list[Array]:
        try:
            budget.read_clock(start=False)
            started = time.perf_counter()
            if backend == "native":
                results = node.kernel.run(*arrays)
            elif node.is_late:
                results = _run_late(node, needed, nodes, *arrays)
            else:
                results = _run_carefully(node, *arrays)
            seconds = time.perf_counter() - started
        except (TflError, MemoryError) as error:
            raise explained(node, error, arrays) from error.__cause__
        if observer := budget.observer:
            prepared = _prepared_late(node, needed, nodes, arrays) if node.is_late else node
            observer.see(Event(prepared, backend, arrays, results, seconds))
        return results

    return run


def explained(node: Node, error: TflError | MemoryError, arrays: Arrays) -> TflError:
    if isinstance(node.form, Compiled) and isinstance(error, TflError):
        return error  # it names its operator, or a variable
    pairs = zip(node.inputs, arrays, strict=True)
    return node.explain(
        error, [x.bound(a.shape) if x and x.is_dynamic and a is not None else x for x, a in pairs]
    )


def _updates_variables(node: Node) -> bool:
    return not node.is_late and not node.kernel.callees and node.op.definition.stateful


def _run_carefully(node: Node, *given: Array | None) -> list[Array]:
    runtime, arrays = node.op.runtime, list(given)
    if not _updates_variables(node):
        # A view of a variable would change under its readers.
        arrays = [np.array(a) if x and x.is_variable else a for a, x in zip(given, node.inputs, strict=True)]
    results = checked_results(node, arrays)
    for position, (output, result) in enumerate(zip(node.outputs, results, strict=True)):
        if output.is_dynamic:
            check_size(output.bound(result.shape), runtime.limits)
            runtime.spend(work=result.size)
            runtime.keep([result], arrays)
        if output.is_variable:
            variable = runtime.state.variables[node.op.place[0], output.index]
            if variable.shape != result.shape:
                raise ExecutionError(
                    f"variable {output} has shape {list(variable.shape)}, not {list(result.shape)}"
                )
            variable[...] = result
            results[position] = variable
    return results


def _run_late(
    late: Node, needed: set[int], nodes: dict[Hashable, Node], *arrays: Array | None
) -> list[Array]:
    """For an operator whose input shapes, or the values that decide its output shapes, come with the run."""
    node = _prepared_late(late, needed, nodes, arrays)
    late.op.runtime.spend(work=work_of(node), bytes=known_bytes(node))
    results = _run_carefully(node, *arrays)
    late.op.runtime.keep(results, arrays)
    return results


def _prepared_late(late: Node, needed: set[int], nodes: dict[Hashable, Node], arrays: Arrays) -> Node:
    """`needed` gathers the tensors whose values preparing asks for, and `nodes` the last few results."""
    while True:
        asked = frozenset(needed)  # other threads may add to it
        pairs = [(x, array) for x, array in zip(late.inputs, arrays, strict=True) if x and array is not None]
        key = _late_key(pairs, asked)
        if node := nodes.get(key):
            return node
        op = copy.copy(late.op)
        op.is_foreseen = False
        op.runtime.spend(work=PREPARE_WORK)
        bound = {x.index: _bound(x, array, x.index in asked) for x, array in pairs}
        try:
            declared = [op.tensor(x.index) for x in late.outputs]
            node = prepare_node(op, [x and bound[x.index] for x in late.inputs], declared)
        except NeedsValue as need:
            if need.index in asked or need.index not in bound:
                raise ExecutionError(f"tensor {op.tensor(need.index)} must be a constant") from None
            needed.add(need.index)
            continue
        if key is not None:
            nodes[key] = node
            for old in list(nodes)[:-_LATE_NODES]:
                nodes.pop(old, None)
        return node


def _late_key(pairs: Sequence[tuple[Operand, Array]], needed: frozenset[int]) -> Hashable:
    """What a preparation depends on, or None if that is too large to compare."""
    key: list[Hashable] = [needed]
    for x, array in pairs:
        key.append(array.shape)
        if x.index in needed:
            if array.nbytes > _KEYED_BYTES:
                return None
            key.append(tuple(array.flat) if array.dtype == object else array.tobytes())
    return tuple(key)


def _bound(x: Operand, array: Array, with_value: bool) -> Operand:
    if x.is_constant or not with_value:
        return x.bound(array.shape, x.constant)
    value = array.copy()
    return x.bound(array.shape, Constant(lambda: value))

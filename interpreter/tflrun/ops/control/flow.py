"""Calls, branches and loops."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tflparse import ExecutionError, ValidationError
from tflparse.limits import enforce
from tflrun.forms.control import Branch, Call, Loop
from tflrun.ops.common.views import require_single
from tflrun.prepare import Array, Kernel, Op, Operand, Shape, operator, registry
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.kernel import Callee
from tflrun.prepare.operand import Constant
from tflrun.prepare.types import INDICES

Handles = list[Constant | None]


def _check(op: Op, index: int, operands: Sequence[Operand], outputs: Sequence[Operand] | None) -> None:
    """That the subgraph takes these operands and gives these outputs."""
    subgraph = op.runtime.subgraph(index)
    for what, theirs, ours in (("inputs", subgraph.inputs, operands), ("outputs", subgraph.outputs, outputs)):
        if ours is not None:
            require(len(theirs) == len(ours), f"subgraph {index} has {len(theirs)} {what}, not {len(ours)}")
            for their, our in zip(theirs, ours, strict=True):
                same_type(our, op.runtime.tensor(index, their))


def _callee(
    op: Op, index: int, operands: Sequence[Operand], outputs: Sequence[Operand] | None, handles: Handles
) -> Callee:
    _check(op, index, operands, outputs)
    return op.subgraph(index, [x.shape for x in operands], handles)


def _handles(operands: Sequence[Operand]) -> Handles:
    """A callee is told which variables it is given, so that it can count on their shapes."""
    return [x.constant if x.type == "RESOURCE" else None for x in operands]


def _shapes(subgraph: Callee) -> list[Shape | None]:
    return [None if x.is_dynamic else x.shape for x in subgraph.outputs]


@operator("CALL", "STABLEHLO_COMPOSITE", outputs=None, stateful=True)
def call(op: Op, *operands: Operand) -> Kernel:
    index = op.options.subgraph if op.name == "CALL" else op.options.decomposition_subgraph_index
    _check(op, index, operands, op.outputs)
    shapes = [x.shape for x in operands]

    def kernel(body: Callee, **facts: Any) -> Kernel:
        return op.results(lambda *arrays: op.runtime.call(body, arrays), _shapes(body), **facts)

    if op.runtime.inlines_calls:
        # Weights stay constants on their way in and out, as if there were no call.
        with suppress(ValidationError):  # constants that the body refuses matter only if a run gets there
            body = op.subgraph(index, shapes, [x.constant for x in operands])
            results = [] if op.key.overrides_callees else [x.constant for x in body.outputs]
            return kernel(body, form=Call(), constants=results)
    return kernel(op.subgraph(index, shapes, _handles(operands)))


@operator("CALL_ONCE", outputs=0, stateful=True)
def call_once(op: Op) -> Kernel:
    index = op.options.init_subgraph_index
    _check(op, index, [], [])
    initializer = op.subgraph(index, [], hot=False)
    done = op.runtime.state.objects
    key = (op.name, index)  # by subgraph, so that signatures which share an initialiser run it once

    def run() -> list[Array]:
        if key not in done:
            op.runtime.call(initializer, [])
            done[key] = True
        return []

    return op.results(run, [], initializes=True)


@operator("IF", types=("BOOL",), outputs=None, stateful=True)
def if_(op: Op, condition: Operand, *operands: Operand) -> Kernel:
    indices = [op.options.else_subgraph_index, op.options.then_subgraph_index]
    return _branch(op, condition, operands, indices)


@operator("STABLEHLO_CASE", types=("INT32",), outputs=None, stateful=True)
def case(op: Op, index: Operand, *operands: Operand) -> Kernel:
    indices = op.options.branch_subgraph_indices or ()
    require(indices, "it has no branches")
    return _branch(op, index, operands, indices)


def _branch(op: Op, selector: Operand, operands: Sequence[Operand], indices: Sequence[int]) -> Kernel:
    """A selector that is out of range takes the last."""
    require_single(selector)
    branches = [_callee(op, index, operands, op.outputs, _handles(operands)) for index in indices]
    shapes = [each[0] if len(set(each)) == 1 else None for each in zip(*map(_shapes, branches), strict=True)]

    def run(selector: Array, *arrays: Array) -> list[Array]:
        chosen = selector.item()
        return op.runtime.call(branches[chosen if 0 <= chosen < len(branches) else -1], arrays)

    return op.results(run, shapes, form=Branch())


def _counters(op: Op, body: int, operands: Sequence[Operand]) -> frozenset[int]:
    """The body's inputs whose start and whose step in each round are constants, and not negative."""
    listed = op.runtime.subgraph(body)
    producers = {index: each for each in listed.operators for index in each.outputs}
    is_plain_sum = op.runtime.definition("ADD") is registry.find("ADD")  # not the user's own

    def is_natural(x: Operand) -> bool:
        return x.is_constant and x.type in INDICES and x.size == 1 and x.integers()[0] >= 0

    def counts_up(taken: int, given: int) -> bool:
        step = producers.get(given)
        if step is None or step.name != "ADD" or taken not in step.inputs or taken in producers:
            return False
        if listed.inputs.count(taken) > 1 or any(listed.tensors[x].is_variable for x in (taken, given)):
            return False
        return any(is_natural(op.runtime.tensor(body, x)) for x in step.inputs if x not in listed.inputs)

    ends = zip(operands, listed.inputs, listed.outputs, strict=True)
    return frozenset(x for start, x, y in ends if is_plain_sum and is_natural(start) and counts_up(x, y))


@operator("WHILE", "STABLEHLO_WHILE", outputs=None, stateful=True)
def while_(op: Op, *operands: Operand) -> Kernel:
    require(len(op.outputs) == len(operands), f"it has {len(operands)} inputs but {len(op.outputs)} outputs")
    for operand, output in zip(operands, op.outputs, strict=True):
        same_type(operand, output)
    index = op.options.body_subgraph_index
    _check(op, index, operands, operands)
    listed = op.runtime.subgraph(index)
    written = {index for each in listed.operators for index in each.outputs}
    ends = zip(_handles(operands), listed.inputs, listed.outputs, strict=False)
    handles = [handle if taken == given and taken not in written else None for handle, taken, given in ends]
    shapes = [operand.shape for operand in operands]
    body = op.subgraph(index, shapes, handles, counters=_counters(op, index, operands))
    condition = _callee(op, op.options.cond_subgraph_index, operands, None, handles)
    require([x.type for x in condition.outputs] == ["BOOL"], "its condition must give one BOOL tensor")
    (verdict,) = _shapes(condition)
    require(set(verdict or ()) <= {1}, f"its condition must give one value, not shape {list(verdict or ())}")
    allowed = op.runtime.limits.loop_iterations

    def holds(values: Sequence[Array]) -> bool:
        (verdict,) = op.runtime.call(condition, values)
        if verdict.size != 1:
            raise ExecutionError(f"its condition must give one value, not shape {list(verdict.shape)}")
        return verdict.item()

    def run(*arrays: Array) -> list[Array]:
        values, iterations = list(arrays), 0
        while holds(values):
            iterations += 1
            enforce("loop_iterations", iterations, allowed, "iterations of the loop")
            values = op.runtime.call(body, values, keeps_shapes and iterations > 1)
        return values

    # One value that changes shape can change the others' in a later iteration.
    keeps_shapes = _shapes(body) == shapes
    if not keeps_shapes:
        return op.results(run, [None] * len(shapes))
    return op.results(run, shapes, form=Loop(), constants=handles)

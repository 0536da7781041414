"""Calls, branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tflparse import ExecutionError
from tflparse.limits import enforce
from tflrun.prepare import Array, Kernel, Op, Operand, Shape, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.op import Subgraph


def _callee(op: Op, index: int, operands: Sequence[Operand], outputs: Sequence[Operand] | None) -> Subgraph:
    """The subgraph, once it is seen to take these operands and give these outputs."""
    subgraph = op.runtime.subgraph(index)
    for what, theirs, ours in (("inputs", subgraph.inputs, operands), ("outputs", subgraph.outputs, outputs)):
        if ours is not None:
            require(len(theirs) == len(ours), f"subgraph {index} has {len(theirs)} {what}, not {len(ours)}")
            for their, our in zip(theirs, ours, strict=True):
                same_type(our, their)
    return subgraph


def _infer(subgraph: Subgraph, operands: Sequence[Operand]) -> list[Shape | None]:
    return subgraph.infer([operand.shape for operand in operands])


@operator("CALL", outputs=None, stateful=True)
def call(op: Op, *operands: Operand) -> Kernel:
    return _call(op, op.options.subgraph, operands)


@operator("STABLEHLO_COMPOSITE", outputs=None, stateful=True)
def composite(op: Op, *operands: Operand) -> Kernel:
    return _call(op, op.options.decomposition_subgraph_index, operands)


def _call(op: Op, index: int, operands: Sequence[Operand]) -> Kernel:
    subgraph = _callee(op, index, operands, op.outputs)
    return op.results(subgraph, _infer(subgraph, operands))


@operator("CALL_ONCE", outputs=0, stateful=True)
def call_once(op: Op) -> Kernel:
    index = op.options.init_subgraph_index
    initializer = _callee(op, index, [], [])
    initializer.infer([])
    done = op.runtime.state.objects
    key = (op.name, index)  # by subgraph, so that signatures which share an initialiser run it once

    def run() -> list[Array]:
        if key not in done:
            initializer()
            done[key] = True
        return []

    return op.results(run, [], initializes=True)


@operator("IF", types=("BOOL",), outputs=None, stateful=True)
def if_(op: Op, condition: Operand, *operands: Operand) -> Kernel:
    indices = [op.options.else_subgraph_index, op.options.then_subgraph_index]
    return _branch(op, condition, operands, indices, int)


@operator("STABLEHLO_CASE", types=("INT32",), outputs=None, stateful=True)
def case(op: Op, index: Operand, *operands: Operand) -> Kernel:
    indices = op.options.branch_subgraph_indices or ()
    require(indices, "it has no branches")
    # An index out of range takes the last branch.
    return _branch(op, index, operands, indices, lambda chosen: chosen if 0 <= chosen < len(indices) else -1)


def _branch(
    op: Op,
    selector: Operand,
    operands: Sequence[Operand],
    indices: Sequence[int],
    choose: Callable[[int], int],
) -> Kernel:
    require(selector.size == 1, f"tensor {selector} must hold one value, not shape {list(selector.shape)}")
    branches = [_callee(op, index, operands, op.outputs) for index in indices]
    alternatives = zip(*(_infer(branch, operands) for branch in branches), strict=True)
    shapes = [shapes[0] if len(set(shapes)) == 1 else None for shapes in alternatives]
    return op.results(lambda selector, *arrays: branches[choose(selector.item())](*arrays), shapes)


@operator("WHILE", "STABLEHLO_WHILE", outputs=None, stateful=True)
def while_(op: Op, *operands: Operand) -> Kernel:
    require(len(op.outputs) == len(operands), f"it has {len(operands)} inputs but {len(op.outputs)} outputs")
    body = _callee(op, op.options.body_subgraph_index, operands, operands)
    condition = _callee(op, op.options.cond_subgraph_index, operands, None)
    for operand, output in zip(operands, op.outputs, strict=True):
        same_type(operand, output)
    require(
        [output.type for output in condition.outputs] == ["BOOL"], "its condition must give one BOOL tensor"
    )
    (verdict,) = _infer(condition, operands)
    require(set(verdict or ()) <= {1}, f"its condition must give one value, not shape {list(verdict or ())}")
    allowed = op.runtime.limits.loop_iterations

    # One value that changes shape can change the others' in a later iteration.
    shapes = [operand.shape for operand in operands]
    keeps_shapes = _infer(body, operands) == shapes

    def holds(values: Sequence[Array]) -> bool:
        (verdict,) = condition(*values)
        if verdict.size != 1:
            raise ExecutionError(f"its condition must give one value, not shape {list(verdict.shape)}")
        return verdict.item()

    def run(*arrays: Array) -> list[Array]:
        values, iterations = list(arrays), 0
        goes_on = holds(values)
        while goes_on:
            enforce("loop_iterations", iterations + 1, allowed, "iterations of the loop")
            if keeps_shapes and (compiled := body.repeat(condition, values, allowed - iterations)):
                values, rounds, goes_on = compiled
            else:
                values, rounds = body(*values), 1
                goes_on = holds(values)
            iterations += rounds
        return values

    return op.results(run, shapes if keeps_shapes else [None] * len(shapes))

"""Prepares one operator: the checks that all definitions share, the definition itself, and folding."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from tflparse import ExecutionError, ValidationError
from tflparse.limits import enforce
from tflrun.engine.costs import check_size, known_bytes, work_of
from tflrun.engine.widening import prepare_widened
from tflrun.prepare import Array, Op, Operand
from tflrun.prepare.node import Node
from tflrun.prepare.operand import Constant

_WIDE_COPIES = 40  # bytes for each element
# Folding up to this much work happens at once, so that bad constants fail at load. The rest waits for a run.
_EAGER_WORK = 1 << 14


def operand_indices(op: Op) -> tuple[int, ...]:
    """A tensor for each operand of the definition, or -1, once their count and main type suit it."""
    definition, inputs, outputs = op.definition, op.operator.inputs, op.operator.outputs
    given = max((position + 1 for position, index in enumerate(inputs) if index != -1), default=0)
    fewest, most = definition.required, definition.named
    if len(inputs) < fewest or (given > most and not definition.variadic):
        more = " or more" if definition.variadic else f" to {most}" if most > fewest else ""
        raise ValidationError(f"it takes {fewest}{more} inputs, not {len(inputs)}")
    omittable = range(fewest, most if definition.variadic and not definition.gaps else len(inputs))
    for position, index in enumerate(inputs):
        if index == -1 and position not in omittable:
            raise ValidationError(f"input {position} cannot be omitted")
    if definition.outputs not in (None, len(outputs)):
        raise ValidationError(f"it has {definition.outputs} outputs, not {len(outputs)}")
    if definition.types and definition.typed < given and inputs[definition.typed] != -1:
        op.tensor(inputs[definition.typed]).require_type(*definition.types)
    padded = inputs + (-1,) * (most - len(inputs))
    return padded if definition.variadic else padded[:most]


def prepare_node(op: Op, inputs: Sequence[Operand | None], declared: Sequence[Operand]) -> Node:
    """Check the operands and infer the outputs' shapes."""
    definition, limits = op.definition, op.runtime.limits
    op.inputs, op.outputs, op.callees = inputs, list(declared), []
    if definition.widens:
        kernel = prepare_widened(definition.prepare, op, inputs)
    else:
        kernel = definition.prepare(op, *inputs)
    if len(kernel.shapes) != len(declared):
        raise ValidationError(f"it has {len(kernel.shapes)} outputs, not {len(declared)}")
    outputs = []
    for output, shape in zip(declared, kernel.shapes, strict=True):
        outputs.append(output.renamed(output.id, is_dynamic=True) if shape is None else output.bound(shape))
        if shape is not None:
            check_size(outputs[-1], limits)
    # Compiled code needs none of NumPy's wide copies of a result. The plan counts them if NumPy runs it.
    spared = _WIDE_COPIES * sum(x.size for x in outputs) if kernel.form and op.key.compiled else 0
    enforce("total_bytes", kernel.scratch_bytes - spared, limits.total_bytes, "bytes of working memory")
    return Node(op, inputs, outputs, kernel)


def checked_results(node: Node, arrays: Sequence[Array | None]) -> list[Array]:
    """Run a kernel, and hold it to the types and shapes that it promised."""
    results = node.kernel.run(*arrays)
    results = results if node.kernel.returns_sequence else [results]
    checked = []
    for result, output, shape in zip(results, node.outputs, node.kernel.shapes, strict=True):
        array = np.asarray(result, object if output.dtype == object else None)
        if array.dtype != output.dtype or shape not in (None, array.shape):
            raise RuntimeError(
                f"a bug in tflrun: {node.op.name} gave {array.dtype} {array.shape}, "
                f"not {output.dtype} {shape}"
            )
        checked.append(array)
    return checked


def folded(node: Node) -> Node:
    """The node, with constants for those of its outputs that no input affects."""
    if any(x.is_variable or x.is_dynamic for x in node.outputs):
        return node
    constants: Sequence[Constant | None]
    if node.kernel.constants:
        constants = node.kernel.constants
    elif node.op.definition.stateful:
        return node
    elif node.kernel.ignores_values or all(x is None or x.is_constant for x in node.inputs):
        constants = _results(node)
    else:
        return node
    return node.replace(
        outputs=[x.bound(x.shape, value) for x, value in zip(node.outputs, constants, strict=True)]
    )


def _results(node: Node) -> list[Constant]:
    """Like operators share them, in every graph of the model."""
    op, ignores_values = node.op, node.kernel.ignores_values
    sources = [] if ignores_values else [x.constant for x in node.read if x and x.constant]
    shapes = tuple(x and (x.shape, x.tensor.shape) for x in (*node.inputs, *node.outputs))
    stored = tuple(x and op.tensor(x.index).is_constant for x in node.inputs)  # a target may go by that
    key = "folded", op.identity(() if ignores_values else node.inputs), shapes, stored
    results = op.runtime.weights.get(key, lambda: Constant(lambda *_: _evaluate(node), sources))
    constants = [
        op.runtime.weights.get((results, at), partial(Constant, itemgetter(at), [results], node.form))
        for at in range(len(node.outputs))
    ]
    if work_of(node) <= _EAGER_WORK and all(source.is_at_hand for source in sources):
        for constant in constants:
            constant.get()
    return constants


def _evaluate(node: Node) -> list[Array]:
    runtime, ignores_values = node.op.runtime, node.kernel.ignores_values
    runtime.spend(work=0 if ignores_values else work_of(node), bytes=known_bytes(node))
    arrays: list[Any] = [
        x and (np.broadcast_to(np.zeros((), x.dtype), x.shape) if ignores_values else x.value)
        for x in node.read
    ]
    try:
        with np.errstate(all="ignore"):
            results = [result.view() for result in checked_results(node, arrays)]
    except ExecutionError as error:
        raise ValidationError(f"the constants of {node.op} are invalid: {error}") from None
    runtime.keep(results, arrays)
    for result in results:
        result.flags.writeable = False
    return results

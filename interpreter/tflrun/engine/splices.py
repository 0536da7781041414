"""Recognises how converters store one step's result in a loop: `concatenate(x[:i], row, x[i + 1:])`.

Only the data decides the shapes of the two slices, but the result always has the shape of `x`. Knowing that
gives static shapes to the loop's body, and to all that follows the loop.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tflrun.engine.site import Site
from tflrun.forms.movement import Alias, Concatenate, Overwrite
from tflrun.forms.pointwise import IntegerMap
from tflrun.ops.common.indices import checked_indices
from tflrun.prepare import Array, Kernel, Op, Operand
from tflrun.prepare.node import Node
from tflrun.prepare.types import INDICES

if TYPE_CHECKING:
    from tflrun.engine.analysis import Analysis

Term = tuple[int | None, int]  # a tensor of one element, if any, plus a number
_DEEPEST = 4  # operators between the counter and a slice


def splice_node(analysis: Analysis, site: Site) -> Node | None:
    """For a CONCATENATION that is such a splice, a node that takes `x`, the row and `i`."""
    if len(site.inputs) != 3 or (site.options.axis, site.options.fused_activation_function) != (0, "NONE"):
        return None
    head, tail = (_sliced(analysis, index) for index in site.inputs[::2])
    if head is None or tail is None or head[0].index != tail[0].index:
        return None
    x, row, output = head[0], analysis.tensors.get(site.inputs[1]), site.tensor(site.operator.outputs[0])
    alike = (x, output, *map(site.tensor, site.inputs))
    if any(other.type != x.type or other.quantization or _changes(analysis, other) for other in alike):
        return None
    counter, zero, rest = head[2][0][0], (None, 0), x.rank - 1
    if counter is None or row is None or row.shape != (1, *x.shape[1:]):
        return None
    if head[1:] != ([zero] * x.rank, [(counter, 0)] + [(None, -1)] * rest):
        return None
    if tail[1:] != ([(counter, 1)] + [zero] * rest, [(None, -1)] * x.rank):
        return None
    kernel = Kernel(_splice, (x.shape,), False, Overwrite(clamps=False))
    op = Op(site.place, site.operator, site.options, [output], site.tensor, site.runtime, site.memo)
    return Node(op, [x, row, analysis.tensors[counter]], [output.bound(x.shape)], kernel)


def _splice(x: Array, row: Array, index: Array) -> Array:
    result = np.array(x)
    result[checked_indices(index.reshape(1), len(x))] = row
    return result


def _changes(analysis: Analysis, tensor: Operand) -> bool:
    return tensor.is_variable or (tensor.index in analysis.fed and tensor.index in analysis.graph.produced)


def _sliced(analysis: Analysis, index: int) -> tuple[Operand, list[Term], list[Term]] | None:
    """If a SLICE that awaits the run gives this tensor: its operand, begin and size."""
    stage = analysis.producers.get(index)
    if stage is None or stage.node or stage.site.operator.name != "SLICE":
        return None
    x, begin, size = (analysis.tensors.get(operand) for operand in stage.site.inputs)
    if not (x and begin and size and x.rank and begin.shape == size.shape == (x.rank,)):
        return None
    return (x, *terms) if all(terms := (_terms(analysis, begin), _terms(analysis, size))) else None


def _terms(analysis: Analysis, tensor: Operand, depth: int = 0) -> list[Term]:
    """The elements of a short vector of indices, or fewer where some are unknown."""
    if tensor.type not in INDICES or _changes(analysis, tensor):
        return []
    if tensor.is_constant:
        return [(None, value) for value in tensor.integers()]
    stage = analysis.producers.get(tensor.index)
    if stage and stage.node and depth < _DEEPEST and tensor.rank <= 1:
        form, operands = stage.node.kernel.form, [x for x in stage.node.inputs if x and x.size]
        if isinstance(form, Alias | Concatenate):
            parts = operands[:1] if isinstance(form, Alias) else operands
            return [term for part in parts for term in _terms(analysis, part, depth + 1)]
        if isinstance(form, IntegerMap) and form.function == "ADD" and tensor.size == 1:
            match [term for x in operands for term in _terms(analysis, x, depth + 1)]:
                case [(root, a), (None, b)] | [(None, a), (root, b)] if a + b:
                    return [(root, a + b)]
    return [(tensor.index, 0)] if tensor.size == 1 else []

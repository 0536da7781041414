"""Recognises how converters store one step's result in a loop, and gives that a static shape.

    y = CONCATENATION(SLICE(x)[:i], row, SLICE(x)[i + 1:])    ->    y = x with row i replaced

Only the data decides the shapes of the two slices, but the result has the shape of `x`. Knowing that gives
static shapes to the loop's body, and to all that follows the loop. The slices stay, for traces.

Precondition: the bounds are exactly those, no tensor is quantised or a variable, and `i` is a counter of the
loop, and so not negative. With -1 the slices would be longer; past the end, both ways refuse it.
"""

from tflrun.forms.movement import Alias, Concatenate, Overwrite
from tflrun.forms.pointwise import IntegerMap
from tflrun.ops.common.indices import checked_indices
from tflrun.prepare import Array, Kernel, Operand
from tflrun.prepare.graph import Graph
from tflrun.prepare.node import Node
from tflrun.prepare.types import INDICES

Term = tuple[Operand | None, int]  # a tensor of one element, if any, plus a number
_DEEPEST = 4  # operators between the counter and a slice


def recognize_splices(graph: Graph) -> Graph:
    joins = (node for node in graph.nodes if _awaits_the_run(node, "CONCATENATION"))
    return graph.replace({node: [update] for node in joins if (update := _as_update(graph, node))})


def _awaits_the_run(node: Node, builtin: str) -> bool:
    """A user's function that replaces the builtin is stateful."""
    return node.is_late and node.op.name == builtin and not node.op.definition.stateful


def _as_update(graph: Graph, join: Node) -> Node | None:
    options = join.op.options
    if len(join.operands) != 3 or (options.axis, options.fused_activation_function) != (0, "NONE"):
        return None
    head, tail = (_sliced(graph, x) for x in join.operands[::2])
    if head is None or tail is None or head[0].id != tail[0].id:
        return None
    x, row, output = head[0], join.operands[1], join.outputs[0]
    if any(
        each.type != x.type or each.quantization or each.is_variable for each in (x, output, *join.operands)
    ):
        return None
    counter = head[2][0][0]
    if counter is None or counter.id not in graph.key.counters:
        return None
    if row.is_dynamic or row.shape != (1, *x.shape[1:]):
        return None
    bounds = [[(root and root.id, number) for root, number in terms] for terms in (*head[1:], *tail[1:])]
    start, to_end = [(None, 0)] * x.rank, [(None, -1)] * x.rank
    if bounds != [start, [(counter.id, 0), *to_end[1:]], [(counter.id, 1), *start[1:]], to_end]:
        return None
    kernel = Kernel(
        lambda x, *others: _write_row(x.copy(), *others),
        (x.shape,),
        False,
        Overwrite(False),
        in_place=_write_row,
    )
    return Node(join.op, [x, row, counter], [output.bound(x.shape)], kernel)


def _write_row(x: Array, row: Array, index: Array) -> Array:
    x[checked_indices(index.reshape(1), len(x))] = row
    return x


def _sliced(graph: Graph, result: Operand) -> tuple[Operand, list[Term], list[Term]] | None:
    """If a SLICE that awaits the run gives this tensor: its operand, begin and size."""
    node = graph.producer(result)
    if node is None or not _awaits_the_run(node, "SLICE"):
        return None
    x, begin, size = node.operands
    if any(each.is_dynamic for each in node.operands) or not (
        x.rank and begin.shape == size.shape == (x.rank,)
    ):
        return None
    terms = _terms(graph, begin), _terms(graph, size)
    return (x, *terms) if all(terms) else None


def _terms(graph: Graph, tensor: Operand, depth: int = 0) -> list[Term]:
    """The elements of a short vector of indices, or fewer where some are unknown."""
    if tensor.type not in INDICES or tensor.is_variable:
        return []
    if tensor.is_constant:
        return [(None, value) for value in tensor.integers()]
    node = graph.producer(tensor)
    if node and depth < _DEEPEST and tensor.rank <= 1:
        form, operands = node.form, [x for x in node.operands if x.size]
        if isinstance(form, Alias | Concatenate):
            parts = operands[:1] if isinstance(form, Alias) else operands
            return [term for part in parts for term in _terms(graph, part, depth + 1)]
        if isinstance(form, IntegerMap) and form.function == "ADD" and tensor.size == 1:
            match [term for x in operands for term in _terms(graph, x, depth + 1)]:
                case [(root, a), (None, b)] | [(None, a), (root, b)] if a + b:
                    return [(root, a + b)]
    return [(tensor, 0)] if tensor.size == 1 else []

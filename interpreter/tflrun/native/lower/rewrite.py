"""Changes to a run of nodes that save work and leave every result as it was."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tflrun.forms.linear import Convolution, Depthwise, FloatMath, IntegerMath
from tflrun.forms.movement import Pad
from tflrun.native.lower.linear.fusion import appends_channels
from tflrun.native.lower.registry import lowering_of
from tflrun.prepare.graph import Graph
from tflrun.prepare.node import Node


def fold_pads(graph: Graph) -> Graph:
    return Graph(graph.inputs, rewrite(graph.nodes, {x.id for x in graph.outputs}), graph.outputs)


def rewrite(nodes: Sequence[Node], results: set[int]) -> list[Node]:
    """Fold each PAD that only one node reads into that node's window, or else put it just before that node.

    There, the layer whose result it is added to finds it still to be done, and can absorb it.
    """
    readers = Counter(index for node in nodes for index in {x.id for x in node.inputs if x})
    waiting: dict[int, Node] = {}
    rewritten = []
    for node in nodes:
        for operand in node.inputs:
            if operand and (pad := waiting.pop(operand.id, None)):
                if folded := _fold(pad, node):
                    node = folded
                else:
                    rewritten.append(pad)
        index = node.outputs[0].id if _may_wait(node) else None
        if index is not None and readers[index] == 1 and index not in results:
            waiting[index] = node
        else:
            rewritten.append(node)
    return rewritten


def _may_wait(node: Node) -> bool:
    form, source = node.kernel.form, node.inputs[0] if node.inputs else None
    if not isinstance(form, Pad) or source is None or source.is_variable or source.rank != 4:
        return False
    return appends_channels(node) or not any((*form.before[::3], *form.after[::3]))


def _fold(pad: Node, node: Node) -> Node | None:
    form, source = node.kernel.form, pad.inputs[0]
    assert isinstance(pad.form, Pad)
    before, after, value = pad.form.before, pad.form.after, pad.form.value
    if not isinstance(form, Convolution | Depthwise) or form.input.id != pad.outputs[0].id or after[3]:
        return None
    zero = form.math.input_zero_point if isinstance(form.math, IntegerMath) else 0
    if source is None or not isinstance(form.math, FloatMath | IntegerMath) or value != zero:
        return None
    window = form.window._replace(
        before=tuple(map(int.__add__, form.window.before, before[1:3])),
        after=tuple(map(int.__add__, form.window.after, after[1:3])),
    )
    form = form.replace(input=source, window=window)
    folded = node.replace(inputs=[source, *node.inputs[1:]], kernel=node.kernel._replace(form=form))
    return folded if lowering_of(folded).accepts(folded, form) else None

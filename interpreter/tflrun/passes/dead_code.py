"""Drops the nodes that a run does not need.

    w = DEQUANTIZE(constant); y = MUL(x, w)    ->    y = MUL(x, w), where w is a constant

Precondition: the node was folded, or acts only after a reset, or is a SLICE that only a splice read. Other
unread nodes stay, since they may refuse their operands.
"""

from tflrun.forms.movement import Overwrite
from tflrun.prepare.graph import Graph
from tflrun.prepare.node import Node


def drop_dead_code(graph: Graph) -> Graph:
    splices = (x.op for x in graph.nodes if x.op.name == "CONCATENATION" and isinstance(x.form, Overwrite))
    bypassed = {(op.key.subgraph, index) for op in splices for index in op.operator.inputs[::2]}

    def is_dead(node: Node) -> bool:
        if node.is_late and [(node.op.key.subgraph, x.index) in bypassed for x in node.outputs] == [True]:
            return not graph.consumers(node.outputs[0]) and not graph.is_output(node.outputs[0])
        return node.is_folded or node.kernel.initializes

    return graph.replace({node: () for node in graph.nodes if is_dead(node)})

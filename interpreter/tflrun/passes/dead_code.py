"""Drops the nodes that a run does not need.

    w = DEQUANTIZE(constant); y = MUL(x, w)    ->    y = MUL(x, w), where w is a constant

Precondition: the node was folded, or acts only after a reset, or is a SLICE that nothing reads, as a splice
leaves them. Other unread nodes stay, since some are there to check values.
"""

from tflrun.prepare.graph import Graph
from tflrun.prepare.node import Node


def drop_dead_code(graph: Graph) -> Graph:
    def is_dead(node: Node) -> bool:
        if node.op.name == "SLICE" and not node.op.definition.stateful:
            (x,) = node.outputs
            if not (graph.consumers(x) or graph.is_output(x) or x.is_variable):
                return True
        return node.is_folded or node.kernel.initializes

    return graph.replace({node: () for node in graph.nodes if is_dead(node)})

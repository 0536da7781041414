"""Makes one loop of element-wise operators that feed each other.

    x -> MUL -> ADD -> TANH -> y        x, a, b -> Chain -> y
    a ----^  b --^

Their results all have one shape, and each but the last is needed only by the next.
"""

from tflrun.forms.pointwise import Chain, Elementwise, Link
from tflrun.passes.fusion.matching import IsFree, Match, fusion
from tflrun.prepare.graph import Graph
from tflrun.prepare.node import Node

_LONGEST = 12


@fusion
def fuse_chains(graph: Graph, first: Node, is_free: IsFree) -> Match:
    members: list[Node] = []
    links: list[Link] = []
    node: Node | None = first
    while node and isinstance(node.form, Elementwise) and len(links) < _LONGEST and is_free(node):
        if node.outputs[0].shape != first.outputs[0].shape:
            break
        members.append(node)
        links.append(Link(node.form, tuple(node.operands), node.outputs[0]))
        node = graph.sole_consumer(node.outputs[0])
    return (members, Chain(tuple(links))) if links[1:] else None

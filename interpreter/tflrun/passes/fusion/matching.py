"""What all fusions share: the walk over the graph, and the replacing."""

from collections.abc import Callable, Sequence
from functools import wraps

from tflrun.prepare import Form
from tflrun.prepare.graph import Graph
from tflrun.prepare.node import Node, fused

IsFree = Callable[[Node], bool]  # whether a node compiles, and is in no earlier match
Match = tuple[Sequence[Node], Form] | None  # the members, each after those that it reads, and their form


def fusion(match: Callable[[Graph, Node, IsFree], Match]) -> Callable[[Graph], Graph]:
    """The pass that tries `match` at each node. Where that finds several, one takes the place of the last."""

    @wraps(match)
    def fuse(graph: Graph) -> Graph:
        changes: dict[Node, list[Node]] = {}

        def is_free(node: Node) -> bool:
            return node not in changes and graph.can_compile(node)

        for node in graph.nodes:
            members, form = (node not in changes and match(graph, node, is_free)) or ((), None)
            if form and members[1:] and is_free(node) and graph.can_compile(whole := fused(members, form)):
                changes |= {member: [] for member in members} | {members[-1]: [whole]}
        return graph.replace(changes)

    return fuse

"""What all fusions share: the walk over the graph, and the replacing."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tflrun.prepare import Form
from tflrun.prepare.graph import Graph
from tflrun.prepare.node import Node, fused

IsFree = Callable[[Node], bool]  # whether a node compiles, and is in no earlier match
Match = tuple[Sequence[Node], Form]  # the members, each after those that it reads, and what they compute


def fuse(graph: Graph, match: Callable[[Graph, Node, IsFree], Match | None]) -> Graph:
    """Try `match` at each node. Where it finds several free ones, one node takes the place of the last."""
    changes: dict[Node, list[Node]] = {}

    def is_free(node: Node) -> bool:
        return node not in changes and graph.can_compile(node)

    for node in graph.nodes:
        if node.form and node not in changes and (found := match(graph, node, is_free)):
            members, form = found
            if len(members) > 1 and is_free(node) and graph.can_compile(whole := fused(members, form)):
                changes |= {member: [] for member in members} | {members[-1]: [whole]}
    return graph.replace(changes)

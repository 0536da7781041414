"""Takes the callees of branches and loops into the graph, so that compiled code need not stop for them.

    y = IF(c, x), which calls one of two graphs    ->    one node, whose form holds both

Precondition: each callee compiles whole, needs no initialising, and takes and gives only numbers in static
shapes, or handles that are constants.
"""

from collections.abc import Callable
from typing import NamedTuple

from tflrun.forms.control import Block, Branch, InlineBranch, InlineLoop, Loop
from tflrun.prepare import Operand
from tflrun.prepare.graph import Graph, callees
from tflrun.prepare.node import Node

_REPEATED_SIZE = 4096  # that callees may add by being called again. A small tree can stand for any number
_DEEPEST = 16


def inline_control(graph: Graph, block_of: Callable[[Graph], Block]) -> Graph:
    """`block_of` optimises a callee."""
    return _Inliner(block_of).rewrite(graph, _DEEPEST)[0]


class _Inlined(NamedTuple):
    """A callee, with its own callees inside it."""

    block: Block
    size: int  # in tensors read or written, since each may take a call
    depth: int


class _Inliner:
    def __init__(self, block_of: Callable[[Graph], Block]) -> None:
        self._block_of = block_of
        self._known: dict[Graph, _Inlined | None] = {}
        self._repeated = 0

    def rewrite(self, graph: Graph, depth: int) -> tuple[Graph, list[_Inlined]]:
        """Also gives what it has taken in, which nests no deeper than `depth`."""
        changes, taken = {}, []
        for node in graph.nodes:
            if isinstance(node.form, Branch | Loop) and (parts := self._callees(node, depth)):
                whole = _with_blocks(node, [part.block for part in parts])
                if graph.can_compile(whole):
                    changes[node] = [whole]
                    taken += parts
        return graph.replace(changes), taken

    def _callees(self, node: Node, depth: int) -> list[_Inlined] | None:
        passed = len(node.inputs) - isinstance(node.form, Branch)
        if not depth or not all(map(_is_plain, [*node.operands, *node.outputs])):
            return None
        parts = []
        for callee in callees(node):
            if len(callee.inputs) != passed or not (part := self._inlined(callee, depth)):
                return None
            parts.append(part)
        return parts

    def _inlined(self, callee: Graph, depth: int) -> _Inlined | None:
        if callee not in self._known:
            self._known[callee] = self._closed(callee, depth)
        elif known := self._known[callee]:
            if known.depth > depth or self._repeated + known.size > _REPEATED_SIZE:
                return None
            self._repeated += known.size
        return self._known[callee]

    def _closed(self, callee: Graph, depth: int) -> _Inlined | None:
        is_plain = callee.key.compiled and all(map(_is_plain, [*callee.inputs, *callee.outputs]))
        if not is_plain or any(node.kernel.initializes for node in callee.nodes):
            return None
        block = self._block_of(callee)
        graph, inner = self.rewrite(block.graph, depth - 1)
        if not all(map(graph.can_compile, graph.nodes)):
            return None
        inputs, outputs = (
            [x for x in side if x.type != "RESOURCE"] for side in (graph.inputs, graph.outputs)
        )
        size = 1 + len(outputs) + sum(len(node.operands) + len(node.outputs) for node in graph.nodes)
        return _Inlined(
            block._replace(graph=graph.changed(inputs=inputs, outputs=outputs)),
            size + sum(part.size for part in inner),
            1 + max((part.depth for part in inner), default=0),
        )


def _with_blocks(node: Node, blocks: list[Block]) -> Node:
    most = node.op.runtime.limits.loop_iterations
    is_loop = isinstance(node.form, Loop)
    form = InlineLoop(blocks[0], blocks[1], most) if is_loop else InlineBranch(tuple(blocks))
    return node.replace(kernel=node.kernel._replace(form=form, callees=()))


def _is_plain(x: Operand) -> bool:
    if x.type == "RESOURCE":
        return x.is_constant
    is_number = not x.dtype.hasobject and x.dtype.itemsize <= 8
    return is_number and x.size > 0 and not x.is_variable and not x.is_dynamic

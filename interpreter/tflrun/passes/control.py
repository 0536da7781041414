"""Takes the callees of branches and loops into the graph, so that compiled code need not stop for them.

    y = IF(c, x), which calls one of two graphs    ->    one node, whose form holds both

Precondition: each callee compiles whole, needs no initialising, and takes and gives only numbers in static
shapes, or handles that are constants.
"""

from collections.abc import Callable

from tflrun.forms.control import Block, Branch, InlineBranch, InlineLoop, Loop
from tflrun.prepare import Form, Operand
from tflrun.prepare.graph import Graph, callees
from tflrun.prepare.node import Node

_REPEATED_NODES = 4096  # that callees may add by being called again. A small tree can stand for any number
_DEEPEST = 16


def inline_control(graph: Graph, block_of: Callable[[Graph], Block | None]) -> Graph:
    """`block_of` optimises a callee, or declines it."""
    return _Inliner(block_of).rewrite(graph)


class _Inliner:
    def __init__(self, block_of: Callable[[Graph], Block | None]) -> None:
        self._block_of = block_of
        self._known: dict[Graph, tuple[Block | None, int]] = {}  # with the nodes that each stands for
        self._nodes = self._repeated = self._depth = 0

    def rewrite(self, graph: Graph) -> Graph:
        changes = {}
        for node in graph.nodes:
            if isinstance(node.form, Branch | Loop) and (form := self._form(node)):
                whole = node.replace(kernel=node.kernel._replace(form=form, callees=()))
                if graph.can_compile(whole):
                    changes[node] = [whole]
        return graph.replace(changes)

    def _form(self, node: Node) -> Form | None:
        passed = len(node.inputs) - isinstance(node.form, Branch)
        if not all(map(_is_plain, [*node.operands, *node.outputs])):
            return None
        blocks = []
        for callee in callees(node):
            if len(callee.inputs) != passed or not (block := self._block(callee)):
                return None
            blocks.append(block)
        if isinstance(node.form, Loop):
            return InlineLoop(blocks[0], blocks[1], node.op.runtime.limits.loop_iterations)
        return InlineBranch(tuple(blocks))

    def _block(self, callee: Graph) -> Block | None:
        if callee not in self._known:
            self._known[callee], before = (None, 0), self._nodes
            self._known[callee] = self._closed(callee), self._nodes - before
            return self._known[callee][0]
        block, nodes = self._known[callee]
        self._nodes, self._repeated = self._nodes + nodes, self._repeated + nodes
        return block if self._repeated <= _REPEATED_NODES else None

    def _closed(self, callee: Graph) -> Block | None:
        is_plain = callee.key.compiled and all(map(_is_plain, [*callee.inputs, *callee.outputs]))
        if not is_plain or any(node.kernel.initializes for node in callee.nodes):
            return None
        if self._depth == _DEEPEST or not (block := self._block_of(callee)):
            return None
        self._depth += 1
        graph = self.rewrite(block.graph)
        self._depth -= 1
        self._nodes += 1 + len(graph.nodes)
        inputs, outputs = (
            [x for x in side if x.type != "RESOURCE"] for side in (graph.inputs, graph.outputs)
        )
        is_closed = all(map(graph.can_compile, graph.nodes))
        return block._replace(graph=graph.changed(inputs=inputs, outputs=outputs)) if is_closed else None


def _is_plain(x: Operand) -> bool:
    if x.type == "RESOURCE":
        return x.is_constant
    is_number = not x.dtype.hasobject and x.dtype.itemsize <= 8
    return is_number and x.size > 0 and not x.is_variable and not x.is_dynamic

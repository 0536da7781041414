"""Forms of nodes that run other code. The graphs are the kernel's `callees`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tflrun.prepare import Array, Form, Operand
from tflrun.prepare.graph import Graph

# Of a tuple of operands, and whether they have been checked. If not, it may decline them and give None.
CompiledCall = Callable[[tuple[Any, ...], bool], list[Array] | None]


class Call(Form):
    """The one callee, on the operands. It was prepared for this call's shapes and constants."""


class Branch(Form):
    """One of the callees, on all operands but the first, which is its position. Out of range, the last."""


class Loop(Form):
    """A WHILE that keeps its shapes. The callees are its body and its condition."""


class Block(NamedTuple):
    """A callee that compiles whole. It takes and gives no handles."""

    graph: Graph
    work: int  # to charge each time that it runs


class InlineBranch(Form):
    blocks: tuple[Block, ...]


class InlineLoop(Form):
    body: Block
    condition: Block
    most_rounds: int


class Widened(Form):
    """A float32 kernel on float16 or bfloat16: operands are widened, and results rounded, halves to even."""

    form: Form
    run: Callable[..., Any]
    inputs: tuple[Operand | None, ...]  # as that kernel sees them, but with the ids of the narrow values


class Compiled(Form):
    """Machine code, which does the work of the node's members and gives new arrays."""

    call: CompiledCall
    jumps: bool = False  # so it charges work as it goes

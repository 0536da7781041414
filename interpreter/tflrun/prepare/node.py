"""A prepared operator in its graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tflparse import TflError
from tflrun.prepare.form import Form
from tflrun.prepare.op import Kernel, Op
from tflrun.prepare.operand import Operand


class Node:
    """It equals only itself, and is never changed: `replace` gives another."""

    def __init__(
        self,
        op: Op,
        inputs: Sequence[Operand | None],
        outputs: Sequence[Operand],
        kernel: Kernel,
        members: Sequence[Node] = (),
    ) -> None:
        self.op = op  # the file's operator; the first of them, if it stands for several
        self.inputs = inputs  # one for each argument of the kernel; None for an omitted operand
        self.outputs = outputs
        self.kernel = kernel
        self.members = members  # the nodes that it stands for, if it was fused from them

    @property
    def form(self) -> Form | None:
        return self.kernel.form

    @property
    def operands(self) -> list[Operand]:
        """The inputs that are present."""
        return [x for x in self.inputs if x]

    def replace(self, **changes: Any) -> Node:
        return Node(**vars(self) | changes)

    def explain(self, error: TflError) -> TflError:
        """The error again, naming this operator and its operands."""
        routine: Any = self.op.runtime.subgraph(self.op.place[0])
        site = next(site for site in routine.graph.sites if site.place == self.op.place)
        return site.explain(error, self.inputs)

    def __repr__(self) -> str:
        names = "+".join(member.op.name for member in self.members or [self])
        inputs = ", ".join(f"%{x.id}" if x else "-" for x in self.inputs)
        outputs = ", ".join(f"%{x.id}" for x in self.outputs)
        return f"{outputs} = {names}({inputs})" + (f" as {type(self.form).__name__}" if self.form else "")


def fused(members: Sequence[Node], form: Form) -> Node:
    """One node for the compiled backend that does the members' work, and gives the last one's outputs."""
    inner = {x.id for member in members for x in member.outputs}
    inputs = {x.id: x for member in members for x in member.operands if x.id not in inner}
    flat = [part for member in members for part in member.members or [member]]
    last = members[-1]
    kernel = last.kernel._replace(run=_compiled_only, form=form, internals=None)
    return Node(members[0].op, list(inputs.values()), last.outputs, kernel, flat)


def _compiled_only(*_: object) -> None:
    raise RuntimeError("a bug in tflrun: a fused node was left to NumPy")

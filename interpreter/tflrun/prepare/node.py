"""A prepared operator in its graph."""

from __future__ import annotations

from tflparse import ir
from tflparse.records import NamedTuple
from tflrun.prepare.op import Kernel
from tflrun.prepare.operand import Operand


class Node(NamedTuple):
    place: tuple[int, int]  # subgraph index, operator index
    operator: ir.Operator
    inputs: list[Operand | None]
    outputs: list[Operand]  # with their inferred shapes
    kernel: Kernel

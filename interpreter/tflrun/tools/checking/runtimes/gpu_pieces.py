"""How LiteRT cuts a subgraph between the GPU delegate and the CPU."""

from collections.abc import Collection
from typing import NamedTuple

from tflrun.tools.checking.runtimes.gpu import widens_constant
from tflrun.tools.survey.parts import OperatorView
from tflrun.tools.survey.survey import SurveyedGraph


class Piece(NamedTuple):
    """Operators that run one after another on the same side."""

    subgraph: int
    on_gpu: bool
    operators: list[int]
    macs: int  # of the operators whose cost is known


def pieces(graph: SurveyedGraph, refused: Collection[tuple[int, int]]) -> list[Piece]:
    """The sides take turns, and each runs all that it can, even ahead of operators listed earlier."""
    left = {op.index for op in graph.operators if (op.subgraph, op.index) in refused}
    found: list[Piece] = []
    written: dict[int, int] = {}  # the piece that writes each tensor
    last_effect = 0
    for op in (graph.operators[index] for index in graph.order):
        # Float16 weights are widened on the CPU, unless the delegate takes the whole subgraph.
        on_gpu = not left or not (op.index in left or widens_constant(op))
        turn = max((written.get(x.index, 0) for x in op.inputs if x), default=0)
        turn = max(turn, last_effect) if _has_effect(op) else turn
        turn += bool(found) and found[turn].on_gpu != on_gpu
        if turn == len(found):
            found.append(Piece(graph.index, on_gpu, [], 0))
        found[turn].operators.append(op.index)
        written.update((y.index, turn) for y in op.outputs if y)
        last_effect = turn if _has_effect(op) else last_effect
    return [
        piece._replace(macs=sum(graph.operators[index].macs or 0 for index in piece.operators))
        for piece in found
    ]


def _has_effect(op: OperatorView) -> bool:
    """Such operators keep their order."""
    return op.name in ("IF", "WHILE", "CALL_ONCE") or any(x.type == "RESOURCE" for x in op.operands)

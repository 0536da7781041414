"""How a model's subgraphs call each other, as far as the file tells."""

from collections.abc import Iterable

from tflparse import ir
from tflparse.references import callees, reachable

_INLINED = ("CALL", "STABLEHLO_COMPOSITE")
# How many operators inlining may add: a fixed number, and more in proportion to the file.
_ADDED_OPERATORS = 4096
_BYTES_FOR_AN_OPERATOR = 64


def entry_points(model: ir.Model) -> list[int]:
    return sorted({0, *(signature.subgraph for signature in model.signatures)})


def needed_subgraphs(model: ir.Model, roots: Iterable[int]) -> list[int]:
    """These, and whatever they may call. What does not exist is left for preparing to report."""

    def called(index: int) -> list[int]:
        return _existing(
            model, (x for operator in model.subgraphs[index].operators for x in callees(operator))
        )

    return sorted(reachable(_existing(model, roots), called))


def is_worth_inlining(model: ir.Model, size: int) -> bool:
    """Whether each call may have a body of its own. A small tree of calls can stand for any number."""
    import graphlib

    def inlined_into(index: int) -> list[int]:
        operators = model.subgraphs[index].operators
        return _existing(model, (x for op in operators if op.name in _INLINED for x in callees(op)))

    calls = {index: inlined_into(index) for index in needed_subgraphs(model, entry_points(model))}
    allowed = _ADDED_OPERATORS + size // _BYTES_FOR_AN_OPERATOR
    added: dict[int, int] = {}
    try:
        for index in graphlib.TopologicalSorter(calls).static_order():
            added[index] = sum(1 + len(model.subgraphs[x].operators) + added[x] for x in calls[index])
            if added[index] > allowed:
                return False
    except graphlib.CycleError:
        return False
    inlined = {x for called in calls.values() for x in called}
    return sum(count for index, count in added.items() if index not in inlined) <= allowed


def _existing(model: ir.Model, indices: Iterable[int]) -> list[int]:
    return [index for index in indices if 0 <= index < len(model.subgraphs)]

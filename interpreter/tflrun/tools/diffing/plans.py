"""The memory plan that compilers such as Vela store for TFLite Micro: an arena offset for each tensor."""

from dataclasses import replace

import numpy as np

from tflparse import ir
from tflparse.references import MEMORY_PLAN

SPREAD_PLAN = f"{MEMORY_PLAN}, without its offsets"
_HEADER_WORDS = 3  # a version, a subgraph, and the number of offsets


def with_plans_spread(first: ir.Model, second: ir.Model) -> tuple[ir.Model, ir.Model]:
    """If both have a whole plan, each offset goes to its tensor, and so follows it to another index."""
    one, other = _spread(first), _spread(second)
    return (one, other) if one and other else (first, second)


def _spread(model: ir.Model) -> ir.Model | None:
    at = next((at for at, entry in enumerate(model.metadata) if entry.name == MEMORY_PLAN), None)
    if at is None:
        return None
    data = bytes(model.data(ir.Tensor(buffer=model.metadata[at].buffer)))
    count = sum(len(graph.tensors) for graph in model.subgraphs)
    if len(data) != 4 * (_HEADER_WORDS + count):
        return None
    words = np.frombuffer(data, "<i4").tolist()
    if words[_HEADER_WORDS - 1] != count:
        return None
    offsets = iter(words[_HEADER_WORDS:])

    def placed(tensor: ir.Tensor) -> ir.Tensor:
        offset = next(offsets)
        return tensor if offset == -1 else replace(tensor, extra=tensor.extra | {"arena_offset": offset})

    entries = list(model.metadata)
    entries[at] = ir.Metadata(SPREAD_PLAN, -1)
    subgraphs = [replace(graph, tensors=list(map(placed, graph.tensors))) for graph in model.subgraphs]
    extra = model.extra | {MEMORY_PLAN: {"version": words[0], "subgraph": words[1]}}
    return replace(model, subgraphs=subgraphs, metadata=entries, extra=extra)

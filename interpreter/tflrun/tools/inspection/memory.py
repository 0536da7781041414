"""How much memory a subgraph's activations take."""

from tflparse import ir
from tflrun.prepare.liveness import lifetimes, live_bytes
from tflrun.tools.checking.runtimes.micro import offline_plan
from tflrun.tools.inspection.summary import Memory
from tflrun.tools.survey.parts import TensorView
from tflrun.tools.survey.survey import SurveyedGraph


def activation_memory(model: ir.Model, graph: SurveyedGraph) -> tuple[Memory, dict[int, int]]:
    """Also the bytes alive at each operator."""
    # A compiler for an NPU, such as Vela, hands its operator working space as inputs that nothing writes.
    custom = [op for op in graph.operators if op.operator.name == "CUSTOM"]
    scratch = {x.index for op in custom for x in op.inputs if x and x.kind == "empty"}
    activations = [x for x in graph.values if x.kind in ("input", "computed") or x.index in scratch]
    sizes = {value.index: value.nbytes or 0 for value in activations}
    operators = [graph.subgraph.operators[index] for index in graph.order]
    steps = [each.inputs + each.outputs for each in operators]
    lives = lifetimes(graph.subgraph.inputs, steps, graph.subgraph.outputs)
    totals = live_bytes(lives, lambda index: sizes.get(index, 0), len(operators))
    if scratch and (offsets := _planned(model, graph.index, activations)):
        arena = max(offset + sizes[index] for index, offset in offsets.items())
        planned = live_bytes(lives, lambda index: sizes[index] if index in offsets else 0, len(operators))
        totals = [total - max(inside - arena, 0) for total, inside in zip(totals, planned, strict=True)]
    live = dict(zip(graph.order, totals, strict=True))
    busiest = max(live, key=live.__getitem__, default=None)
    memory = Memory(
        sum(sizes.values()) if busiest is None else live[busiest],
        busiest,
        sum(value.nbytes is None and value.type != "RESOURCE" for value in activations),
        sum(value.nbytes or 0 for value in graph.values if value.kind == "variable"),
    )
    return memory, live


def _planned(model: ir.Model, subgraph: int, values: list[TensorView]) -> dict[int, int]:
    """Where the model itself places tensors in the arena. Vela's scratch tensors overlap all the others."""
    earlier = sum(len(each.tensors) for each in model.subgraphs[:subgraph])
    offsets = (offline_plan(model) or [])[earlier:]
    return {x.index: offsets[x.index] for x in values if x.index < len(offsets) and offsets[x.index] >= 0}

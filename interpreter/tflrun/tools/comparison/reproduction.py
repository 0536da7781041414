"""Withholds a verdict that would rest on arithmetic which is not the target's, or on chance."""

from tflrun.engine.support import RANDOM_OPERATORS, is_quantized, unmatched_kind, unmatched_operators
from tflrun.entry import EntryPoint
from tflrun.model import Model
from tflrun.tools.comparison.formats import is_one_model
from tflrun.tools.comparison.result import Comparison, Layer


def as_far_as_reproduced(found: Comparison, subject: Model, reference: Model) -> Comparison:
    if not found.passed and (source := _source_of_chance(subject) or _source_of_chance(reference)):
        return found._replace(outcome="undecided", reasons=[f"{source} has no seed, so no two calls agree"])
    doubts = list(dict.fromkeys(filter(None, (doubt(subject, reference), doubt(reference, subject)))))
    if not doubts:
        return found
    # From the first such operator on, to see no error is not to know that there is none.
    layers = found.layers
    ours, theirs = _unmatched_results(subject), _unmatched_results(reference)

    def is_unmatched(layer: Layer) -> bool:
        sides = (ours, layer.index), (theirs, layer.reference_index)
        return any(index in graphs[min(layer.subgraph, len(graphs) - 1)] for graphs, index in sides)

    start = next((at for at, layer in enumerate(layers) if is_unmatched(layer)), 0)
    unseen = {x.label: x for x in layers[start:] if not x.accumulated.max_error and x.operator != "input"}
    found = found._replace(
        layers=[layer for layer in layers if layer.label not in unseen], unpaired=[*found.unpaired, *unseen]
    )
    # Two targets differ only in their arithmetic, so from there on an error may be ours.
    is_unsure = found.first in layers[start:] and is_one_model(subject, reference)
    if found.passed or is_unsure:
        return found._replace(passed=False, outcome="undecided", reasons=doubts)
    return found._replace(warnings=[*found.warnings, *doubts])


def _source_of_chance(model: Model) -> str | None:
    for operator in (operator for graph in model.ir.subgraphs for operator in graph.operators):
        if operator.name in RANDOM_OPERATORS and not any(map(operator.options.get, ("seed", "seed2"))):
            return operator.name
    return None


def doubt(model: EntryPoint, other: EntryPoint) -> str | None:
    target = model.runtime.target
    if unmatched := unmatched_operators(model.runtime):
        return f"tflrun does not reproduce target {target!r} for {', '.join(unmatched)}"
    is_float = not any(
        is_quantized(x) for each in (model, other) for graph in each.ir.subgraphs for x in graph.tensors
    )
    if is_float and target != other.runtime.target:
        return "a target chooses the arithmetic of quantised operators only, and there are none"
    return None


def _unmatched_results(model: Model) -> list[set[int]]:
    """For each subgraph, what the operators write that are not reproduced."""
    return [
        {index for op in graph.operators if unmatched_kind(model.runtime, graph, op) for index in op.outputs}
        for graph in model.ir.subgraphs
    ]

"""`diff_models`: what changed between two models."""

from collections.abc import Hashable, Iterator

from tflparse import Limits, ir
from tflparse.arguments import checked
from tflparse.formats.lifting import UNKNOWN_PREFIX
from tflparse.limits import DEFAULT_LIMITS
from tflparse.options import OPTIONS_UNIONS
from tflrun.engine.collector import collection_paused
from tflrun.model import Model, Source, read_pair
from tflrun.tools.diffing.attachments import file_changes, metadata_changes, outdated_metadata
from tflrun.tools.diffing.changes import Change, ModelDiff, Subject, listed
from tflrun.tools.diffing.facts import model_facts
from tflrun.tools.diffing.plans import with_plans_spread
from tflrun.tools.diffing.sides import Sides
from tflrun.tools.diffing.subgraphs import SubgraphDiff
from tflrun.tools.survey.survey import read_model


@checked
def diff_models(
    a: Model | Source,
    b: Model | Source,
    *,
    format: str | None = None,
    limits: Limits = DEFAULT_LIMITS,
    member: str | None = None,
) -> ModelDiff:
    """List what changed from model `a` to model `b`. Neither is prepared or run, so neither need be valid.

    The graphs are aligned, and how they are stored does not count: the format, the indices of tensors,
    buffers and subgraphs, or which valid order the operators have. `member` serves each that needs one.
    """
    with collection_paused():
        models = read_pair(lambda source, chosen: read_model(source, format, limits, chosen), a, b, member)
        return _diff(*with_plans_spread(*models), limits)


def _diff(first: ir.Model, second: ir.Model, limits: Limits) -> ModelDiff:
    sides = Sides(first, second, limits)
    subgraphs = SubgraphDiff(sides)
    changes = [
        *Subject("model").changes(model_facts(first), model_facts(second)),
        *_shared_once(subgraphs.changes, sides),
        *metadata_changes(first, second, limits),
        *file_changes(first, second, limits),
    ]
    notes = [f"{side}: {note}" for side, model in (("A", first), ("B", second)) for note in _unread(model)]
    outdated = list(outdated_metadata(first, second, subgraphs.graphs.values()))
    if changes:  # of which that is a consequence
        return ModelDiff(False, changes, notes + [each.text for each in outdated])
    if not outdated and any(each.is_reordered for each in subgraphs.graphs.values()):
        notes.append("the operators run in another valid order, which may need another arena")
    return ModelDiff(not outdated, outdated, notes)


def _shared_once(changes: list[Change], sides: Sides) -> Iterator[Change]:
    """Tensors that share their data, as a language model's signatures do, have one line for one change."""
    groups: dict[Hashable, list[Change]] = {}
    for position, change in enumerate(changes):
        key: Hashable = position
        if change.kind in ("weights", "quantization", "type", "shape") and change.a and change.b:
            (one, first), (other, second) = sides.first.at(change.a), sides.second.at(change.b)
            if first.digest and second.digest:
                key = change.kind, one.buffer, other.buffer, repr(change.details)
        groups.setdefault(key, []).append(change)
    for change, *others in groups.values():
        if others:
            details = change.details | {"shared_with": [(each.a, each.b) for each in others]}
            change = change._replace(details=details, text=f"{change.text} (in {len(others) + 1:,} tensors)")
        yield change


def _unread(model: ir.Model) -> Iterator[str]:
    """What the IR lacks of the file may differ unseen."""
    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors]
    operators = [operator for graph in model.subgraphs for operator in graph.operators]
    unknown = [
        *model.unknown_fields,
        *(
            f"the options of {x.label}"
            for x in operators
            if any(f"{u}_type" in x.extra for u in OPTIONS_UNIONS)
        ),
        *(
            f"quantisation {x.quantization.details_type}"
            for x in tensors
            if x.quantization and x.quantization.details_type.startswith(UNKNOWN_PREFIX)
        ),
    ]
    if unknown:
        yield f"not compared, since our tables lack it: {listed(list(dict.fromkeys(unknown)))}"
    if count := sum("external_buffer" in tensor.extra for tensor in tensors):
        yield f"not compared, since its file could not be read: the external data of {count:,} of its tensors"
    if model.bundle and len(model.bundle.members) > 1:
        yield f"of the bundle's members, only {model.bundle.chosen!r} is compared"

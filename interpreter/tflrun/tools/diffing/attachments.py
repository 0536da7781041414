"""The changes in what a model carries beside its graphs: metadata and packed files."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress

from tflparse import Limits, ParseError, UnsupportedError, ir
from tflparse.formats.binary.reader import BinaryReader
from tflparse.formats.containers.archive import Archive
from tflparse.formats.schema import load_schema
from tflparse.limits import enforce_unpacking
from tflparse.references import MEMORY_PLAN
from tflrun.tools.diffing.changes import Change, Subject, data_text
from tflrun.tools.diffing.facts import Facts, flattened
from tflrun.tools.diffing.graphs import GraphDiff
from tflrun.tools.diffing.matching import paired_by
from tflrun.tools.diffing.plans import SPREAD_PLAN

_COMPRESSION = "COMPRESSION_METADATA"
# What some entries count on, so that the same bytes may come to mean another thing.
_COUNTS_ON = {
    MEMORY_PLAN: ("indices of tensors", "order of operators"),
    SPREAD_PLAN: ("order of operators",),
    _COMPRESSION: ("indices of tensors",),
    "model_control_dependencies": ("indices of operators",),
    "ONE_op_table": ("indices of operators",),
}
Entries = dict[tuple[str, int], bytes]  # by name, and the number of namesakes before it


def metadata_changes(first: ir.Model, second: ir.Model, limits: Limits) -> Iterator[Change]:
    one, other = _entries(first), _entries(second)
    yield from _named_changes("metadata", "metadata", one, other, limits)
    if (_COMPRESSION, 0) in one.keys() & other.keys():
        tables = Subject("the value tables of compressed tensors")
        yield from tables.changes(_loose_buffers(first), _loose_buffers(second), "weights")


def file_changes(first: ir.Model, second: ir.Model, limits: Limits) -> Iterator[Change]:
    """An archive's order, dates and compression do not count."""
    archives = bytes(first.packed_files), bytes(second.packed_files)
    if archives[0] == archives[1]:
        return
    try:
        one, other = (_files(archive, limits) for archive in archives)
    except (ParseError, UnsupportedError):
        subject = Subject("unreadable packed files")
        yield from subject.changes({"data": archives[0]}, {"data": archives[1]}, "file")
    else:
        yield from _named_changes("file", "packed file", one, other, limits)


def outdated_metadata(first: ir.Model, second: ir.Model, graphs: Collection[GraphDiff]) -> Iterator[Change]:
    """Entries that have stayed the same, while what they count on has not."""
    one, other = _entries(first), _entries(second)
    kept = [key[0] for key in one if key[0] in _COUNTS_ON and one[key] == other.get(key)]
    moves = {move for each in graphs for move in _moves(each)} if kept else set()
    for name in kept:
        if upset := [each for each in _COUNTS_ON[name] if each in moves]:
            text = f"it is the same, but not the {' or the '.join(upset)}"
            yield Subject(f"metadata {name!r}", name).change("metadata", {}, text)


def _named_changes(kind: str, noun: str, one: Entries, other: Entries, limits: Limits) -> Iterator[Change]:
    def subject(key: tuple[str, int]) -> Subject:
        return Subject(f"{noun} {key[0]!r}", key[0])

    left = [list(one), list(other)]
    for key, _ in paired_by(left, lambda key: key):
        if one[key] != other[key]:
            yield from subject(key).changes(*_entry_facts(key[0], (one[key], other[key]), limits), kind)
    for old, new in paired_by(left, one.get, other.get):
        yield subject(old).change(kind, {"name": (old[0], new[0])}, f"renamed {new[0]!r}")
    yield from (subject(key).lone(kind, False, data_text(one[key])) for key in left[0])
    yield from (subject(key).lone(kind, True, data_text(other[key])) for key in left[1])


def _moves(graphs: GraphDiff) -> Iterator[str]:
    is_moved = graphs.first.number != graphs.second.number
    for noun, pairs in ("tensors", graphs.tensors), ("operators", graphs.operators):
        if is_moved or any(one != other for one, other in pairs):
            yield f"indices of {noun}"
    if graphs.is_reordered:
        yield "order of operators"


def _loose_buffers(model: ir.Model) -> Facts:
    holders: list[ir.Metadata | ir.Tensor] = [*model.metadata]
    holders += (tensor for graph in model.subgraphs for tensor in graph.tensors)
    held = {holder.buffer for holder in holders}
    return flattened({f"buffer {at}": data for at, data in enumerate(model.buffers) if at not in held})


def _entries(model: ir.Model) -> Entries:
    entries: Entries = {}
    seen: Counter[str] = Counter()
    data = {at: bytes(model.data(ir.Tensor(buffer=at))) for at in {entry.buffer for entry in model.metadata}}
    for entry in model.metadata:
        entries[entry.name, seen[entry.name]] = data[entry.buffer]
        seen[entry.name] += 1
    return entries


def _entry_facts(name: str, both: tuple[bytes, bytes], limits: Limits) -> tuple[Facts, Facts]:
    """By field where those account for the difference, and else as bytes."""
    schema = load_schema("metadata")
    if name == "TFLITE_METADATA" and all(data[4:8] == schema.identifier for data in both):
        with suppress(ParseError):
            readers = [BinaryReader(memoryview(data), schema, limits, len(data)) for data in both]
            first, second = (flattened(reader.root()) for reader in readers)
            if first != second and not any(reader.unknown_fields for reader in readers):
                return first, second
    return {"data": both[0]}, {"data": both[1]}


def _files(data: bytes, limits: Limits) -> Entries:
    if not data:
        return {}
    archive = Archive(data, "the archive packed into the model")
    enforce_unpacking(sum(archive.sizes.values()), len(data), limits, "the files packed into the model")
    return {(name, 0): archive.read(name, limits) for name in archive.sizes}

"""The changes in what a model carries beside its graphs: metadata and packed files."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import pairwise

from tflparse import Limits, ParseError, UnsupportedError, ir
from tflparse.formats.binary.reader import BinaryReader
from tflparse.formats.containers.archive import Archive
from tflparse.formats.schema import load_schema
from tflparse.limits import enforce_unpacking
from tflrun.tools.diffing.changes import Change, Subject, lone
from tflrun.tools.diffing.facts import Facts, flattened
from tflrun.tools.diffing.flow import OPERATOR
from tflrun.tools.diffing.graphs import GraphDiff
from tflrun.tools.diffing.plans import PLAN, SPREAD_PLAN

_COMPRESSION = "COMPRESSION_METADATA"
# What some entries count on, so that the same bytes may come to mean another thing.
_COUNTS_ON = {
    PLAN: ("indices of tensors", "order of operators"),
    SPREAD_PLAN: ("order of operators",),
    _COMPRESSION: ("indices of tensors",),
    "model_control_dependencies": ("indices of operators",),
    "ONE_op_table": ("indices of operators",),
}
Entries = dict[tuple[str, int], bytes]  # by name, and the number of namesakes before it


def metadata_changes(
    first: ir.Model, second: ir.Model, limits: Limits, graphs: Collection[GraphDiff]
) -> Iterator[Change]:
    one, other = _entries(first), _entries(second)
    moves = {move for each in graphs for move in _moves(each)}
    for key in one | other:
        name = key[0]
        subject = Subject(f"metadata {name!r}")
        if key not in one or key not in other:
            yield _lone("metadata", subject, key in other, name, one.get(key) or other.get(key, b""))
        elif one[key] != other[key]:
            yield from subject.changes(*_entry_facts(name, (one[key], other[key]), limits), "metadata")
        elif name in _COUNTS_ON and (upset := [each for each in _COUNTS_ON[name] if each in moves]):
            yield subject.change("metadata", {}, f"it is the same, but not the {' or the '.join(upset)}")
    if (_COMPRESSION, 0) in one.keys() & other.keys():
        tables = Subject("the value tables of compressed tensors")
        yield from tables.changes(_loose_buffers(first), _loose_buffers(second), "weights")


def _moves(graphs: GraphDiff) -> Iterator[str]:
    is_moved = graphs.first.number != graphs.second.number
    operators = [(one.index, other.index) for one, other in graphs.pairs if one.role == OPERATOR]
    for noun, pairs in ("tensors", graphs.tensors), ("operators", operators):
        if is_moved or any(one != other for one, other in pairs):
            yield f"indices of {noun}"
    if any(before[1] > after[1] for before, after in pairwise(operators)):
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
    if name == "min_runtime_version":
        first, second = ({"text": data.rstrip(b"\0").decode("latin-1")} for data in both)
        return first, second
    schema = load_schema("metadata")
    if name == "TFLITE_METADATA" and all(data[4:8] == schema.identifier for data in both):
        with suppress(ParseError):
            readers = [BinaryReader(memoryview(data), schema, limits, len(data)) for data in both]
            first, second = (flattened(reader.root()) for reader in readers)
            if not any(reader.unknown_fields for reader in readers):
                return first, second
    return {"data": both[0]}, {"data": both[1]}


def file_changes(first: ir.Model, second: ir.Model, limits: Limits) -> Iterator[Change]:
    """An archive's order, dates and compression do not count."""
    archives = bytes(first.packed_files), bytes(second.packed_files)
    if archives[0] == archives[1]:
        return
    try:
        one, other = (_files(archive, limits) for archive in archives)
    except (ParseError, UnsupportedError):
        yield from Subject("unreadable packed files").changes(
            {"data": archives[0]}, {"data": archives[1]}, "file"
        )
        return
    for name in one | other:
        subject = Subject(f"packed file {name!r}")
        if name in one and name in other:
            yield from subject.changes({"data": one[name]}, {"data": other[name]}, "file")
        else:
            yield _lone("file", subject, name in other, name, one.get(name) or other.get(name, b""))


def _files(data: bytes, limits: Limits) -> dict[str, bytes]:
    if not data:
        return {}
    archive = Archive(data, "the archive packed into the model")
    enforce_unpacking(sum(archive.sizes.values()), len(data), limits, "the files packed into the model")
    return {name: archive.read(name, limits) for name in archive.sizes}


def _lone(kind: str, subject: Subject, is_added: bool, name: str, data: bytes) -> Change:
    return lone(kind, is_added, f"{subject.title}: {len(data):,} bytes", details={"name": name})

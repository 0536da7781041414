"""Reads what a device wrote of a model's tensors: a saved trace, files named by index, or a log."""

import json
import math
import os
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from tflparse import InputError, ir
from tflparse.dtypes import numpy_dtype, type_name
from tflparse.files import FilePath, read_file
from tflparse.footprint import is_model
from tflparse.limits import enforce
from tflparse.names import TensorId, UnknownTensor
from tflrun.entry import EntryPoint
from tflrun.prepare import Array, Shape
from tflrun.tools.io.files import naming
from tflrun.tools.io.overwriting import MODEL, Kind
from tflrun.tools.io.traces.calls import Call, calls_of
from tflrun.tools.io.traces.loading import ArrayStore
from tflrun.tools.io.traces.printed import BY_INDEX, Print, read_log, read_lone, values_of
from tflrun.tools.io.traces.printed_values import Held
from tflrun.tools.io.traces.saving import TRACE
from tflrun.tracing import Trace

Dump = dict[TensorId, list[Array]]  # each tensor's values in order; flat where the files give no shape

_TEXT = (".txt", ".csv", ".tsv", ".log", ".hex")
_SOURCE = (".h", ".c", ".cc", ".inc")
# 12.bin, 0012.raw, tensor_12.npy, #12; 1_12.bin in subgraph 1; 1_12.0.bin in its first iteration.
_FILE = re.compile(
    r"(?:[a-z]+[-_]?|#)?(?:(?P<subgraph>\d{1,9})[_:])?(?P<index>\d{1,9})(?:\.(?P<iteration>\d{1,9}))?"
    rf"(?:\.(?:bin|raw|dat|npy)|{'|'.join(map(re.escape, _TEXT + _SOURCE))})?",
    re.ASCII | re.IGNORECASE,
)
_TEXT_OF_A_TENSOR = re.compile(r"(t|tensor|out|output|layer)?[-_#]?\d", re.IGNORECASE)
_SCRATCH_TENSORS = 16  # the most that LiteRT adds for an operator, numbered after the file's own
_BYTES_FOR_A_CHARACTER = 32  # what text takes once it is split into words


def is_dump(path: FilePath) -> bool:
    """Rather than a model."""
    name = os.fsdecode(path)
    if os.path.isdir(name):
        return not os.path.exists(os.path.join(name, "metadata", "MANIFEST"))  # an nnpackage
    if name.lower().endswith(".npz") or not os.path.isfile(name):
        return name.lower().endswith((".npz", *_TEXT))
    with open(name, "rb") as file:
        head = file.read(1 << 16).replace(b"\0", b"").decode("ascii", "replace")
    return (name.lower().endswith(_TEXT) or bool(BY_INDEX.search(head))) and not is_model(name)


def _compared_files(path: str) -> Iterable[str]:
    if not is_dump(path):
        return MODEL.files(path)
    if not os.path.isdir(path):
        return [path]
    numbered = [entry.path for entry in os.scandir(path) if _FILE.fullmatch(entry.name)]
    return [*TRACE.files(path), *numbered]


MODEL_OR_DUMP = Kind(_compared_files, path=MODEL.path)


def dump_of(trace: Trace) -> Dump:
    """What the operators wrote, rather than what overrode it."""
    dump: Dump = {}
    for record in trace.records:
        if record.origin != "override" or record.tensor not in dump:
            dump.setdefault(record.tensor, []).append(record.value)
    return dump


def read_calls(source: Trace | FilePath, entry: EntryPoint) -> list[Call]:
    """Only a log holds more than one."""
    if not isinstance(source, Trace):
        with naming(source):
            if not (os.path.isdir(source) or os.fsdecode(source).lower().endswith(".npz")):
                return _read_log(source, entry)
            store = ArrayStore(source, entry.limits)
            if (trace := store.trace()) is None:
                return [Call(_read_files(store, entry), {})]
        source = trace
    return [Call({tensor: list(map(Held, values)) for tensor, values in dump_of(source).items()}, {})]


def _text(data: bytes, entry: EntryPoint) -> str:
    enforce(
        "total_bytes", _BYTES_FOR_A_CHARACTER * len(data), entry.limits.total_bytes, "bytes to read a log"
    )
    # A serial line gives stray bytes, zeros among them, so only a mark can say that the text is wide.
    encoding = json.detect_encoding(data) if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return data.decode(encoding, "replace")


def _read_log(path: FilePath, entry: EntryPoint) -> list[Call]:
    prints = []
    for found in read_log(_text(bytes(read_file(path)), entry), entry):
        with naming(found.place):
            prints += [found] * _is_data(found.tensor, entry)
    if not prints:
        raise InputError("no line names a tensor and gives its values, as 'tensor 12: -128 3 5' would")
    return calls_of(list(zip(prints, values_of(prints), strict=True)), entry)


class _Place(NamedTuple):
    tensor: TensorId
    iteration: float  # a bare index is the last


def _read_files(store: ArrayStore, entry: EntryPoint) -> dict[TensorId, list[Held]]:
    files: dict[_Place, str] = {}
    notes, ends = [], _ends_by_position(store.names, entry)
    for name in store.names:
        # Beside the tensors may lie notes, such as run2.txt.
        if name.lower().endswith(_TEXT + _SOURCE) and not (name in ends or _TEXT_OF_A_TENSOR.match(name)):
            notes.append(name)
            continue
        place = ends.get(name) or _place(name, entry, by_name=not store.suffix)
        if place and files.setdefault(place, name) != name:
            raise InputError(f"{files[place]} and {name} are both tensor {entry.names.label(place.tensor)}")
    if not files:
        raise InputError(
            "it has no manifest, and nothing named by a tensor's index, as 12.bin or 12.txt would be"
            + "".join(f"; if {name} is a log, give that file" for name in notes[:1])
        )
    held: dict[_Place, Held] = {}
    prints: dict[_Place, Print] = {}
    for place, name in files.items():
        if store.suffix and name.lower().endswith(_TEXT + _SOURCE):
            with naming(name):
                prints[place] = read_lone(
                    _text(store.content(name).tobytes(), entry), place.tensor, entry, name
                )
        else:
            tensor = entry.ir.subgraphs[place.tensor[0]].tensors[place.tensor[1]]
            value = store.read(name, _unpacked_type(tensor), None)
            is_planar = value.ndim == 4 and (value.shape[0], *value.shape[2:], value.shape[1]) == tensor.shape
            held[place] = Held(value.reshape(-1) if is_planar else value, None, value.ndim == 1)
    prints = {place: found for place, found in prints.items() if found.rows}
    held |= zip(prints, values_of(list(prints.values())), strict=True)
    dump: dict[TensorId, list[Held]] = {}
    for place in sorted(held):
        dump.setdefault(place.tensor, []).append(held[place])
    return dump


def _ends_by_position(names: Sequence[str], entry: EntryPoint) -> dict[str, _Place]:
    """output_0.bin is the first output, as in a log, unless the numbers of such files may be tensors'."""
    subgraph = entry.names.entry
    places: dict[str, _Place] = {}
    written = {index for operator in entry.ir.subgraphs[subgraph].operators for index in operator.outputs}
    named = {*entry.names.by_id.values(), *dict(entry.names.aliases)}
    for side, operands in ("input", entry.input_operands), ("output", entry.output_operands):
        ends = [operand.index for operand in operands]
        alike = (name for name in names if re.fullmatch(rf"(?i){side}[-_]?\d+(\.[a-z]+)?", name))
        numbers = {x: int(found["index"]) for x in alike if x not in named and (found := _FILE.fullmatch(x))}
        if all(at < len(ends) and (at == ends[at] or at not in {*ends, *written}) for at in numbers.values()):
            places |= {name: _Place((subgraph, ends[at]), math.inf) for name, at in numbers.items()}
    return places


def _place(name: str, entry: EntryPoint, by_name: bool) -> _Place | None:
    """The tensor and the iteration that a file holds."""
    if by_name and not name.isdecimal():
        with suppress(UnknownTensor):
            tensor = entry.names.resolve(name)
            return _Place(tensor, math.inf) if _is_data(tensor, entry) else None
    if not (match := _FILE.fullmatch(name)):
        return None
    tensor = int(match["subgraph"] or entry.names.entry), int(match["index"])
    with naming(name):
        return _Place(tensor, float(match["iteration"] or math.inf)) if _is_data(tensor, entry) else None


def _is_data(tensor: TensorId, entry: EntryPoint) -> bool:
    """Not a resource's handle, nor scratch that a runtime has added."""
    subgraph, index = tensor
    for graph in entry.ir.subgraphs[subgraph : subgraph + 1]:
        if index < len(graph.tensors):
            return graph.tensors[index].type not in ("RESOURCE", "VARIANT")
        if index < len(graph.tensors) + _SCRATCH_TENSORS * len(graph.operators):
            warnings.warn(
                f"the model has {len(graph.tensors):,} tensors, and those that the dump numbers after them "
                "are left out as the runtime's scratch",
                stacklevel=2,
            )
            return False
    raise UnknownTensor(f"there is no tensor {entry.names.label(tensor)}")


def _unpacked_type(tensor: ir.Tensor) -> str:
    return "STRING" if tensor.type == "STRING" else type_name(numpy_dtype(tensor.type))


def shaped_like(value: Array, shape: Shape, label: str) -> Array:
    if value.size != math.prod(shape):
        raise InputError(
            f"tensor {label} has {math.prod(shape):,} values in the model, as {list(shape)}, "
            f"but {value.size:,} in the dump"
        )
    if value.squeeze().ndim > 1 and value.squeeze().shape != value.reshape(shape).squeeze().shape:
        raise InputError(
            f"tensor {label} has shape {list(shape)} in the model, but {list(value.shape)} in the dump"
        )
    return value.reshape(shape)

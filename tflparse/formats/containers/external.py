"""Weights that a TFLite model keeps in files beside it, or in its bundle."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from tflparse.errors import ParseError
from tflparse.files import may_name_a_host, read_file
from tflparse.ir import Model
from tflparse.limits import Limits, enforce

_PLAIN_PACKINGS = (None, "", "unpacked")


def files_in(folder: str) -> Callable[[str], memoryview | None]:
    read = cache(read_file)
    return lambda name: read(path) if (path := _file_inside(folder, name)) else None


def load_external_buffers(model: Model, find: Callable[[str], memoryview | None], limits: Limits) -> None:
    """Turn each external buffer that can be read into an ordinary one.

    `find` gives the same view for every name of one file.
    A tensor whose bytes are out of reach keeps `external_buffer` in its `extra`, and has no data.
    """
    names = [group["name"] for group in model.extra.get("external_buffer_groups", ())]
    inside = len(model.buffers)
    entries = {entry["id"]: entry for entry in model.extra["external_buffers"]}
    find = cache(find)
    unspent: dict[int, int] = {}  # of each file's length: what is taken beyond it is repeated data
    repeated = 0

    @cache
    def buffer_index(identifier: int) -> int | None:
        nonlocal repeated
        entry = entries.get(identifier)
        if not entry or entry["group"] >= len(names) or entry["packing"] not in _PLAIN_PACKINGS:
            return None
        data = find(names[entry["group"]] or "")
        if data is None or entry["offset"] + entry["length"] > len(data):
            return None
        left = unspent.get(id(data), len(data)) - entry["length"]
        unspent[id(data)], repeated = max(left, 0), repeated + max(-left, 0)
        model.source_bytes += entry["length"] + min(left, 0)
        enforce("expanded_bytes", repeated, limits.expanded_bytes, "bytes of repeated external data")
        model.buffers.append(data[entry["offset"] : entry["offset"] + entry["length"]])
        return len(model.buffers) - 1

    tensors = [tensor for subgraph in model.subgraphs for tensor in subgraph.tensors]
    # New buffers must not give data to tensors whose index is out of range.
    without_data = [tensor for tensor in tensors if tensor.buffer >= len(model.buffers)]
    if without_data:
        model.buffers.append(b"")
    for tensor in without_data:
        tensor.buffer = len(model.buffers) - 1
    for tensor in tensors:
        if "external_buffer" in tensor.extra:
            with suppress(ParseError):
                if (index := buffer_index(tensor.extra["external_buffer"])) is not None:
                    tensor.buffer = index
                    del tensor.extra["external_buffer"]
    model.outside_buffers += tuple(range(inside + bool(without_data), len(model.buffers)))
    if not any("external_buffer" in tensor.extra for tensor in tensors):
        del model.extra["external_buffers"]
        model.extra.pop("external_buffer_groups", None)


def _file_inside(folder: str, name: str) -> str | None:
    """The real path of a regular file, provided that it lies in the folder or below it."""
    if may_name_a_host(name) or os.path.isabs(name) or not os.path.isfile(os.path.join(folder, name)):
        return None
    path = os.path.realpath(os.path.join(folder, name))
    return path if path.startswith(os.path.join(os.path.realpath(folder), "")) else None

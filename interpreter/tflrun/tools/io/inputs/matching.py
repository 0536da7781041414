"""Pairs files, and the arrays in them, with a model's inputs or outputs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tflparse import InputError
from tflparse.files import read_file
from tflparse.listing import listed
from tflparse.names import UnknownTensor
from tflrun.grouping import grouped
from tflrun.tools.io.files import naming
from tflrun.tools.io.inputs.preparation import Preparation, Reading
from tflrun.tools.io.inputs.reading import kind_of, read_value
from tflrun.tools.io.ports import Port, Ports

if TYPE_CHECKING:
    from tflrun.tools.io.npz import Npz
    from tflrun.tools.io.traces.ends import TracedEnds


class FileArgument(NamedTuple):
    """A file, written as `[NAME=]PATH[:KEY]`."""

    path: str
    name: str | None = None  # of the tensor that it is for
    key: str | None = None  # of an array in a .npz archive

    @staticmethod
    def parse(text: str) -> FileArgument:
        """Names and paths may hold `=` and `:` themselves, so the split that finds a file wins."""
        named = [(text[:at], text[at + 1 :]) for at, char in enumerate(text) if char == "="]
        splits = [(None, text), *named]
        for name, rest in splits:
            if os.path.exists(rest):
                return FileArgument(rest, name)
            path, colon, key = rest.partition(".npz:")
            if colon and os.path.exists(f"{path}.npz"):
                return FileArgument(f"{path}.npz", name, key)
        name, path = splits[bool(named)]
        return FileArgument(path, name)


class Match(NamedTuple):
    port: Port
    path: str
    reading: Reading
    key: str | None = None  # of the array in a .npz archive


def match_files(sources: Iterable[FileArgument], ports: Ports, how: Preparation) -> list[Match]:
    """Named files are placed first. The others fill the free places in order."""
    matches: dict[int, Match] = {}
    ordered = sorted(sources, key=lambda source: source.name is None)
    for number, source in enumerate(ordered):
        free = [port for port in ports.all if port.index not in matches]
        receivers = _receivers(free, len(ordered) - number)
        if source.name is not None:
            receivers = [ports.find(source.name)]
        with naming(source.path):
            for match in _read(source, receivers, free, ports, how):
                if (earlier := matches.setdefault(match.port.index, match)) is not match:
                    raise InputError(f"{match.port} is given twice; {earlier.path} has it too")
    return sorted(matches.values(), key=lambda match: match.port.position)


def _receivers(free: list[Port], count: int) -> list[Port]:
    """As in `invoke`, inputs that have a value of their own are passed over when the count says so."""
    required = [port for port in free if not port.is_optional]
    return required if count == len(required) else free


def _read(
    source: FileArgument, receivers: list[Port], free: list[Port], ports: Ports, how: Preparation
) -> Iterator[Match]:
    archive = None
    if not os.path.isdir(source.path):
        data = read_file(source.path)
        if kind_of(source.path, data) != "npz":
            first = _first(receivers, ports)
            yield Match(first, source.path, read_value(source.path, first, how, data))
            return
        from tflrun.tools.io.npz import Npz

        archive = Npz(bytes(data))
    from tflrun.tools.io.traces.ends import traced_ends

    is_chosen = source.name is not None or source.key is not None
    chosen = _first(receivers, ports) if is_chosen else None
    is_array = archive and source.key in archive.keys
    if not is_array and (ends := traced_ends(source.path, archive, ports.model, ports.limits)):
        yield from _from_trace(source, ends, chosen, free, ports)
    elif archive:
        yield from _from_archive(source, archive, chosen, free, ports)
    else:
        raise InputError("this is a folder, and holds no saved trace")


def _first(receivers: list[Port], ports: Ports) -> Port:
    if not receivers:
        raise InputError(f"no {ports.side} is left for this file: the model has {len(ports.all)}")
    return receivers[0]


def _from_trace(
    source: FileArgument, ends: TracedEnds, chosen: Port | None, free: list[Port], ports: Ports
) -> Iterator[Match]:
    """A trace holds more than is wanted, so it gives way to the files before it."""
    if chosen:
        tensors = {chosen: ends.require(chosen, source.key)}
    else:
        distinct = {port.index: port for port in free}.values()  # a model may list a tensor twice
        tensors = {port: tensor for port in distinct if (tensor := ends.find(port))}
        if free and not tensors:
            raise InputError(f"the trace has no value for {ports.listing(free)}")
    for port, tensor in tensors.items():
        yield Match(port, source.path, ends.read(tensor, port), str(tensor[1]))


def _from_archive(
    source: FileArgument, archive: Npz, chosen: Port | None, free: list[Port], ports: Ports
) -> Iterator[Match]:
    if ports.side == "input" and not ports.all:  # the test data of a model that needs no input
        return
    first = chosen or _first(free, ports)
    if source.key is not None:
        pairs = {source.key: first}
    elif source.name is not None:
        pairs = {archive.keys[0] if len(archive.keys) == 1 else first.name: first}
    else:
        pairs = by_name(archive.keys, ports)
    is_guess = not pairs and len(archive.keys) > 1 and not _are_numbered(archive.keys)
    for key, port in (pairs or by_position(archive.keys, free, ports)).items():
        steps = [f"array {key!r}, taken by its position"] if is_guess else []
        yield Match(port, source.path, Reading(archive.array(key, ports.limits), steps), key)


def by_name(keys: Sequence[str], ports: Ports) -> dict[str, Port]:
    pairs = {}
    for key in keys:
        try:
            pairs[key] = ports.find(key)
        except UnknownTensor:
            continue  # an archive may hold other things too
    return pairs


def by_position(keys: Sequence[str], free: list[Port], ports: Ports) -> dict[str, Port]:
    receivers = _receivers(free, len(keys))
    if len(keys) > len(receivers):
        names = (name for name, _ in grouped(ports.all, lambda port: port.name, lambda _: None))
        raise InputError(
            f"none of its arrays ({listed(map(repr, keys), 20)}) is named after an {ports.side} "
            f"({listed(map(repr, names), 20)}); choose one as FILE.npz:KEY"
        )
    ordered = [f"arr_{number}" for number in range(len(keys))] if _are_numbered(keys) else keys
    return dict(zip(ordered, receivers, strict=False))


def _are_numbered(keys: Sequence[str]) -> bool:
    """Whether `np.savez` chose the keys."""
    return set(keys) == {f"arr_{number}" for number in range(len(keys))}

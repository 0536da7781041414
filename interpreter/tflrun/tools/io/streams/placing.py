"""Pairs long files and arrays with a model's inputs or outputs, without reading them."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tflparse import InputError
from tflparse.names import TensorKey
from tflrun.prepare import Array
from tflrun.tools.io.files import naming
from tflrun.tools.io.inputs.matching import FileArgument, by_name, by_position
from tflrun.tools.io.inputs.reading import kind_of
from tflrun.tools.io.npz import Npz
from tflrun.tools.io.ports import Port, Ports
from tflrun.tools.io.streams.pieces import open_data

Given = FileArgument | Array
ROW_KEYS = ("file", "time", "problem")  # what saved rows hold beside the outputs


def parsed(inputs: Sequence[Any]) -> list[tuple[TensorKey | None, Given]]:
    """Paths and arrays, by position or in one mapping, each with the name of its tensor, if given."""
    is_named = len(inputs) == 1 and isinstance(inputs[0], Mapping)
    pairs: list[tuple[TensorKey | None, Given]] = []
    for key, value in inputs[0].items() if is_named else ((None, value) for value in inputs):
        if isinstance(value, str | os.PathLike):
            given = FileArgument.parse(os.fspath(value))
            key = given.name if key is None else key
        else:
            given = _array(value)  # type: ignore[assignment]
        pairs.append((key, given))
    return pairs


def _array(value: Any) -> Array:
    try:
        return np.asarray(value)
    except ValueError as error:
        raise InputError(f"the rows are not an array: {error}") from None


def placed(sources: Sequence[tuple[TensorKey | None, Given]], ports: Ports) -> dict[Port, Given]:
    """Named ones are placed first, and the others fill the free places in order. An archive may fill many."""
    places: dict[Port, Given] = {}
    for key, source in sorted(sources, key=lambda pair: pair[0] is None):
        port = None if key is None else ports.find(key)
        free = [each for each in ports.required or ports.all if each not in places]
        with naming(source.path if isinstance(source, FileArgument) else "an array"):
            if not (port or free):
                raise InputError(f"no {ports.side} is left for it: the model has {len(ports.all)}")
            for receiver, part in _parts(source, port, free, ports):
                if places.setdefault(receiver, part) is not part:
                    raise InputError(f"{receiver} is given twice")
    return dict(sorted(places.items(), key=lambda place: place[0].position))


def _parts(source: Given, port: Port | None, free: list[Port], ports: Ports) -> list[tuple[Port, Given]]:
    if not isinstance(source, FileArgument) or source.key is not None or not _is_archive(source.path):
        return [(port or free[0], source)]
    keys = Npz(source.path).keys
    others = [key for key in keys if key not in ROW_KEYS] or keys
    if port:
        pairs = {others[0] if len(others) == 1 else port.name: port}
    else:
        pairs = by_name(keys, ports) or by_position(others, free, ports)
    return [(receiver, source._replace(key=key)) for key, receiver in pairs.items()]


def _is_archive(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open_data(path) as file:
        return kind_of(path, file.read(32)) == "npz"

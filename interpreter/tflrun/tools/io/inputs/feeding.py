"""One call's inputs, from files and at random."""

from collections.abc import Iterable

from tflparse import InputError
from tflrun.entry import EntryPoint
from tflrun.prepare import Array
from tflrun.tools.io.files import naming
from tflrun.tools.io.inputs.generated import random_inputs
from tflrun.tools.io.inputs.matching import Match
from tflrun.tools.io.inputs.preparation import Preparation, as_input
from tflrun.tools.io.ports import Ports


def values_of(files: Iterable[Match], how: Preparation) -> dict[int, Array]:
    """An array of the input's own type for each tensor index."""
    arrays = {}
    for port, path, reading, _ in files:
        with naming(path):
            arrays[port.index] = as_input(reading.array, port, how.quantize)
    return arrays


def other_values(entry: EntryPoint, ports: Ports, given: Iterable[int], seed: int | None) -> dict[int, Array]:
    """Random ones for the inputs that are not given. Without a seed there must be no such input."""
    given = set(given)
    if seed is not None:
        return random_inputs(entry, seed, given=given)
    if missing := [port for port in ports.required if port.index not in given]:
        raise InputError(f"no value is given for {ports.listing(missing)}; use --input FILE or --random")
    return {}


def reading_notes(files: list[Match], how: Preparation) -> list[str]:
    """What was done to the files, in words."""
    is_futile = how.normalizes and not any(file.reading.is_picture for file in files)
    notes = ["--mean and --std apply to pictures only, and no input is one"] * is_futile
    return notes + [f"{x.path} -> {x.port}: {'; '.join(x.reading.steps)}" for x in files if x.reading.steps]

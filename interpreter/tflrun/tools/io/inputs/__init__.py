"""Turns arrays, pictures, recordings, tables and raw files into a model's inputs."""

from __future__ import annotations

import os
from typing import Any

from tflparse import InputError
from tflrun.entry import EntryPoint
from tflrun.prepare import Array
from tflrun.tools.io.files import naming
from tflrun.tools.io.inputs.generated import random_inputs
from tflrun.tools.io.inputs.reading import Preparation, as_input, read_value
from tflrun.tools.io.ports import Ports

__all__ = ["random_inputs", "read_input"]


def read_input(
    entry_point: EntryPoint, path: str | os.PathLike[str], name: str | int | None = None, **preparation: Any
) -> Array:
    """A file as the value of the model's first input, or of the one with that name or tensor index.

    The keywords are those of the command line: `quantize`, `mean`, `std`, `resize`, `layout` and `bgr`.
    """
    ports, how = Ports(entry_point, "input"), Preparation(**preparation)
    if not ports.all:
        raise InputError("the model has no inputs")
    port = ports.all[0] if name is None else ports.find(name)
    with naming(path):
        return as_input(read_value(os.fspath(path), port, how).array, port, how.quantize)

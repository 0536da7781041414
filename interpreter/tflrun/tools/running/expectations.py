"""Holds a model's outputs against the values that they should have."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tflparse import InputError
from tflrun.engine.feeds import to_strings
from tflrun.prepare import Array
from tflrun.tools.differences import Difference, measure, real_values
from tflrun.tools.io.files import naming
from tflrun.tools.io.inputs.matching import FileArgument, match_files
from tflrun.tools.io.inputs.preparation import Preparation
from tflrun.tools.io.ports import Port, Ports

_FLOAT_TOLERANCES = 1e-5, 1e-4  # absolute, relative


class Verdict(NamedTuple):
    outside: int  # how many values are past the tolerance
    first: tuple[int, ...] | None  # the position of the first of them
    atol: float
    rtol: float
    difference: Difference


def check_outputs(
    ports: Ports,
    arrays: Sequence[Array],
    sources: Iterable[FileArgument],
    atol: float | None,
    rtol: float | None,
) -> dict[int, Verdict]:
    """A verdict for each output that the files have values for, by its position."""
    if not ports.all:
        raise InputError("there is no output to hold against the expected values")
    for port, array in zip(ports.all, arrays, strict=True):
        port.shape = array.shape  # for a table or a raw file: the declared shape is only a hint
    verdicts = {}
    for port, path, reading, _ in match_files(sources, ports, Preparation()):
        with naming(f"{path}, for {port}"):
            verdicts[port.index] = judge(arrays[port.position], reading.array, port, atol, rtol)
    return {port.position: verdicts[port.index] for port in ports.all if port.index in verdicts}


def judge(got: Array, want: Array, port: Port, atol: float | None, rtol: float | None) -> Verdict:
    """Tolerances apply to the stored integers if both sides have them, and else to real values."""
    if (1, *want.shape) == got.shape:
        want = want[None]
    if want.dtype.kind == "V" and want.itemsize == got.itemsize and got.dtype != object:
        want = want.view(got.dtype)
    if want.dtype.kind in "SU":
        if got.dtype == object:  # a .npy file keeps no zero bytes at a string's end
            got = got.astype(bytes).astype(object)
        want = np.asarray(to_strings(want))
    quantization = port.tensor.quantization
    difference = measure(got, want, quantization)
    kinds = {got.dtype.kind, want.dtype.kind}
    is_exact = kinds <= set("iub") or "O" in kinds
    if atol is None and rtol is None and not is_exact:
        atol, rtol = (float(quantization.scale.max()), 0) if quantization else _FLOAT_TOLERANCES
    atol, rtol = atol or 0.0, rtol or 0.0
    with np.errstate(all="ignore"):
        if "O" in kinds or (is_exact and not atol and not rtol):
            is_outside = got != want
        else:
            x, y = (real_values(array, None if is_exact else quantization) for array in (got, want))
            is_outside = ~np.isclose(x, y, rtol, atol, equal_nan=True)
    outside = int(np.count_nonzero(is_outside))
    first = tuple(map(int, np.unravel_index(np.argmax(is_outside), got.shape))) if outside else None
    return Verdict(outside, first, atol, rtol, difference)

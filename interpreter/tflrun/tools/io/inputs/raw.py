"""Raw files: a tensor's little-endian values and nothing else, as devices dump them."""

import math

import numpy as np

from tflparse import InputError
from tflrun.tools.io.files import refuse_other_kind
from tflrun.tools.io.inputs.preparation import Preparation, Reading, shaped
from tflrun.tools.io.ports import Port


def read(data: memoryview, port: Port, how: Preparation) -> Reading:
    tensor = port.tensor
    if tensor.type == "STRING":
        return Reading(shaped(np.array([bytes(data)], object), port))
    if tensor.dtype == object:
        raise InputError(f"{port} cannot be read from a file")
    is_dynamic = min(port.shape, default=0) < 0
    count = math.prod(size for size in port.shape if size >= 0)
    fits_floats = len(data) == 4 * count
    holds_floats = how.quantize and tensor.quantization and (is_dynamic or fits_floats)
    dtype = np.dtype(np.float32) if holds_floats else tensor.dtype
    needed = count * dtype.itemsize
    fits = len(data) % needed == 0 if is_dynamic and needed else len(data) == needed
    if not fits or data[:23] == b"version https://git-lfs":
        refuse_other_kind(data, "raw values")
        hint = "; if they are float32, add --quantize" if tensor.quantization and fits_floats else ""
        wanted = f"a multiple of {needed:,}" if is_dynamic else f"{needed:,}"
        raise InputError(f"the file has {len(data):,} bytes, and {port} takes {wanted}{hint}")
    is_bool = tensor.type == "BOOL"
    values = np.frombuffer(data, np.uint8) != 0 if is_bool else np.frombuffer(data, dtype).copy()
    return Reading(shaped(values, port), [f"read as raw {dtype}"])

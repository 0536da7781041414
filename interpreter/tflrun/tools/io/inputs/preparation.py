"""What the readers of inputs share: their options, their result, and fitting an array to a tensor."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tflparse import InputError
from tflparse.arguments import checked
from tflrun.engine.feeds import convert
from tflrun.prepare import Array
from tflrun.tools.io.ports import Port

RESIZES = ("stretch", "crop", "pad", "stretch-plain", "crop-plain", "pad-plain")
LAYOUTS = ("nhwc", "nchw")


class Preparation(NamedTuple):
    """How files become inputs. A picture's values, from 0 to 255, become `(value - mean) / std`."""

    quantize: bool = False  # take floats for quantised inputs
    mean: Sequence[float] | float | None = None  # one, or one for each channel; by default the metadata's
    std: Sequence[float] | float | None = None
    resize: str = "stretch"  # or "crop" the middle, or "pad" with black; with "-plain", not antialiased
    layout: str | None = None  # "nhwc" or "nchw"; by default the input's shape decides
    bgr: bool = False

    @property
    def normalizes(self) -> bool:
        return self.mean is not None or self.std is not None


def preparation_of(keywords: Mapping[str, Any]) -> Preparation:
    """From a caller's keyword arguments."""
    how = checked(Preparation)(**keywords)
    _require_numbers(how.mean, how.std)
    return how


@checked
def _require_numbers(mean: Sequence[float] | float | None, std: Sequence[float] | float | None) -> None:
    for given in (mean, std):
        np.asarray(given, np.float32)


class View(NamedTuple):
    """What an input shows of an upright picture."""

    size: tuple[int, int]  # the picture's width and height
    region: tuple[float, float, float, float]  # left, top, right and bottom; padding lies outside the picture


class Reading(NamedTuple):
    array: Array
    steps: Sequence[str] = ()  # what was done to the file's content, in words
    view: View | None = None

    @property
    def is_picture(self) -> bool:
        return self.view is not None


def as_input(array: Array, port: Port, quantize: bool) -> Array:
    """The array in the input's own type."""
    tensor = port.tensor
    if array.dtype.kind == "V" and array.itemsize == tensor.dtype.itemsize and tensor.dtype.kind == "V":
        array = array.view(tensor.dtype)  # NumPy saves bfloat16 and float8 as plain bytes
    if array.dtype.kind == "f" and array.size and tensor.quantization and not quantize:
        raise InputError(
            f"{port} is quantised, and the values are {array.dtype}; add --quantize to convert them"
        )
    return convert(array, tensor, quantize)


def shaped(values: Array, port: Port) -> Array:
    """A flat run of values in the tensor's shape. It may fill a dynamic size."""
    shape, count = list(port.shape), values.size
    dynamic = [axis for axis, size in enumerate(shape) if size < 0]
    if len(dynamic) > 1 and dynamic[0] == 0:
        shape[dynamic.pop(0)] = 1
    if len(dynamic) > 1:
        raise InputError(f"{port} has several dynamic sizes, which only a .npy file can give")
    fixed = math.prod(size for size in shape if size >= 0)
    if not dynamic and count == fixed:
        return values.reshape(shape)
    if not dynamic or not fixed or count % fixed:
        needed = f"a multiple of {fixed:,}" if dynamic else f"{fixed:,}"
        raise InputError(f"the file has {count:,} values, and {port} takes {needed}")
    return np.reshape(values, [count // fixed if size < 0 else size for size in shape])

"""Seeded random inputs."""

import math
from collections.abc import Collection

import numpy as np

from tflparse import InputError
from tflparse.arguments import checked
from tflparse.dtypes import integer_range
from tflparse.limits import enforce
from tflrun.entry import EntryPoint
from tflrun.prepare import Array, Shape
from tflrun.tools.io.ports import Port, Ports


@checked
def random_inputs(entry_point: EntryPoint, seed: int = 0, *, given: Collection[int] = ()) -> dict[int, Array]:
    """Values for `invoke`, by tensor index, for each input that needs one and is not in `given`.

    Floats lie in [-1, 1), and quantised and 8-bit inputs cover their type. Other integers are 0 or 1, since
    they tend to be indices. A dynamic size is the one that the model declares. An input's values depend only
    on the seed and its position.
    """
    if seed < 0:
        raise InputError(f"the seed must not be negative, as {seed} is")
    ports = Ports(entry_point, "input")
    shapes = {port: _shape(port) for port in ports.required if port.index not in given}
    sizes = [math.prod(shape) * port.tensor.dtype.itemsize for port, shape in shapes.items()]
    enforce("tensor_bytes", max(sizes, default=0), ports.limits.tensor_bytes, "bytes for a random input")
    enforce("total_bytes", sum(sizes), ports.limits.total_bytes, "bytes for the random inputs")
    return {port.index: _values(port, shape, seed).reshape(shape) for port, shape in shapes.items()}


def _shape(port: Port) -> Shape:
    sizes = zip(port.tensor.shape, port.shape, strict=True)
    return tuple(max(size, 1 if declared < 0 else 0) for size, declared in sizes)


def _values(port: Port, shape: Shape, seed: int) -> Array:
    tensor, count, generator = port.tensor, math.prod(shape), np.random.default_rng([seed, port.position])
    if tensor.type == "STRING":
        words = np.array([b"alpha", b"beta", b"gamma"], object)
        return words[generator.integers(len(words), size=count, dtype=np.uint8)]
    if tensor.dtype == object:
        raise InputError(f"{port} cannot be given random values")
    if tensor.dtype.kind in "iub":
        covers_type = tensor.quantization or (tensor.dtype.itemsize == 1 and tensor.type != "BOOL")
        low, high = integer_range(tensor.type) if covers_type else (0, 1)
        return generator.integers(low, high, count, tensor.dtype, endpoint=True)
    values = generator.random(count, np.float32)
    values *= 2
    values -= 1
    return values.astype(tensor.dtype, copy=False)

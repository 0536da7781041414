"""Fourier and Hadamard transforms."""

import math

import numpy as np

from tflparse import UnsupportedError
from tflrun.ops.common.custom_options import integer_option
from tflrun.ops.common.views import require_axes
from tflrun.ops.signal import _kiss_fft
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import HALVES

_SAMPLES = ("FLOAT32", "INT16", "INT32")


def _fft_cost(count: int, length: int) -> dict[str, int]:
    """For `count` samples in all. Lengths with large prime factors cost the most."""
    count = max(count, length)
    return {"work": 4 * count * length.bit_length(), "scratch_bytes": 64 * count + 128 * length}


@operator("RFFT2D", types=("FLOAT32", *HALVES), widens=True)
def rfft2d(op: Op, x: Operand, fft_length: Operand) -> Kernel:
    require_axes(x, 2)
    fft_length.require_shape(2)
    op.output.require_type("COMPLEX64")
    height, width = lengths = fft_length.integers()
    require(min(lengths) > 0, f"FFT lengths {lengths} must be positive")
    shape = (*x.shape[:-2], height, width // 2 + 1)

    def run(x: Array, _: Array) -> Array:
        if x.size == 0:
            return np.zeros(shape, np.complex64)
        # LiteRT works in double too.
        spectrum = np.fft.rfft(x[..., :height, :width].astype(np.float64), width)
        return (spectrum if height == 1 else np.fft.fft(spectrum, height, -2)).astype(np.complex64)

    return op.result(run, shape, **_fft_cost(math.prod(shape[:-1]) * width, height * width))


@operator("CUSTOM:SignalRfft", types=_SAMPLES)
def signal_rfft(op: Op, x: Operand) -> Kernel:
    """The last axis, padded with zeros, becomes its bins' real and imaginary parts in turn."""
    length, rows = _fft_size(op, x)
    require(x.shape[-1] <= length, f"{x.shape[-1]} samples do not fit an FFT of length {length}")
    shape = (*x.shape[:-1], length + 2)

    def run(x: Array) -> Array:
        padded = np.zeros((rows, length), x.dtype)
        padded[:, : x.shape[-1]] = x.reshape(rows, x.shape[-1])
        spectrum = np.fft.rfft(padded).view(np.float32) if x.dtype.kind == "f" else _kiss_fft.rfft(padded)
        return spectrum.reshape(shape)

    return op.result(run, shape, **_fft_cost(rows * length, length))


@operator("CUSTOM:SignalIrfft", types=_SAMPLES)
def signal_irfft(op: Op, x: Operand) -> Kernel:
    length, rows = _fft_size(op, x)
    require(
        x.shape[-1] == length + 2, f"an FFT of length {length} needs {length + 2} values, not {x.shape[-1]}"
    )
    shape = (*x.shape[:-1], length)

    def run(x: Array) -> Array:
        if x.dtype.kind == "f":
            return np.fft.irfft(np.ascontiguousarray(x).view(np.complex64))
        return _kiss_fft.irfft(x.reshape(rows, length // 2 + 1, 2)).reshape(shape)

    return op.result(run, shape, **_fft_cost(rows * length, length))


def _fft_size(op: Op, x: Operand) -> tuple[int, int]:
    """The length of each transform, and how many there are."""
    same_type(x, op.output)
    require_axes(x)
    length = integer_option(op, "fft_length", 2)
    require(length % 2 == 0, f"fft_length {length} must be even")
    if x.type != "FLOAT32" and _kiss_fft.factorize(length // 2)[1] != 1:
        raise UnsupportedError(f"an integer FFT's length can have no prime factor above 5, unlike {length}")
    return length, math.prod(x.shape[:-1])


@operator("CUSTOM:aeq.hadamard_rotation", types=("FLOAT32", *HALVES), widens=True)
def hadamard_rotation(op: Op, x: Operand) -> Kernel:
    """The orthonormal Hadamard transform of each block. LiteRT too ignores `random_binary_vector`."""
    same_type(x, op.output)
    size = integer_option(op, "hadamard_size", 1)
    require(size.bit_count() == 1, f"hadamard_size {size} must be a power of two")
    require(x.rank > 0 and x.shape[-1] % size == 0, f"shape {list(x.shape)} does not end in blocks of {size}")
    norm = np.float32(1 / math.sqrt(size))

    def run(x: Array) -> Array:
        y = x
        for level in range(size.bit_length() - 1):
            a, b = y.reshape(-1, 2, 1 << level).swapaxes(0, 1)
            y = np.stack([a + b, a - b], axis=1)
        return y.reshape(x.shape) * norm

    return op.result(run, x.shape, work=x.size * size.bit_length())

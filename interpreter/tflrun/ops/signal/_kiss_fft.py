"""Real FFTs in int16 or int32, rounded as kissfft's fixed-point build rounds them.

Every stage divides by its radix, so both directions divide by the length. Complex arrays hold their real
and imaginary parts along the first axis, in the sample type, whose sums wrap as they do in C.
"""

import functools
from collections.abc import Callable

import numpy as np

from tflrun.prepare import Array

RADICES = (4, 2, 3, 5)  # in the order they are taken


def factorize(length: int) -> tuple[list[int], int]:
    """The radices of a complex transform's stages, and the factor of `length` that they leave over."""
    radices = []
    for radix in RADICES:
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    return radices, length


def rfft(samples: Array) -> Array:
    """From `[rows, length]` to `[rows, length / 2 + 1, 2]`. Pairs of samples go in as complex numbers."""
    rows, half = len(samples), samples.shape[1] // 2
    packed = _transform(np.moveaxis(samples.reshape(rows, half, 2), 2, 0), inverse=False)
    even, odd = _untangle(packed, half, inverse=False)
    spectrum = np.zeros((2, rows, half + 1), samples.dtype)
    real, imaginary = _divide(packed[..., 0], 2)
    spectrum[0, :, 0], spectrum[0, :, half] = real + imaginary, real - imaginary
    even, odd = even.astype(np.int32), odd.astype(np.int32)
    spectrum[..., 1 : half // 2 + 1] = (even + odd) >> 1
    spectrum[..., half - 1 : (half - 1) // 2 : -1] = _conjugate(even - odd) >> 1
    return np.moveaxis(spectrum, 0, 2)


def irfft(spectrum: Array) -> Array:
    """From `[rows, length / 2 + 1, 2]` to `[rows, length]`."""
    rows, half = len(spectrum), spectrum.shape[1] - 1
    spectrum = np.moveaxis(spectrum, 2, 0)
    even, odd = _untangle(spectrum, half, inverse=True)
    packed = np.empty((2, rows, half), spectrum.dtype)
    first, last = spectrum[0, :, 0], spectrum[0, :, half]
    packed[..., 0] = _divide(np.stack([first + last, first - last]), 2)
    packed[..., 1 : half // 2 + 1] = even + odd
    packed[..., half - 1 : (half - 1) // 2 : -1] = _conjugate(even - odd)
    return np.moveaxis(_transform(packed, inverse=True), 0, 2).reshape(rows, 2 * half)


def _untangle(z: Array, half: int, inverse: bool) -> tuple[Array, Array]:
    """The shares of the even and the odd samples, from each bin and its mirror image."""
    rising = _divide(z[..., 1 : half // 2 + 1], 2)
    falling = _divide(_conjugate(z[..., half - 1 : (half - 1) // 2 : -1]), 2)
    return rising + falling, _rotate(rising - falling, _twiddles(half, z.dtype, inverse)[1])


def _transform(z: Array, inverse: bool) -> Array:
    """Decimation in time along the last axis, each stage done for all its butterflies at once."""
    length = z.shape[-1]
    return _stages(z, factorize(length)[0], _twiddles(length, z.dtype, inverse)[0])


def _stages(z: Array, radices: list[int], twiddles: Array) -> Array:
    if not radices:
        return z
    length, radix, size = twiddles.shape[1], radices[0], z.shape[-1] // radices[0]
    parts = _stages(z.reshape(*z.shape[:-1], size, radix).swapaxes(-1, -2), radices[1:], twiddles)
    parts = _divide(parts, radix)
    turns = np.outer(np.arange(1, radix), np.arange(size)) * (length // z.shape[-1])
    parts[..., 1:, :] = _rotate(parts[..., 1:, :], twiddles[:, turns])
    roots = twiddles[:, :: length // radix]
    return np.concatenate(_BUTTERFLIES[radix](roots, *np.moveaxis(parts, -2, 0)), axis=-1)


def _butterfly_2(_: Array, a: Array, b: Array) -> list[Array]:
    return [a + b, a - b]


def _butterfly_3(roots: Array, a: Array, b: Array, c: Array) -> list[Array]:
    middle, swing = a - ((b + c) >> 1), _times_i(_scale(b - c, roots[1, 1]))
    return [a + b + c, middle + swing, middle - swing]


def _butterfly_4(roots: Array, a: Array, b: Array, c: Array, d: Array) -> list[Array]:
    swing = _times_i(b - d if roots[1, 1] > 0 else d - b)
    return [a + c + (b + d), a - c + swing, a + c - (b + d), a - c - swing]


def _butterfly_5(roots: Array, a: Array, b: Array, c: Array, d: Array, e: Array) -> list[Array]:
    (cos_1, cos_2), (sin_1, sin_2) = roots[:, 1:3]
    near = a + _scale(b + e, cos_1) + _scale(c + d, cos_2)
    far = a + _scale(b + e, cos_2) + _scale(c + d, cos_1)
    near_swing = _times_i(_scale(b - e, sin_1) + _scale(c - d, sin_2))
    far_swing = _times_i(_scale(b - e, sin_2) - _scale(c - d, sin_1))
    return [a + b + c + d + e, near + near_swing, far + far_swing, far - far_swing, near - near_swing]


_BUTTERFLIES: dict[int, Callable[..., list[Array]]] = {
    2: _butterfly_2,
    3: _butterfly_3,
    4: _butterfly_4,
    5: _butterfly_5,
}


@functools.lru_cache(maxsize=8)
def _twiddles(length: int, dtype: np.dtype, inverse: bool) -> tuple[Array, Array]:
    """The int64 rotations of the complex transform, and those between it and the real one."""

    def rotations(phase: Array) -> Array:
        phase = phase if inverse else -phase
        return np.floor(0.5 + np.iinfo(dtype).max * np.stack([np.cos(phase), np.sin(phase)])).astype(np.int64)

    steps = np.arange(length + 1)
    return (
        rotations(2 * np.pi * steps[:length] / length),
        rotations(np.pi * (steps[1 : length // 2 + 1] / length + 0.5)),
    )


def _round(product: Array, dtype: np.dtype) -> Array:
    bits = 8 * dtype.itemsize - 1
    return ((product + (1 << (bits - 1))) >> bits).astype(dtype)


def _scale(z: Array, factor: np.int64) -> Array:
    return _round(z * factor, z.dtype)


def _divide(z: Array, divisor: int) -> Array:
    return _scale(z, np.int64(np.iinfo(z.dtype).max // divisor))


def _rotate(z: Array, by: Array) -> Array:
    return _round(np.stack([z[0] * by[0] - z[1] * by[1], z[0] * by[1] + z[1] * by[0]]), z.dtype)


def _times_i(z: Array) -> Array:
    return np.stack([-z[1], z[0]])


def _conjugate(z: Array) -> Array:
    return np.stack([z[0], -z[1]])

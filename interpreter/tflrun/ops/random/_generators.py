"""Counter-based generators, from Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3" (2011).

Each gives one block of uint32 words for each of `count` successive values of a 64-bit counter.
"""

import numpy as np

from tflrun.prepare import Array

_LOW = 0xFFFFFFFF


def philox(key: int, counter: int, stream: int, count: int) -> Array:
    """Philox-4x32-10. `stream` is the upper half of its 128-bit counter."""
    a, b = _counters(counter, count)
    c, d = np.full_like(a, stream & _LOW), np.full_like(a, stream >> 32 & _LOW)
    for round in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a = (second >> 32) ^ b ^ ((key + round * 0x9E3779B9) & _LOW)
        c = (first >> 32) ^ d ^ (((key >> 32) + round * 0xBB67AE85) & _LOW)
        b, d = second & _LOW, first & _LOW
    return np.stack([a, b, c, d], axis=1).astype(np.uint32).ravel()


def threefry(key: int, counter: int, count: int) -> Array:
    """Threefry-2x32-20."""
    keys = [key & _LOW, key >> 32, (key & _LOW) ^ (key >> 32) ^ 0x1BD11BDA]
    a, b = (half.astype(np.uint32) for half in _counters(counter, count))
    a += keys[0]
    b += keys[1]
    for group in range(1, 6):
        for rotation in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            a += b
            b[:] = (b << rotation | b >> 32 - rotation) ^ a
        a += keys[group % 3]
        b += (keys[(group + 1) % 3] + group) & _LOW
    return np.stack([a, b], axis=1).ravel()


def _counters(first: int, count: int) -> tuple[Array, Array]:
    values = np.arange(count, dtype=np.uint64) + np.uint64(first % 2**64)
    return values & _LOW, values >> 32

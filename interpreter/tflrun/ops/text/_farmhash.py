"""FarmHash's Fingerprint64, of many byte strings of one length at once."""

import numpy as np

from tflrun.prepare import Array

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_SEED = 81
_MASK = (1 << 64) - 1


def fingerprint64(texts: Array) -> Array:
    """From uint8 `[count, length]`, with a length of at least 4, to uint64 `[count]`."""
    length = texts.shape[1]
    if length > 64:
        return _long(texts)
    factor = _K2 + 2 * length
    if length < 8:
        return _combine(length + (_word(texts, 0, 4) << 3), _word(texts, length - 4, 4), factor)
    first, last = _word(texts, 0), _word(texts, length - 8)
    if length <= 16:
        a = first + _K2
        return _combine(_rotate(last, 37) * factor + a, (_rotate(a, 25) + last) * factor, factor)
    a, b = first * (_K1 if length <= 32 else _K2), _word(texts, 8)
    c, d = last * factor, _word(texts, length - 16) * _K2
    y = _rotate(a + b, 43) + _rotate(c, 30) + d
    z = _combine(y, a + _rotate(b + _K2, 18) + c, factor)
    if length <= 32:
        return z
    e, f = _word(texts, 16) * factor, _word(texts, 24)
    g, h = (y + _word(texts, length - 32)) * factor, (z + _word(texts, length - 24)) * factor
    return _combine(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, factor)


def _long(texts: Array) -> Array:
    """64 bytes a round. The last round reads the final 64, and mixes with other factors."""
    count, length = texts.shape
    v0 = v1 = w0 = w1 = np.zeros(count, np.uint64)
    x = _word(texts, 0) + (_SEED * _K2 & _MASK)
    y = v0 + ((_SEED * _K1 + 113) & _MASK)
    z = _fold(y * _K2 + 113) * _K2
    for start in [*range(0, length - 64, 64), None]:
        factor: Array | int = _K1
        boost = 1
        if start is None:
            start, factor, boost = length - 64, _K1 + ((z & 0xFF) << 1), 9
            w0 = w0 + ((length - 1) & 63)
            v0 = v0 + w0
            w0 = w0 + v0
        words = np.ascontiguousarray(texts[:, start : start + 64]).view("<u8").T
        x = (_rotate(x + y + v0 + words[1], 37) * factor) ^ (w1 * boost)
        y = _rotate(y + v1 + words[6], 42) * factor + v0 * boost + words[5]
        z = _rotate(z + w0, 33) * factor
        v0, v1 = _absorb(words[:4], v1 * factor, x + w0)
        w0, w1 = _absorb(words[4:], z + w1, y + words[2])
        x, z = z, x
    return _combine(_combine(v0, w0, factor) + _fold(y) * _K0 + z, _combine(v1, w1, factor) + x, factor)


def _absorb(words: Array, a: Array, b: Array) -> tuple[Array, Array]:
    a = a + words[0]
    total = a + words[1] + words[2]
    return total + words[3], _rotate(b + a + words[3], 21) + _rotate(total, 44) + a


def _combine(u: Array, v: Array, factor: Array | int) -> Array:
    return _fold((v ^ _fold((u ^ v) * factor)) * factor) * factor


def _word(texts: Array, start: int, size: int = 8) -> Array:
    return np.ascontiguousarray(texts[:, start : start + size]).view(f"<u{size}")[:, 0].astype(np.uint64)


def _rotate(x: Array, bits: int) -> Array:
    return x >> bits | x << (64 - bits)


def _fold(x: Array) -> Array:
    return x ^ x >> 47

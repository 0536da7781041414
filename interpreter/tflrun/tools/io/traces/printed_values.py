"""Turns the numbers that firmware printed of one tensor into its values."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tflparse import InputError, ir
from tflparse.dtypes import numpy_dtype
from tflrun.prepare import Array
from tflrun.prepare.operand import Quantization
from tflrun.tools.differences import nearest_values, real_values

_INTEGER = r"[-+]?\d{1,20}(?:[ul]{1,3})?"
# TFLite Micro's own printf writes 0.1875 as 1.5*2^-3.
_REAL = (
    r"[-+]?(?:(?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[-+]?\d{1,3}|\*2\^-?\d{1,3})?f?|nan|inf(?:inity)?)|true|false"
)
_BARE_HEX = r"[0-9a-f]+"
_HEX = rf"0x{_BARE_HEX}[ul]{{0,3}}"
DECIMAL = re.compile(f"{_INTEGER}|{_REAL}", re.ASCII)
NUMBER = re.compile(f"{_INTEGER}|{_REAL}|{_HEX}|{_BARE_HEX}", re.ASCII)
_DIGITS = re.compile(r"[-+]?(\d*)(?:\.(\d*))?(e|\*)?")
_WORDS = {"true": "1", "false": "0"}


class Held(NamedTuple):
    """One value of a tensor in a dump."""

    value: Array
    slack: Array | None = None  # how far each element may be from the device's, if digits were dropped
    may_be_cut: bool = False  # nothing says its size, so it may be only the first elements


def bare_hex_width(words: Sequence[str]) -> int | None:
    """If they are hexadecimal without 0x, the length of the first."""
    is_hex = any(not DECIMAL.fullmatch(word) and not word.startswith("0x") for word in set(words))
    return len(words[0]) if is_hex else None


def held_of(words: Sequence[str], tensor: ir.Tensor, is_hex: bool) -> Held:
    """`words` match `NUMBER`. `is_hex` says that they are hexadecimal, with or without 0x."""
    dtype = numpy_dtype(tensor.type)
    if dtype.kind == "O":
        raise InputError("strings are read from files of bytes, not from text")
    if is_hex or any(word.startswith("0x") for word in words):
        return Held(_from_hex(words, tensor, dtype, is_hex), None, True)
    words = [_WORDS.get(word, word) for word in words]
    if all(re.fullmatch(_INTEGER, word) for word in set(words)):
        return Held(_from_integers(words, tensor, dtype), None, True)
    values, slack = _reals(words)
    if dtype.kind in "iub":
        return _from_reals(values, slack, tensor, dtype)
    with np.errstate(all="ignore"):
        part = np.empty(0, dtype).real.dtype  # a complex number is printed as two
        stored = values.astype(part)
        slack = np.where(slack > abs(np.spacing(stored).astype(float)), slack, 0)
    if dtype.kind == "c":
        return Held(_from_bytes(stored.tobytes(), dtype), None, True)
    return Held(stored, slack if slack.any() else None, True)


def _size(tensor: ir.Tensor) -> int:
    return math.prod(tensor.shape)


def _from_bytes(data: bytes, dtype: np.dtype[Any]) -> Array:
    if len(data) % dtype.itemsize:
        raise InputError(f"its {len(data):,} bytes are no whole number of {dtype} values")
    return np.frombuffer(data, dtype)


def _from_hex(words: Sequence[str], tensor: ir.Tensor, dtype: np.dtype[Any], is_bare: bool) -> Array:
    for word in words:
        if not re.fullmatch(f"{_HEX}|{_BARE_HEX if is_bare else r'[0-9]'}", word):
            raise InputError(f"{word[:40]!r} stands among hexadecimal numbers")
    digits = [word.removeprefix("0x").rstrip("ul") for word in words]
    widest = max(map(len, digits))
    if widest > 16 or (
        len(digits) == 1 and widest > 2 * dtype.itemsize and not digits[0].startswith("ffffff")
    ):
        if any(len(run) % 2 for run in digits):
            raise InputError("a run of hexadecimal digits ends in half a byte")
        return _from_bytes(bytes.fromhex("".join(digits)), dtype)
    numbers = [int(word, 16) for word in digits]
    if widest <= 2 and dtype.itemsize > 1 and (dtype.kind not in "iu" or len(numbers) != _size(tensor)):
        if dtype.kind in "iu" and len(numbers) != _size(tensor) * dtype.itemsize:
            raise InputError(
                f"these may be its first bytes or its first {dtype} values; "
                f"print each value with {2 * dtype.itemsize} digits, or in decimal"
            )
        return _from_bytes(bytes(numbers), dtype)
    if dtype.kind in "iub":
        return _wrapped(numbers, dtype)
    if widest > 2 * dtype.itemsize or (widest < 2 * dtype.itemsize and len(numbers) > _size(tensor)):
        raise InputError(f"groups of {widest} hexadecimal digits are neither bytes nor {dtype} values")
    return _from_bytes(b"".join(x.to_bytes(dtype.itemsize, "little") for x in numbers), dtype)


def _from_integers(words: Sequence[str], tensor: ir.Tensor, dtype: np.dtype[Any]) -> Array:
    if min(words)[0] == "0" and all(len(word) == 2 and word.isdecimal() for word in words):
        raise InputError(f"{min(words)!r} and the rest may be decimal or hexadecimal; print 0x")
    numbers = [int(word.rstrip("ul")) for word in words]
    if (
        len(numbers) == _size(tensor) * dtype.itemsize > _size(tensor)
        and -128 <= min(numbers) <= max(numbers) < 256
    ):
        return _from_bytes(bytes(number % 256 for number in numbers), dtype)
    if dtype.kind == "c":
        return _from_bytes(np.array(numbers, np.empty(0, dtype).real.dtype).tobytes(), dtype)
    return _wrapped(numbers, dtype) if dtype.kind in "iub" else np.array(numbers, float).astype(dtype)


def _wrapped(numbers: list[int], dtype: np.dtype[Any]) -> Array:
    """Integers that were printed as signed or as unsigned, perhaps after C had widened them."""
    span = 1 << 8 * dtype.itemsize
    for wider in (1 << 64, 1 << 32):
        if span < wider and max(numbers) >= wider - span // 2:
            numbers = [x - wider if wider - span // 2 <= x < wider else x for x in numbers]
    low, high = min(numbers), max(numbers)
    if low < -span // 2 or high >= (2 if dtype.kind == "b" else span):
        raise InputError(f"{low if low < -span // 2 else high} does not fit {dtype}")
    if low < 0 and high >= span // 2:
        raise InputError(
            f"it has both {low} and {high}, so its values are neither all signed nor all unsigned"
        )
    return np.array([x % span for x in numbers], f"u{dtype.itemsize}").view(dtype)


def _reals(words: Sequence[str]) -> tuple[Array, Array]:
    """The values, and the unit of each one's last digit, since some firmware rounds and some truncates.

    Formats such as %g drop trailing zeros, so the longest number shows how many digits there were.
    """
    decimals, significant = [], [1]
    for word in set(words):
        found = _DIGITS.match(word)
        if found and (found[1] or found[2]):
            significant.append(len((found[1] + (found[2] or "")).lstrip("0")))
            decimals += [] if found[3] or found[2] is None else [len(found[2])]
    values = np.array(list(map(_real, words)))
    if not any("." in word for word in words):
        return values, np.zeros_like(values)
    with np.errstate(all="ignore"):
        slack = 10 ** (np.floor(np.log10(abs(values))) + 1 - max(significant))
    has_exponents = any(re.search(r"\d(e|\*)", word) for word in words)
    slack = np.maximum(slack, 10.0 ** -max(decimals) if decimals and not has_exponents else 0)
    return values, np.where(np.isfinite(values), slack, 0)


def _real(word: str) -> float:
    mantissa, _, power = word.partition("*2^")
    number = mantissa if mantissa.endswith("inf") else mantissa.rstrip("ful")
    return float(number) * 2.0 ** int(power.rstrip("f") or 0)


def _from_reals(values: Array, slack: Array, tensor: ir.Tensor, dtype: np.dtype[Any]) -> Held:
    """Stored integers that were printed as floats, or else dequantised values."""
    quantization = Quantization.of(tensor)
    if not np.isfinite(values).all():
        raise InputError(f"{values[~np.isfinite(values)][0]} does not fit {dtype}")
    is_whole = (values == np.rint(values)).all()
    if quantization is None or quantization.scale.size > 1:
        if not is_whole:
            raise InputError(f"{values[values != np.rint(values)][0]} does not fit {dtype}")
        return Held(_wrapped(list(map(int, values)), dtype), None, True)
    stored, step = nearest_values(values, dtype, quantization), float(quantization.scale[0])
    is_stray = abs(real_values(stored, quantization) - values) > slack + step / 50
    if is_whole and (is_stray.any() or (stored == values).all()):
        return Held(_wrapped(list(map(int, values)), dtype), None, True)
    if is_whole:
        raise InputError(
            f"{values[0]} and the rest may be stored integers or dequantised values; print with %d"
        )
    if is_stray.any():
        raise InputError(
            f"{values[is_stray][0]} is neither an {dtype} nor a dequantised one, at a scale of {step:g}"
        )
    steps = np.floor(slack / step + 0.5)
    return Held(stored, steps if steps.any() else None, True)

"""Grey pictures that hold other values than bytes, which Pillow alone would clip."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tflparse import InputError
from tflrun.prepare import Array
from tflrun.tools.io.inputs.preparation import Reading

_BITS_PER_SAMPLE, _COMPRESSION, _PHOTOMETRIC, _SAMPLE_FORMAT = 258, 259, 262, 339  # TIFF's tags
_WHITE_IS_ZERO, _UNCOMPRESSED = 0, 1
_UNSIGNED, _SIGNED = 1, 2
_USUAL_WHITES = (1, 255, 4095, 65535)
_OVERSHOOT = 0.05  # of white, at either end, as filters leave it
_OUTLIERS = 0.01  # the share of pixels, at either end, that may lie anywhere
_DIMMEST = 1 / 8  # of white: a picture that stays below it is almost black


def on_byte_scale(image: Any, tiff_tags: Mapping[int, Any]) -> Reading | None:
    """Floats from 0 for black to 255 for white, or None for a picture that Pillow has on that scale."""
    sample_format = tiff_tags.get(_SAMPLE_FORMAT, (_UNSIGNED,))[0]
    are_signed_bytes = image.mode == "L" and sample_format == _SIGNED
    if not (image.mode.startswith(("I", "F")) or are_signed_bytes):
        return None
    is_big_endian = getattr(tiff_tags, "prefix", None) == b"MM"
    if image.mode in ("I", "F") and is_big_endian and tiff_tags.get(_COMPRESSION, 1) != _UNCOMPRESSED:
        raise InputError(
            "Pillow may swap the bytes of floats and signed integers in a compressed big-endian TIFF; "
            "save it uncompressed or little-endian"
        )
    values = np.asarray(image).view(np.int8) if are_signed_bytes else np.asarray(image)
    bits = tiff_tags.get(_BITS_PER_SAMPLE, (16,))[0]  # Pillow brings the other formats to 16
    if image.mode != "F" and sample_format == _UNSIGNED and bits <= 16:
        white, step = 2**bits - 1, f"{bits}-bit values scaled to 0..255"
    else:
        white = _guessed_white(values)
        step = f"{white} taken for white (a guess from the values, as the file does not say)"
        if values.min() < 0 or values.max() > white:
            step += f", which clips their range of {values.min():g} to {values.max():g}"
    if values.max() < white * _DIMMEST:
        step += f", though the highest is only {values.max():g}"
    scaled = values.astype(np.float32).clip(0, white) / np.float32(white / 255)
    return Reading(255 - scaled if tiff_tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO else scaled, [step])


def _guessed_white(values: Array) -> int:
    are_whole = values.min() >= 0 and (values == np.rint(values)).all()
    if are_whole and values.max() <= 255:
        return 255 if values.max() > 1 else 1
    lit = values[values != 0]  # or a small figure on black would count as outliers
    low, high = np.quantile(lit, [_OUTLIERS, 1 - _OUTLIERS], method="nearest").tolist()
    for white in _USUAL_WHITES:
        if low / white >= -_OVERSHOOT and _DIMMEST <= high / white <= 1 + _OVERSHOOT:
            return white
    if are_whole and values.dtype.kind != "f" and values.max() <= 65535:
        return 65535  # older tools widen 16 bits like this
    kind = "floats" if values.dtype.kind == "f" else "signed or 32-bit integers"
    raise InputError(
        f"the picture holds {kind} from {values.min():g} to {values.max():g}, and does not say which are "
        "black and white; on each usual scale it would be almost all black, or clipped: "
        "save it with 8 or 16 unsigned bits, or pass the input's own values as .npy"
    )

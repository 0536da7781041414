"""The WAV format. Python's `wave` reads no floats, and no extensible header before 3.12."""

import re
import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tflparse import InputError
from tflrun.prepare import Array

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_WIDTHS = {_PCM: (1, 2, 3, 4), _FLOAT: (4, 8)}
_COMPRESSIONS = {2: "ADPCM", 6: "A-law", 7: "mu-law", 0x11: "ADPCM", 0x31: "GSM", 0x55: "MP3"}
_LONGEST_FORM = 64
_UNKNOWN_LENGTH = 0x7FFF_0000  # about what a recorder that writes to a pipe declares, or more
_MOST_CHUNKS = 1000
_LOUDEST = 2.0**31  # floats may pass 1, and some programs store them on the scale of integers

Reader = Callable[[int, int], bytes | memoryview]  # so many of a file's bytes, from there on


class Recording(NamedTuple):
    start: int  # where its samples lie in the file
    length: int  # in moments
    channels: int
    width: int  # of a sample, in bytes
    rate: int
    is_float: bool

    @property
    def moment_bytes(self) -> int:
        return self.channels * self.width

    def samples(self, data: bytes | memoryview) -> Array:
        """The moments in these bytes, a row for each. Full scale is 1."""
        width = self.width
        stored = np.frombuffer(data, np.uint8).reshape(-1, self.channels, width)
        if self.is_float:
            floats = stored.view(f"<f{width}")[..., 0]
            if not (np.abs(floats) <= _LOUDEST).all():
                raise InputError(f"the recording has samples that are NaN, or larger than {_LOUDEST:,.0f}")
            return floats.astype(np.float64)
        widened = np.zeros((*stored.shape[:2], 4), np.uint8)
        widened[..., 4 - width :] = stored
        if width == 1:
            widened[..., 3] ^= 0x80  # only 8-bit samples are unsigned
        return widened.view("<i4")[..., 0] / 2**31


def open_wav(read: Reader, file_bytes: int) -> Recording:
    """Decodes nothing, so the caller can first see what that would cost."""
    start, present, _ = _chunk(read, file_bytes, b"fmt ")
    form = read(start, min(present, _LONGEST_FORM))
    start, present, declared = _chunk(read, file_bytes, b"data")
    try:
        encoding, channels, rate, _, moment_bytes, bits = struct.unpack_from("<HHIIHH", form)
        if encoding == _EXTENSIBLE:  # the real one begins a GUID; valid bits are the high ones, so all count
            (encoding,) = struct.unpack_from("<I", form, 24)
    except struct.error:
        raise InputError("the WAV file's 'fmt ' chunk is truncated") from None
    width = -(-bits // 8)
    if width not in _WIDTHS.get(encoding, ()):
        kind = _COMPRESSIONS.get(encoding, f"{bits}-bit samples in format {encoding:#x}")
        raise InputError(f"the WAV file holds {kind}; save it as 16-bit PCM or 32-bit float")
    if (width, moment_bytes) == (3, 4 * channels) and channels:
        raise InputError("the WAV file does not say which 24 of each 32 bits count; save it as 16-bit PCM")
    size = channels * width
    count = present // size if channels else 0
    if not rate or not count:
        raise InputError(f"the recording has {count} samples of {bits} bits at {rate} Hz, which is no sound")
    if count < declared // size and declared < _UNKNOWN_LENGTH:
        raise InputError(f"the recording is truncated: it has {count:,} of {declared // size:,} samples")
    return Recording(start, count, channels, width, rate, encoding == _FLOAT)


def _chunk(read: Reader, file_bytes: int, wanted: bytes) -> tuple[int, int, int]:
    """Where the first such chunk's content starts, how much of it the file has, and the declared size."""
    start = 12
    for _ in range(_MOST_CHUNKS):
        if len(header := read(start, 8)) < 8:
            break
        name, size = struct.unpack("<4sI", header)
        start += 8
        if name == wanted:
            rest = file_bytes - start
            # A writer into a pipe cannot go back for the size.
            is_piped = not size and not _is_chunk(read(start, 8), rest)
            return start, rest if is_piped else min(rest, size), size
        start += size + size % 2
    raise InputError(f"the WAV file is truncated or damaged: it has no {wanted.decode()!r} chunk")


def _is_chunk(header: bytes | memoryview, room: int) -> bool:
    return bool(re.match(rb"[ -~]{4}", header)) and 8 + int.from_bytes(header[4:8], "little") <= room

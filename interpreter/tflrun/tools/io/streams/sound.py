"""A WAV recording as steps."""

import io
import math
import sys
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from tflparse import InputError
from tflparse.limits import enforce
from tflrun.prepare import Array
from tflrun.tools.io.inputs import audio
from tflrun.tools.io.inputs.features import FRAME_MILLISECONDS, takes_a_frame
from tflrun.tools.io.inputs.wav import Recording, open_wav
from tflrun.tools.io.ports import Port
from tflrun.tools.io.streams.pieces import pieces, size_of
from tflrun.tools.io.streams.steps import Steps, named
from tflrun.tools.io.streams.windows import windows

_MARGIN_SECONDS = 1 / 4  # resampled on either side of a piece and dropped, since it rings at a cut


def sound_steps(path: str, file: io.BufferedReader, port: Port, rate: int | None) -> Steps:
    def read(start: int, count: int) -> bytes:
        file.seek(start)
        return file.read(count)

    size = size_of(file)
    recording = open_wav(read, size or sys.maxsize)
    done = [f"{recording.length:,} samples at " * bool(size) + f"{recording.rate} Hz"]
    values, channels = audio.waveform_of(port, recording, done)
    wanted, reason = (rate, "as asked") if rate else _rate_of(port, values // channels, recording.rate)
    done += audio.rate_steps(recording.rate, wanted, reason) + audio.type_steps(port, recording)
    wanted = wanted or recording.rate
    blocks: Iterator[Array] = (audio.mixed(block, channels) for block in _decoded(file, recording))
    if wanted != recording.rate:
        needed = 32 * channels * max(wanted, recording.rate)
        enforce("expanded_bytes", needed, port.limits.expanded_bytes, "bytes of sound")
        blocks = _resampled(blocks, channels, recording.rate, wanted)
    if port.is_plain_integer:
        blocks = (audio.as_integers(block) for block in blocks)
    return Steps(path, named(path, blocks), done, unit="sample", rate=wanted, are_real=True)


def _rate_of(port: Port, moments: int, own: int) -> tuple[int | None, str]:
    """A frame for a spectrum lasts a few whole milliseconds, which may rule out the recording's own rate."""
    if stated := audio.stated_rate(port):
        return stated, "from the model's metadata"
    own_length, usual_length = (Fraction(1000 * moments, rate) for rate in (own, audio.SPEECH_RATE))
    if takes_a_frame(port) and own_length not in FRAME_MILLISECONDS and usual_length in FRAME_MILLISECONDS:
        return audio.SPEECH_RATE, f"a guess, at which a frame lasts {usual_length} ms: see --rate"
    return None, ""


def _decoded(file: io.BufferedReader, recording: Recording) -> Iterator[Array]:
    file.seek(recording.start)
    count = 0
    for data in pieces(file, recording.moment_bytes, recording.length):
        if len(data) >= recording.moment_bytes:
            count += len(data) // recording.moment_bytes
            yield recording.samples(data)
    if not count:
        raise InputError("the recording has no samples")


def _resampled(blocks: Iterator[Array], channels: int, rate: int, wanted: int) -> Iterator[Array]:
    """In pieces that are a whole number of moments at both rates. Silence lies before and after the sound."""
    shared = math.gcd(rate, wanted)
    margin, new_margin = (x // shared * math.ceil(shared * _MARGIN_SECONDS) for x in (rate, wanted))
    length = sys.maxsize  # at the new rate, once the end is known

    def surrounded() -> Iterator[Array]:
        nonlocal length
        count = 0
        yield np.zeros((margin, channels))
        for block in blocks:
            count += len(block)
            yield block
        length = max(count * wanted // rate, 1)
        yield np.zeros((margin + -count % (2 * margin), channels))

    for number, piece in enumerate(windows(surrounded(), 4 * margin, 2 * margin)):
        middle = audio.resampled(piece, 4 * new_margin)[new_margin:-new_margin]
        yield middle[: length - number * len(middle)]

"""The ways in which programs lay out a WAV file."""

import struct

import numpy as np
import pytest

from tests.support.feeding import identity, read, saved
from tflparse import InputError, LimitError, Limits
from tflrun import load_model, read_input
from tflrun.cli import main

SOUND = np.array([0, 0.5, -1, 0.25, -0.125])
ANY_LENGTH = identity([-1])
ENCODED = {  # by format and bits
    (1, 8): (SOUND * 128 + 128).astype("u1").tobytes(),
    (1, 16): (SOUND * 2**15).astype("<i2").tobytes(),
    (1, 24): (SOUND * 2**31).astype("<i4").view("u1").reshape(-1, 4)[:, 1:].tobytes(),
    (1, 32): (SOUND * 2**31).astype("<i4").tobytes(),
    (3, 32): SOUND.astype("<f4").tobytes(),
    (3, 64): SOUND.astype("<f8").tobytes(),
}


def chunk(name, body):
    return name + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)


def form(encoding=1, bits=16, channels=1, extensible=False, rate=8000, size=None):
    size = size or channels * bits // 8
    body = struct.pack("<HHIIHH", 0xFFFE if extensible else encoding, channels, rate, rate * size, size, bits)
    if extensible:
        body += struct.pack("<HHII", 22, bits, 4, encoding) + bytes.fromhex("00001000800000aa00389b71")
    return chunk(b"fmt ", body)


def riff(*chunks):
    return chunk(b"RIFF", b"WAVE" + b"".join(chunks))


DATA = chunk(b"data", ENCODED[1, 16])


@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize("kind", ENCODED, ids=str)
def test_every_encoding_among_other_chunks(tmp_path, kind, extensible):
    before = chunk(b"JUNK", b"odd"), form(*kind, extensible=extensible), chunk(b"fact", bytes(4))
    data = riff(*before, chunk(b"data", ENCODED[kind]), chunk(b"LIST", b"INFOdata!"))
    assert read(tmp_path, "x.wav", data, ANY_LENGTH).tolist() == SOUND.tolist()


@pytest.mark.parametrize("length", [0xFFFF_FFFF, 0x7FFF_F000, 0], ids=["ffmpeg", "sox", "zero"])
def test_a_piped_recording_runs_to_the_end_of_the_file(tmp_path, length):
    unknown = struct.pack("<I", length)
    data = b"RIFF" + unknown + b"WAVE" + form(3, 32) + b"data" + unknown + ENCODED[3, 32]
    assert read(tmp_path, "x.wav", data, ANY_LENGTH).tolist() == SOUND.tolist()


def test_floats_past_full_scale_are_kept_or_clipped_as_the_input_allows(tmp_path):
    data = riff(form(3, 32, channels=2), chunk(b"data", np.float32([1, 2, -2, -2]).tobytes()))
    assert read(tmp_path, "x.wav", data, ANY_LENGTH).tolist() == [1.5, -2]
    assert read(tmp_path, "x.wav", data, identity([2], "INT16")).tolist() == [32767, -32768]


def test_floats_on_the_scale_of_integers_get_a_note(tmp_path, capsys):
    (tmp_path / "x.wav").write_bytes(riff(form(3, 32), chunk(b"data", np.float32([1, -8192]).tobytes())))
    assert main([str(saved(ANY_LENGTH, tmp_path / "m.tflite")), "-i", str(tmp_path / "x.wav")]) == 0
    assert "reach 8192, though full scale is 1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (riff(form(7, 8), DATA), "mu-law"),
        (riff(form(6, 8, extensible=True), DATA), "A-law"),
        (riff(form(1, 64), DATA), "64-bit samples in format 0x1"),
        (riff(form(1, 24, size=4), DATA), "which 24 of each 32 bits"),
        (riff(form(channels=0), DATA), "no sound"),
        (riff(form(rate=0), DATA), "no sound"),
        (riff(form(), chunk(b"data", b"")), "no sound"),
        (riff(form(3, 32), chunk(b"data", np.float32([0, np.nan]).tobytes())), "NaN"),
        (riff(form(), chunk(b"data", b""), chunk(b"LIST", b"INFO")), "no sound"),
        (riff(form(3, 32), chunk(b"data", np.float32([3e9]).tobytes())), "larger than 2,147,483,648"),
        (b"RF64" + riff(form(), DATA)[4:], "an RF64 recording.* plain WAV"),
        (riff(DATA), "no 'fmt ' chunk"),
        (riff(form(), bytes(80_000), DATA), "no 'data' chunk"),
        (riff(chunk(b"fmt ", form(extensible=True)[8:26]), DATA), "'fmt ' chunk is truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, data, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, "x.wav", data, ANY_LENGTH)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    data = riff(form(extensible=True), DATA)
    for length in range(12, len(data)):
        with pytest.raises(InputError, match=r"truncated|no sound"):
            read(tmp_path, "x.wav", data[:length], ANY_LENGTH)


def test_the_limit_counts_what_is_decoded_and_a_long_recording_is_cut_first(tmp_path):
    (path := tmp_path / "x.wav").write_bytes(
        riff(form(1, 8, channels=4, rate=10), chunk(b"data", b"\xc0" * 40_000))
    )
    limits = Limits(expanded_bytes=100_000)
    assert read_input(load_model(identity([20]), limits=limits), path).tolist() == [0.5] * 20
    with pytest.raises(LimitError, match="bytes of sound: 320,000"):
        read_input(load_model(ANY_LENGTH, limits=limits), path)

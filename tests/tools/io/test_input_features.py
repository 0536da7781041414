"""Raw sound for an input that takes a spectrogram."""

import warnings

import numpy as np
import pytest

from tests.support.feeding import content, describe, read, saved, wav
from tflparse import Builder
from tflrun.cli import main

SOUND = wav(bytes(4000))


def taking(size, *steps, name="x", is_audio=False, **quantization):
    """A step is a shape to reshape to, or an operator."""
    b = Builder()
    x = b.input([1, size], "INT8" if quantization else "FLOAT32", name=name, **quantization)
    x = b.add("DEQUANTIZE", x, type="FLOAT32") if quantization else x
    for step in steps:
        if step == "CONV_2D":
            x = b.add(step, x, np.ones((1, 1, 1, 1), "f"), None, stride_w=1, stride_h=1)
        elif step == "FULLY_CONNECTED":
            x = b.add(step, x, np.ones((2, size), "f"), None)
        elif step == "RFFT2D":
            x = b.add("COMPLEX_ABS", b.add(step, x, [1, 128], type="COMPLEX64"), type="FLOAT32")
        else:
            x = b.add("RESHAPE", x, step)
    b.output(b.add("ABS", x))
    if is_audio:
        describe(b, [content("AudioProperties", sample_rate=16000, channels=1)])
    return b.build()


@pytest.mark.parametrize(
    ("model", "sign"),
    [
        (taking(1960, [1, 49, 40, 1], "CONV_2D"), "a grid of 49 by 40"),
        (taking(400, name="log_mel"), "its name"),
        (taking(400, scale=0.01, zero_point=-128), "from 0 to 2.55"),
        (taking(400, scale=0.5), "from -64 to 63.5"),
        (taking(257), "an FFT of 512"),
        (taking(40), "only 40 values"),
        (taking(640, "FULLY_CONNECTED"), "a dense layer"),
        (taking(1600, [1, 1, 1600, 1], "CONV_2D", name="melody"), None),
        (taking(1600, scale=1 / 128), None),
        (taking(128, "RFFT2D"), None),
        (taking(640, "FULLY_CONNECTED", is_audio=True), None),
    ],
)
def test_a_sign_of_features_is_warned_of(tmp_path, model, sign):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        read(tmp_path, "x.wav", SOUND, model)
    assert [sign in str(each.message) for each in caught] == [True] * bool(sign)


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize(
    "command",
    [
        "run m.tflite -i data/0/x.wav",
        "trace m.tflite -i data/0/x.wav",
        "compare m.tflite m.tflite -i data/0/x.wav",
        "bench m.tflite -i data/0/x.wav --runs 1",
        "eval m.tflite data",
    ],
)
def test_every_command_warns(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    saved(taking(640, "FULLY_CONNECTED"), "m.tflite")
    (tmp_path / "data/0").mkdir(parents=True)
    (tmp_path / "data/0/x.wav").write_bytes(wav(bytes(range(200)), rate=44100))
    assert main([*command.split(), "--backend", "numpy"]) == 0
    err = capsys.readouterr().err
    assert err.count("tflrun: warning: input #0 'x'") == 1 and "looks like a spectrogram" in err
    assert "not resampled" in err

"""WAV recordings, for models that take a waveform."""

import warnings

import numpy as np

from tflparse import InputError
from tflparse.limits import enforce
from tflrun.prepare import Array
from tflrun.tools.io.inputs.features import sign_of_features
from tflrun.tools.io.inputs.preparation import Preparation, Reading, as_input, shaped
from tflrun.tools.io.inputs.wav import open_wav
from tflrun.tools.io.ports import Port

_SPEECH_RATE = 16000
_SPARE_SECONDS = 10  # decoded past what the input takes, since resampling rings at a cut


def _resampled(samples: Array, count: int) -> Array:
    """Through the spectrum, which drops what the new rate cannot carry."""
    return np.fft.irfft(np.fft.rfft(samples, axis=0), count, axis=0) * (count / len(samples))


def read(data: memoryview, port: Port, how: Preparation) -> Reading:
    recording = open_wav(data)
    (length, own_channels, _), rate = recording.stored.shape, recording.rate
    steps = [f"{length:,} samples at {rate} Hz"]
    stated = port.content("AudioProperties")
    has_dynamic_batch = len(port.shape) > 1 and port.shape[0] == -1
    sizes = [size for size in (port.shape[1:] if has_dynamic_batch else port.shape) if size != 1]
    channels = stated.get("channels") or 1
    if len(sizes) == 2 and sizes[1] in (2, channels, own_channels):
        channels, sizes = sizes[1], [sizes[0] * sizes[1]]
    if len(sizes) != 1 or not sizes[0]:
        raise InputError(
            f"{port} is not shaped like a waveform; if it takes a spectrogram, pass that as .npy"
        )
    if sign := sign_of_features(port, sizes[0]):
        steps.append("raw sound, though the input looks like a spectrogram")
        warnings.warn(
            f"{port} is given raw sound, but looks like a spectrogram or other features: {sign}. "
            "If it is one, the results mean nothing; compute it as in training, and pass it as .npy",
            stacklevel=2,
        )
    rate_wanted = stated.get("sample_rate") or rate
    if sizes[0] > 0:
        length = min(length, (sizes[0] // (channels * rate_wanted) + _SPARE_SECONDS) * rate)
    count = max(length * rate_wanted // rate, 1)
    needed = 8 * max(length * max(own_channels, channels), count * channels, sizes[0])
    enforce("expanded_bytes", needed, port.limits.expanded_bytes, "bytes of sound")
    samples = recording.samples(length)
    if (peak := np.abs(samples).max()) > 1:
        steps.append(f"its floats reach {peak:g}, though full scale is 1")
    if own_channels != channels:
        steps.append(f"mixed from {own_channels} channels to {channels}")
        samples = samples.mean(axis=1, keepdims=True).repeat(channels, axis=1)
    if rate_wanted != rate:
        steps.append(f"resampled to {rate_wanted} Hz, from the model's metadata")
        samples = _resampled(samples, count)
    elif rate > _SPEECH_RATE and not stated.get("sample_rate"):
        steps.append(f"not resampled, as the model names no rate; many take {_SPEECH_RATE} Hz")
    values = samples.reshape(-1)
    if 0 < sizes[0] != values.size:
        steps.append(f"{'cut' if sizes[0] < values.size else 'padded'} to {sizes[0] // channels:,} samples")
        values = np.pad(values[: sizes[0]], (0, max(sizes[0] - values.size, 0)))
    if port.is_plain_integer:
        steps.append("as 16-bit integers")
        values = np.rint(values * 2**15).clip(-(2**15), 2**15 - 1).astype(np.int16)
    else:
        if not recording.is_float:
            steps.append("scaled to -1..1")
        if port.tensor.quantization:
            steps.append("quantised")
    return Reading(as_input(shaped(values, port), port, quantize=True), steps)

"""WAV recordings, for models that take a waveform."""

import warnings

import numpy as np

from tflparse import InputError
from tflparse.limits import enforce
from tflrun.prepare import Array
from tflrun.tools.io.inputs.features import sign_of_features
from tflrun.tools.io.inputs.preparation import Preparation, Reading, as_input, shaped
from tflrun.tools.io.inputs.wav import Recording, open_wav
from tflrun.tools.io.ports import Port

SPEECH_RATE = 16000
_SPARE_SECONDS = 10  # decoded past what the input takes, since resampling rings at a cut


def read(data: memoryview, port: Port, how: Preparation) -> Reading:
    recording = open_wav(lambda start, count: data[start : start + count], len(data))
    length, rate = recording.length, recording.rate
    steps = [f"{length:,} samples at {rate} Hz"]
    size, channels = waveform_of(port, recording, steps)
    rate_wanted = stated_rate(port) or rate
    if size > 0:
        length = min(length, (size // (channels * rate_wanted) + _SPARE_SECONDS) * rate)
    count = max(length * rate_wanted // rate, 1)
    needed = 8 * max(length * max(recording.channels, channels), count * channels, size)
    enforce("expanded_bytes", needed, port.limits.expanded_bytes, "bytes of sound")
    samples = recording.samples(data[recording.start :][: length * recording.moment_bytes])
    if (peak := np.abs(samples).max()) > 1:
        steps.append(f"its floats reach {peak:g}, though full scale is 1")
    steps += rate_steps(rate, stated_rate(port), "from the model's metadata")
    samples = mixed(samples, channels)
    values = (samples if rate_wanted == rate else resampled(samples, count)).reshape(-1)
    if 0 < size < values.size:
        steps.append(f"cut to {size // channels:,} samples (tflrun MODEL --stream runs all of it)")
        values = values[:size]
    elif size > values.size:
        steps.append(f"padded to {size // channels:,} samples")
        values = np.pad(values, (0, size - values.size))
    values = as_integers(values) if port.is_plain_integer else values
    return Reading(as_input(shaped(values, port), port, quantize=True), steps + type_steps(port, recording))


def waveform_of(port: Port, recording: Recording, steps: list[str]) -> tuple[int, int]:
    """How many values an input takes, negative if that is open, and of how many channels."""
    has_dynamic_batch = len(port.shape) > 1 and port.shape[0] == -1
    sizes = [size for size in (port.shape[1:] if has_dynamic_batch else port.shape) if size != 1]
    channels = port.content("AudioProperties").get("channels") or 1
    if len(sizes) == 2 and sizes[1] in (2, channels, recording.channels):
        channels, sizes = sizes[1], [sizes[0] * sizes[1]]
    if len(sizes) != 1 or not sizes[0]:
        raise InputError(
            f"{port} is not shaped like a waveform; if it takes a spectrogram, pass that as .npy, "
            "or have a model compute it with --stream --front-end"
        )
    if sign := sign_of_features(port, sizes[0]):
        steps.append("raw sound, though the input looks like a spectrogram")
        warnings.warn(
            f"{port} is given raw sound, but looks like a spectrogram or other features: {sign}. "
            "If it is one, the results mean nothing; compute it as in training, and pass it as .npy, "
            "or have a model compute it with --stream --front-end",
            stacklevel=2,
        )
    if recording.channels != channels:
        steps.append(f"mixed from {recording.channels} channels to {channels}")
    return sizes[0], channels


def mixed(samples: Array, channels: int) -> Array:
    if samples.shape[1] == channels:
        return samples
    return samples.mean(axis=1, keepdims=True).repeat(channels, axis=1)


def stated_rate(port: Port) -> int | None:
    return port.content("AudioProperties").get("sample_rate") or None


def resampled(samples: Array, count: int) -> Array:
    """Through the spectrum, which drops what the new rate cannot carry."""
    return np.fft.irfft(np.fft.rfft(samples, axis=0), count, axis=0) * (count / len(samples))


def rate_steps(rate: int, wanted: int | None, reason: str) -> list[str]:
    if wanted:
        return [f"resampled to {wanted} Hz, {reason}"] * (wanted != rate)
    return [f"not resampled, as the model names no rate; many take {SPEECH_RATE} Hz"] * (rate > SPEECH_RATE)


def as_integers(samples: Array) -> Array:
    return np.rint(samples * 2**15).clip(-(2**15), 2**15 - 1).astype(np.int16)


def type_steps(port: Port, recording: Recording) -> list[str]:
    if port.is_plain_integer:
        return ["as 16-bit integers"]
    return ["scaled to -1..1"] * (not recording.is_float) + ["quantised"] * bool(port.tensor.quantization)

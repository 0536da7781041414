"""WAV recordings, for models that take a waveform."""

import io
import wave

import numpy as np

from tflparse import InputError
from tflparse.limits import enforce
from tflrun.prepare import Array
from tflrun.tools.io.inputs.preparation import Preparation, Reading, as_input, shaped
from tflrun.tools.io.ports import Port

_UNKNOWN_LENGTH = 0x7FFF_0000  # about what a recorder that writes to a pipe declares, or more


def _decode(data: memoryview) -> tuple[Array, int]:
    """Samples in [-1, 1), a row for each moment, and their rate."""
    try:
        with wave.open(io.BytesIO(data)) as file:
            channels, width, rate, declared = file.getparams()[:4]
            stored = file.readframes(min(declared, len(data)))
    except (wave.Error, EOFError, RuntimeError) as error:
        cause = str(error) or "it ends too soon"
        raise InputError(f"the WAV file cannot be read ({cause}); save it as 16-bit PCM") from None
    count = len(stored) // (channels * width)
    if count < declared and declared * channels * width < _UNKNOWN_LENGTH:
        raise InputError(f"the recording is truncated: it has {count:,} of {declared:,} samples")
    if width > 4 or not rate or not count:
        raise InputError(
            f"the recording has {count} samples of {8 * width} bits at {rate} Hz, which is no sound"
        )
    widened = np.zeros((count * channels, 4), np.uint8)
    widened[:, 4 - width :] = np.frombuffer(stored, np.uint8, count * channels * width).reshape(-1, width)
    if width == 1:
        widened[:, 3] ^= 0x80  # only 8-bit samples are unsigned
    return widened.view("<i4").reshape(count, channels) / 2**31, rate


def _resampled(samples: Array, count: int) -> Array:
    """Through the spectrum, which drops what the new rate cannot carry."""
    return np.fft.irfft(np.fft.rfft(samples, axis=0), count, axis=0) * (count / len(samples))


def read(data: memoryview, port: Port, how: Preparation) -> Reading:
    samples, rate = _decode(data)
    steps = [f"{len(samples):,} samples at {rate} Hz"]
    stated = port.content("AudioProperties")
    has_dynamic_batch = len(port.shape) > 1 and port.shape[0] == -1
    sizes = [size for size in (port.shape[1:] if has_dynamic_batch else port.shape) if size != 1]
    channels = stated.get("channels") or 1
    if len(sizes) == 2 and sizes[1] in (2, channels, samples.shape[1]):
        channels, sizes = sizes[1], [sizes[0] * sizes[1]]
    if len(sizes) != 1 or not sizes[0]:
        raise InputError(
            f"{port} is not shaped like a waveform; if it takes a spectrogram, pass that as .npy"
        )
    rate_wanted = stated.get("sample_rate") or rate
    count = max(len(samples) * rate_wanted // rate, 1)
    needed = 8 * max(count * channels, sizes[0])
    enforce("expanded_bytes", needed, port.limits.expanded_bytes, "bytes of sound")
    if samples.shape[1] != channels:
        steps.append(f"mixed from {samples.shape[1]} channels to {channels}")
        samples = samples.mean(axis=1, keepdims=True).repeat(channels, axis=1)
    if rate_wanted != rate:
        steps.append(f"resampled to {rate_wanted} Hz, from the model's metadata")
        samples = _resampled(samples, count)
    values = samples.reshape(-1)
    if 0 < sizes[0] != values.size:
        steps.append(f"{'cut' if sizes[0] < values.size else 'padded'} to {sizes[0] // channels:,} samples")
        values = np.pad(values[: sizes[0]], (0, max(sizes[0] - values.size, 0)))
    if port.is_plain_integer:
        steps.append("as 16-bit integers")
        values = np.rint(values * 2**15).clip(-(2**15), 2**15 - 1).astype(np.int16)
    else:
        steps += ["scaled to -1..1"] + ["quantised"] * bool(port.tensor.quantization)
    return Reading(as_input(shaped(values, port), port, quantize=True), steps)

"""TensorFlow's floating-point audio features. They are computed in float64, as there."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tflrun.ops.common.custom_options import flag_option, integer_option
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import HALVES

_LOG_FLOOR = 1e-12


@operator("CUSTOM:AudioSpectrogram", types=("FLOAT32", *HALVES), widens=True)
def audio_spectrogram(op: Op, audio: Operand) -> Kernel:
    """From `[samples, channels]` to `[channels, frames, bins]`, through a periodic Hann window."""
    same_type(audio, op.output)
    audio.require_rank(2)
    size, stride = integer_option(op, "window_size", 2), integer_option(op, "stride", 1)
    squared = flag_option(op, "magnitude_squared")
    length = 1 << (size - 1).bit_length()
    samples, channels = audio.shape
    frames = max((samples - size) // stride + 1, 0)
    shape = (channels, frames, length // 2 + 1)
    hann = op.precompute(lambda: 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(size) / size))

    def run(audio: Array) -> Array:
        if 0 in shape:
            return np.zeros(shape, np.float32)
        spectrum = np.fft.rfft(sliding_window_view(audio.T, size, axis=1)[:, ::stride] * hann(), length)
        power = (spectrum.real**2 + spectrum.imag**2).astype(np.float32)
        return power if squared else np.sqrt(power)

    count = channels * frames * length
    return op.result(run, shape, work=count * length.bit_length(), scratch_bytes=48 * count)


@operator("CUSTOM:Mfcc", types=("FLOAT32", *HALVES), widens=True)
def mfcc(op: Op, power: Operand, sample_rate: Operand) -> Kernel:
    """The cosine transform of the logarithms of a squared spectrogram's mel bands."""
    same_type(power, op.output)
    power.require_rank(3)
    bins, rate = power.shape[2], sample_rate.integer()
    require(bins >= 2 and rate > 0, f"{bins} bins at a sample rate of {rate} are no spectrum")
    low = integer_option(op, "lower_frequency_limit")
    high = integer_option(op, "upper_frequency_limit", low + 1)
    bands = integer_option(op, "filterbank_channel_count", 1)
    coefficients = integer_option(op, "dct_coefficient_count", 1, bands)
    hertz_per_bin = 0.5 * rate / (bins - 1)
    first, stop = int(1.5 + low / hertz_per_bin), int(high / hertz_per_bin) + 1
    require(stop <= bins, f"upper_frequency_limit {high} is above half the sample rate of {rate}")

    def matrices() -> tuple[Array, Array]:
        # Triangles that are evenly spaced in mels, each reaching to its neighbours' peaks.
        places = (_mel(np.arange(first, stop) * hertz_per_bin) - _mel(low)) / (_mel(high) - _mel(low))
        triangles = np.maximum(1 - abs(places[:, None] * (bands + 1) - np.arange(1, bands + 1)), 0)
        angles = np.outer(np.arange(bands) + 0.5, np.arange(coefficients)) * (np.pi / bands)
        return triangles, np.sqrt(2 / bands) * np.cos(angles)

    prepared = op.precompute(matrices, key=(bins, rate))

    def run(power: Array, _: Array) -> Array:
        triangles, cosines = prepared()
        energies = np.sqrt(power[..., first:stop], dtype=np.float64) @ triangles
        return (np.log(np.maximum(energies, _LOG_FLOOR)) @ cosines).astype(np.float32)

    rows, weights = power.size // bins, bands * (bins + coefficients)
    held = weights + rows * bands
    return op.result(
        run, (*power.shape[:2], coefficients), macs=rows * weights, work=held, scratch_bytes=24 * held
    )


def _mel(hertz: Array | int) -> Array:
    return 1127 * np.log1p(np.divide(hertz, 700))

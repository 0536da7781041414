import numpy as np
import pytest

from tests.support.oracle import assert_matches_litert, assert_same, random_values, rounds, run_litert
from tflparse import Builder, ValidationError
from tflrun import load_model


def one(name, x, *constants, **keywords):
    b = Builder()
    b.output(b.add(name, b.input(x.shape, x.dtype), *constants, **keywords))
    return b.build()


def test_rfft2d_crops_and_pads():
    for rng in rounds("rfft2d"):
        x = random_values(rng, rng.integers(1, 10, rng.integers(2, 5)))
        lengths = (1 << rng.integers([0, 1], 5)).astype(np.int32)
        assert_matches_litert(one("RFFT2D", x, lengths, type="COMPLEX64"), x, atol=1e-5)


def test_audio_spectrogram():
    for rng in rounds("spectrogram"):
        x = random_values(rng, rng.integers(1, [200, 3]))
        size, stride, squared = rng.integers([2, 1, 0], [70, 90, 2]).tolist()
        ir = one(
            "CUSTOM:AudioSpectrogram", x, window_size=size, stride=stride, magnitude_squared=bool(squared)
        )
        assert_matches_litert(ir, x)


def mfcc(x, rate, low=20, high=4000, bands=40, coefficients=13):
    options = {"lower_frequency_limit": low, "upper_frequency_limit": high, "filterbank_channel_count": bands}
    return one("CUSTOM:Mfcc", x, [rate], dct_coefficient_count=coefficients, **options)


def test_mfcc():
    for rng in rounds("mfcc"):
        x = abs(random_values(rng, rng.integers([1, 1, 9], [3, 5, 300])))
        rate, low, high, bands = rng.integers([8000, 0, 1000, 1], [48000, 300, 4001, 41]).tolist()
        assert_matches_litert(mfcc(x, rate, low, high, bands, int(rng.integers(bands)) + 1), x, atol=1e-5)


def test_mfcc_refuses_bands_above_half_the_sample_rate():
    with pytest.raises(ValidationError, match="above half the sample rate"):
        load_model(mfcc(np.ones((1, 1, 129), np.float32), 4000), backend="numpy")


def test_hadamard_rotation():
    for rng in rounds("hadamard"):
        size = 1 << int(rng.integers(9))
        x = random_values(rng, (*rng.integers(1, 4, rng.integers(1, 3)), size * rng.integers(1, 3)))
        options = {"hadamard_size": size, "random_binary_vector": [-1] * size}
        ir = one("CUSTOM:aeq.hadamard_rotation", x, shape=x.shape, **options)
        assert_same(load_model(ir, backend="numpy").invoke(x), run_litert(ir, x, resolver="optimized"), 1e-6)

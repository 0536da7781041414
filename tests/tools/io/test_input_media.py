"""Inputs from pictures and recordings."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.support.feeding import content, identity, normalization, picture, read, wav
from tflparse import InputError, LimitError

RGB = np.random.default_rng(0).integers(256, size=(5, 6, 3), dtype=np.uint8)
GREY = RGB[..., 0]
GREY_AS_RGB = GREY[..., None].repeat(3, axis=2)
BYTES = identity([1, 5, 6, 3], "UINT8")


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def with_palette():
    image = Image.fromarray(np.arange(30, dtype=np.uint8).reshape(5, 6))
    image.putpalette(RGB.tobytes())
    return image


PICTURES = {
    **{format: (picture(RGB, format), RGB) for format in ("PNG", "BMP", "TIFF", "PPM")},
    "WEBP": (picture(RGB, "WEBP", lossless=True), RGB),
    "alpha": (picture(np.dstack([RGB, GREY])), RGB),
    "palette": (picture(with_palette(), transparency=bytes(range(30))), RGB),
    "GIF": (picture(with_palette(), "GIF"), RGB),
    "grey": (picture(GREY), GREY_AS_RGB),
    "grey and alpha": (picture(np.dstack([GREY, GREY])), GREY_AS_RGB),
    "16 bits": (picture(GREY.astype(np.uint16) * 257), GREY_AS_RGB),
    "1 bit": (picture(GREY > 127), (GREY_AS_RGB > 127) * 255),
    "mirrored": (picture(RGB[:, ::-1], exif=exif(2)), RGB),
    "upside down": (picture(RGB[::-1, ::-1], exif=exif(3)), RGB),
    "on its side": (picture(np.rot90(RGB), exif=exif(6)), RGB),
    "on its other side": (picture(np.rot90(RGB, -1), exif=exif(8)), RGB),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", PICTURES)
def test_a_picture_gives_the_pixels_that_a_viewer_shows(tmp_path, kind):
    data, pixels = PICTURES[kind]
    np.testing.assert_array_equal(read(tmp_path, "photo", data, BYTES), pixels[None])


@pytest.mark.parametrize(
    ("shape", "pixels", "expected"),
    [
        ([1, 3, 5, 6], RGB, RGB.transpose(2, 0, 1)[None]),
        ([3, 5, 6], RGB, RGB.transpose(2, 0, 1)),
        ([5, 6, 3], RGB, RGB),
        ([-1, -1, -1, 3], RGB, RGB[None]),
        ([1, 90], RGB, RGB.reshape(1, 90)),
        ([1, 5, 6, 4], RGB, np.dstack([RGB, np.full_like(GREY, 255)])[None]),
        ([1, 5, 6, 1], GREY_AS_RGB, GREY[None, ..., None]),
        ([1, 1, 5, 6], GREY, GREY[None, None]),
        ([1, 5, 6], GREY, GREY[None]),
        ([5, 6, 1], GREY, GREY[..., None]),
        ([5, 6], GREY, GREY),
        ([30], GREY, GREY.ravel()),
    ],
)
def test_the_layout_follows_the_shape(tmp_path, shape, pixels, expected):
    got = read(tmp_path, "x.png", picture(pixels), identity(shape, "UINT8"))
    np.testing.assert_array_equal(got, expected, strict=True)


def test_flags_settle_layout_and_channel_order(tmp_path):
    square = RGB[:3, :3]
    got = read(tmp_path, "x.png", picture(square), identity([1, 3, 3, 3], "UINT8"), layout="nchw", bgr=True)
    np.testing.assert_array_equal(got[0], square[..., ::-1].transpose(2, 0, 1))


STATED = normalization((10, 20, 30), (2,))
INT8 = {"type": "INT8", "scale": 2.0, "zero_point": -100}


@pytest.mark.parametrize(
    ("tensor", "flags", "expected"),
    [
        ({}, {}, RGB / 255),
        ({"metadata": STATED}, {}, (RGB - [10, 20, 30]) / 2),
        ({"metadata": STATED}, {"mean": 127.5, "std": 127.5}, RGB / 127.5 - 1),
        ({}, {"std": (1, 2, 4)}, RGB / [1, 2, 4]),
        (INT8, {}, RGB - 128.0),
        (INT8 | {"metadata": normalization((0,), (2,))}, {}, np.floor(RGB / 4 + 0.5) - 100),
        (INT8, {"mean": 0}, np.floor(RGB / 2 + 0.5) - 100),
        ({"type": "UINT8", "scale": 1 / 128, "zero_point": 128, "metadata": STATED}, {}, RGB),
        ({"type": "INT32"}, {}, RGB),
    ],
)
def test_normalisation(tmp_path, tensor, flags, expected):
    got = read(tmp_path, "x.png", picture(RGB), identity([1, 5, 6, 3], **tensor), **flags)
    np.testing.assert_allclose(got[0], expected, atol=1e-6)


def test_a_float_input_keeps_all_16_bits(tmp_path):
    deep = np.uint16([[1, 2], [65534, 65535]])
    np.testing.assert_allclose(
        read(tmp_path, "x.png", picture(deep), identity([2, 2])), deep / 65535, rtol=1e-6
    )


def test_resizing(tmp_path):
    wide = np.full((4, 8), 200, np.uint8)
    wide[:, :2] = 100
    data, model = picture(wide), identity([1, 4, 4, 1], "UINT8")
    stretched, cropped, padded = (
        read(tmp_path, "x.png", data, model, resize=way)[0, ..., 0] for way in ("stretch", "crop", "pad")
    )
    assert (stretched == stretched[0]).all() and stretched[0, 0] < 120 and stretched[0, 3] == 200
    assert (cropped == 200).all()
    assert not padded[[0, 3]].any() and (padded[1:3] == stretched[1:3]).all()


def declaring(width, height):
    data = bytearray(picture(RGB))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.parametrize(
    ("data", "model", "flags", "error", "cause"),
    [
        (picture(RGB)[:70], BYTES, {}, InputError, "truncated"),
        (picture(RGB, "JPEG")[:30], BYTES, {}, InputError, "truncated"),
        (declaring(10_000, 10_000), BYTES, {}, LimitError, "10000x10000 pixels"),
        (declaring(100_000, 100_000), BYTES, {}, LimitError, "exceeds limit"),
        (picture(RGB), identity([1, 7]), {}, InputError, "not shaped like one"),
        (picture(RGB), identity([1, 5, 6, 3]), {"std": 0}, InputError, "std must not be 0"),
        (picture(RGB), identity([1, 5, 6, 3]), {"mean": (1, 2)}, InputError, "one for each channel"),
        (picture(RGB), BYTES, {"mean": 1}, InputError, "plain integers"),
        (wav(bytes(40))[:-10], identity([20]), {}, InputError, "has 15 of 20 samples"),
        (
            wav(bytes(40)).replace(b"\x10\0\0\0\1\0", b"\x10\0\0\0\3\0"),
            identity([20]),
            {},
            InputError,
            "16-bit PCM",
        ),
        (wav(bytes(40)), identity([1, 49, 10, 1]), {}, InputError, "spectrogram"),
        (
            wav(bytes(40_000), rate=1),
            identity([8], metadata=content("AudioProperties", sample_rate=48000)),
            {},
            LimitError,
            "sound",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, data, model, flags, error, cause):
    with pytest.raises(error, match=cause):
        read(tmp_path, "file", data, model, **flags)


SOUND = np.int16([0, 16384, -32768, 8192])


@pytest.mark.parametrize(
    ("data", "model", "expected"),
    [
        (wav(SOUND), identity([1, 4]), [[0, 0.5, -1, 0.25]]),
        (wav([128, 192, 0, 160], width=1), identity([4]), [0, 0.5, -1, 0.25]),
        (wav(b"\0\0\x40\0\0\x80", width=3), identity([1, -1, 1]), [[[0.5], [-1]]]),
        (wav(SOUND.astype("<i4") << 16, width=4), identity([-1, 2]), [[0, 0.5]]),
        (wav(SOUND), identity([6]), [0, 0.5, -1, 0.25, 0, 0]),
        (wav(SOUND, channels=2), identity([-1]), [0.25, -0.375]),
        (wav(SOUND, channels=2), identity([1, -1, 2]), [[[0, 0.5], [-1, 0.25]]]),
        (wav(SOUND), identity([4], "INT16"), SOUND),
        (wav(SOUND), identity([4], "INT8", scale=1 / 64, zero_point=1), [1, 33, -63, 17]),
    ],
    ids=lambda _: "",
)
def test_a_recording_becomes_a_waveform(tmp_path, data, model, expected):
    assert read(tmp_path, "x.wav", data, model).tolist() == np.asarray(expected).tolist()


def test_a_recording_is_resampled_to_the_rate_in_the_metadata(tmp_path):
    def tone(hertz, rate):
        return 0.4 * np.sin(2 * np.pi * hertz * np.arange(rate // 10) / rate)

    data = wav(np.rint((tone(440, 44100) + tone(15000, 44100)) * 2**15).astype("<i2"), rate=44100)
    model = identity([1600], metadata=content("AudioProperties", sample_rate=16000, channels=1))
    np.testing.assert_allclose(read(tmp_path, "x.wav", data, model), tone(440, 16000), atol=1e-4)

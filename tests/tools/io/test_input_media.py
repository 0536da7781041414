"""Inputs from pictures and recordings."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import tflparse
from tests.support.feeding import content, identity, normalization, picture, read, wav
from tflparse import InputError, LimitError
from tflrun import load_model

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


def tiff(values, bits=None, white_is_zero=False, compressed=False):
    """One strip of grey, in kinds that Pillow reads and does not write."""
    order = ">" if values.dtype.byteorder == ">" else "<"
    body = zlib.compress(values.tobytes()) if compressed else values.tobytes()
    if bits:
        spelled = np.unpackbits(values.astype(">u2").view("u1")).reshape(-1, 16)
        body = np.packbits(spelled[:, -bits:]).tobytes()
    tags = {256: values.shape[1], 257: len(values), 258: bits or 8 * values.itemsize, 262: not white_is_zero}
    tags |= {259: 8 if compressed else 1, 273: 8, 279: len(body), 339: "?uif".index(values.dtype.kind)}
    entries = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, value) for tag, value in sorted(tags.items()))
    start = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return start + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


DEEP = {
    "floats to 1": tiff(np.float32(GREY / 255)),
    "floats to 255": tiff(GREY.astype(">f4")),
    "floats, white at 0": tiff(np.float32(1 - GREY / 255), white_is_zero=True),
    "32 bits to 255": tiff(GREY.astype("i4")),
    "32 bits to 65535": tiff(GREY.astype("u4") * 257),
    "signed 16 bits": tiff(GREY.astype("i2")),
    "big-endian 16 bits": tiff((GREY.astype("u2") * 257).astype(">u2")),
    "16 bits, white at 0": tiff(~GREY.astype("u2") - GREY.astype("u2") * 256, white_is_zero=True),
    "12 bits": tiff(np.rint(GREY * (4095 / 255)).astype("u2"), bits=12),
    "10-bit PGM": b"P5 6 5 1023\n" + np.rint(GREY * (1023 / 255)).astype(">u2").tobytes(),
}
PICTURES = {
    **{kind: (data, GREY_AS_RGB) for kind, data in DEEP.items()},
    "CMYK": (picture(Image.fromarray(RGB).convert("CMYK"), "TIFF"), RGB),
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


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGBA", "CMYK", "YCbCr", "LAB", "I", "F"])
def test_every_mode_suits_every_input(tmp_path, mode, channels):
    white = Image.new("LAB", (6, 5), (255, 128, 128)) if mode == "LAB" else Image.new("RGB", (6, 5), "white")
    data = picture(white.convert(mode), "TIFF", compression="tiff_lzw")
    np.testing.assert_allclose(read(tmp_path, "x.tif", data, identity([1, 2, 3, channels])), 1, atol=0.005)


@pytest.mark.parametrize(
    "values",
    [
        np.float32(row)
        for row in ([-0.5, 0.5], [0, 1.2], [0, np.nan], [0, np.inf], [0, 1e6], [0, 0.01], [0, 20.5])
    ]
    + [np.int32([0, 70000]), np.int16([-50, 200]), np.int8([-100, 100])],
    ids=str,
)
def test_values_of_no_usual_range_are_refused(tmp_path, values):
    with pytest.raises(InputError, match=r"(floats|integers) from .* does not say which are black and white"):
        read(tmp_path, "x.tif", tiff(values[None]), BYTES)


RAMP = np.linspace(0, 1, 400)


@pytest.mark.parametrize(
    ("values", "white"),
    [
        (np.float32(RAMP * 1.009), 1),
        (np.float32([*RAMP[:-2], 20, 20]), 1),
        (np.float32(RAMP * 256.2 - 0.5), 255),
        (np.float32([0] * 398 + [100, 200]), 255),
        (np.int32(RAMP * 4090), 4095),
        (np.float32(RAMP * 4200), 4095),
        (np.float32(RAMP * 0), 1),
        (np.float32([1] * 398 + [255, 255]), 255),
        (np.float32(np.rint(RAMP * 30)), 255),
        (np.int32(RAMP * 5000), 65535),
    ],
)
def test_white_allows_for_overshoot_and_outliers(tmp_path, values, white):
    got = read(tmp_path, "x.tif", tiff(values.reshape(20, 20)), identity([20, 20]))
    np.testing.assert_allclose(got.ravel(), (values / white).clip(0, 1), atol=1e-6)


@pytest.mark.parametrize("size", [(2, 2), (3, 4), (11, 9), (2, 13)])
def test_plain_resizing_is_the_operator_with_half_pixel_centres(tmp_path, size):
    builder = tflparse.Builder()
    resized = builder.add(
        "RESIZE_BILINEAR", builder.input([1, 5, 6, 3]), np.int32(size), half_pixel_centers=True
    )
    builder.output(resized)
    (expected,) = load_model(builder.build(), backend="numpy").invoke(np.float32(RGB[None]))
    floats, whole = (
        read(tmp_path, "x.png", picture(RGB), identity([1, *size, 3], type), resize="stretch-plain")
        for type in ("FLOAT32", "UINT8")
    )
    np.testing.assert_allclose(floats * 255, expected, atol=1e-3)
    np.testing.assert_allclose(whole, expected, atol=0.501)


def test_only_the_default_antialiases(tmp_path):
    stripes = np.tile(np.uint8([0, 255, 0]), (9, 3))
    data, model = picture(stripes), identity([3, 3], "UINT8")
    assert read(tmp_path, "x.png", data, model)[1, 1] == 85
    assert (read(tmp_path, "x.png", data, model, resize="stretch-plain") == 255).all()


@pytest.mark.parametrize("ending", ["", "-plain"])
def test_resizing(tmp_path, ending):
    wide = np.full((4, 8), 200, np.uint8)
    wide[:, :2] = 100
    data, model = picture(wide), identity([1, 4, 4, 1], "UINT8")
    stretched, cropped, padded = (
        read(tmp_path, "x.png", data, model, resize=way + ending)[0, ..., 0]
        for way in ("stretch", "crop", "pad")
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
        (tiff(np.ones((5, 6), ">f4"), compressed=True), BYTES, {}, InputError, "big-endian"),
        (tiff(np.ones((5, 6))), BYTES, {}, InputError, "64-bit"),
        (declaring(10_000, 10_000), BYTES, {}, LimitError, "10000x10000 pixels"),
        (declaring(100_000, 100_000), BYTES, {}, LimitError, "exceeds limit"),
        (picture(RGB), identity([1, 7]), {}, InputError, "not shaped like one"),
        (picture(RGB), identity([1, 5, 6, 3]), {"std": 0}, InputError, "std must not be 0"),
        (picture(RGB), identity([1, 5, 6, 3]), {"mean": (1, 2)}, InputError, "one for each channel"),
        (picture(RGB), BYTES, {"mean": 1}, InputError, "plain integers"),
        (wav(bytes(40))[:-10], identity([20]), {}, InputError, "has 15 of 20 samples"),
        (wav(bytes(40)), identity([1, 49, 10, 1]), {}, InputError, "spectrogram"),
        (
            wav(bytes(40_000), rate=1),
            identity([-1], metadata=content("AudioProperties", sample_rate=48000)),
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

"""Pictures: turned upright, resized, normalised and laid out as an input takes them."""

import io
import struct
import warnings
from typing import Any, NamedTuple

import numpy as np

from tflparse import InputError, LimitError, Limits
from tflparse.arguments import check_choice
from tflparse.extras import require
from tflparse.limits import enforce
from tflrun.prepare import Array
from tflrun.tools.io.inputs.depth import on_byte_scale
from tflrun.tools.io.inputs.preparation import LAYOUTS, RESIZES, Preparation, Reading, View, as_input
from tflrun.tools.io.ports import Port

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM")  # none that starts another program
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# What Pillow's decoders raise for a damaged file.
_DAMAGE = (OSError, SyntaxError, ValueError, TypeError, EOFError, struct.error)
_CONVERTED_THROUGH = {"P": "RGBA", "PA": "RGBA", "La": "LA", "LAB": "RGB"}  # or Pillow warns or refuses


class Frame(NamedTuple):
    """The picture that an input takes."""

    width: int
    height: int
    channels: int
    is_planar: bool = False
    is_flat: bool = False


def open_picture(data: bytes | memoryview, limits: Limits) -> tuple[Any, list[str]]:
    """The upright picture, with values from 0 to 255, and what was done to it."""
    pillow, operations = (require(f"PIL.{name}", extra="images") for name in ("Image", "ImageOps"))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pillow.DecompressionBombWarning)  # our own limit follows
            image = pillow.open(io.BytesIO(data), formats=_FORMATS)
        size = f"{image.width}x{image.height}"
        needed = image.width * image.height * 3
        enforce("expanded_bytes", needed, limits.expanded_bytes, f"bytes for {size} pixels")
        image.load()
        steps = [f"{size} {image.mode} picture"]
        tiff_tags = getattr(image, "tag_v2", {})
        if image.getexif().get(0x0112) in range(2, 9):
            image = operations.exif_transpose(image)
            steps.append("turned upright, as its EXIF data says")
    except pillow.DecompressionBombError as error:
        raise LimitError(str(error)) from None
    except pillow.UnidentifiedImageError:
        raise InputError(
            "the picture's header is truncated or damaged, or it is of a kind that Pillow does not read, "
            "such as a TIFF with float colours or 64-bit values"
        ) from None
    except _DAMAGE as error:
        raise InputError(f"the picture is truncated or damaged: {error}") from None
    if scaled := on_byte_scale(image, tiff_tags):
        return pillow.fromarray(scaled.array), [*steps, *scaled.steps]
    return image, steps


def in_mode(image: Any, mode: str) -> Any:
    """With 8 bits a channel."""
    if image.mode == "F":
        image = image.point(lambda value: value + 0.5)  # Pillow drops the fraction
    if image.mode in _CONVERTED_THROUGH:
        image = image.convert(_CONVERTED_THROUGH[image.mode])
    return image.convert(mode)


def frame_of(port: Port, size: tuple[int, int], layout: str | None) -> Frame:
    """`size` is the picture's own, which a dynamic size takes over."""
    if layout is not None:
        check_choice("layout", layout, LAYOUTS)
    shape = list(port.shape)
    area = size[0] * size[1]
    if len(shape) in (1, 2) and shape[:-1] in ([], [1], [-1]) and shape[-1] in (area, 3 * area):
        return Frame(*size, shape[-1] // area, layout == "nchw", is_flat=True)
    if len(shape) == 4 and shape[0] in (1, -1):
        del shape[0]
    elif len(shape) == 3 and shape[0] in (1, -1) and shape[2] not in _MODES:
        shape = [1, *shape[1:]] if layout == "nchw" else [*shape[1:], 1]
    elif len(shape) == 2 and 1 not in shape:
        shape = [1, *shape] if layout == "nchw" else [*shape, 1]
    if len(shape) == 3:
        is_planar = layout == "nchw" if layout else shape[2] not in _MODES and shape[0] in _MODES
        height, width, channels = [*shape[1:], shape[0]] if is_planar else shape
        if channels in (*_MODES, -1) and height and width:
            width = size[0] if width < 0 else width
            height = size[1] if height < 0 else height
            return Frame(width, height, 3 if channels < 0 else channels, is_planar)
    raise InputError(f"this is a picture, and {port} is not shaped like one of 1, 3 or 4 channels")


def _resized(image: Any, frame: Frame, resize: str) -> tuple[Array, View]:
    """Band by band, or Pillow would blacken the transparent pixels."""
    check_choice("resize", resize, RESIZES)
    width, height = frame[:2]
    left = top = 0.0
    if resize.startswith("crop"):
        zoom = min(image.width / width, image.height / height)
        left, top = max((image.width - zoom * width) / 2, 0), max((image.height - zoom * height) / 2, 0)
    elif resize.startswith("pad"):
        zoom = max(image.width / width, image.height / height)
        width, height = (max(round(side / zoom), 1) for side in image.size)
    box = left, top, image.width - left, image.height - top
    resample = _interpolated if resize.endswith("-plain") else _averaged
    pixels = np.dstack([np.asarray(resample(band, (width, height), box)) for band in image.split()])
    down, across = (
        (spare // 2, spare - spare // 2) for spare in (frame.height - height, frame.width - width)
    )
    margins = np.array([-across[0], -down[0], across[1], down[1]])
    region = box + margins * (*image.size, *image.size) / (width, height, width, height)
    return np.pad(pixels, [down, across, (0, 0)]), View(image.size, tuple(region.tolist()))


def _averaged(band: Any, size: tuple[int, int], box: tuple[float, ...]) -> Any:
    """Pillow widens the filter as it shrinks a picture, so that every pixel counts."""
    return band.resize(size, require("PIL.Image", extra="images").Resampling.BILINEAR, box)


def _interpolated(band: Any, size: tuple[int, int], box: tuple[float, ...]) -> Any:
    """From the four pixels around each new one's centre. In floats, since Pillow would round bytes down."""
    pillow = require("PIL.Image", extra="images")
    return band.convert("F").transform(size, pillow.Transform.EXTENT, box, pillow.Resampling.BILINEAR)


def read(data: memoryview, port: Port, how: Preparation) -> Reading:
    image, steps = open_picture(data, port.limits)
    frame = frame_of(port, image.size, how.layout)
    needed = 4 * frame.width * frame.height * frame.channels
    enforce("tensor_bytes", needed, port.limits.tensor_bytes, f"bytes for {port}")
    mode = _MODES[frame.channels]
    if image.mode != mode:
        drops_alpha = mode != "RGBA" and (image.mode.endswith("A") or "transparency" in image.info)
        colours = "grey" if mode == "L" else mode
        steps.append(f"converted to {colours}{', ignoring transparency' * drops_alpha}")
    if image.mode != "F" or mode == "RGBA":  # a deep grey keeps its fractions
        image = in_mode(image, mode)
    pixels, view = _resized(image, frame, how.resize)
    if image.size != frame[:2]:
        smoothing = "plain" if how.resize.endswith("-plain") else "antialiased"
        fit = how.resize.removesuffix("-plain")
        steps.append(f"resized to {frame.width}x{frame.height} ({fit}, {smoothing} bilinear)")
    pixels = np.broadcast_to(pixels, (frame.height, frame.width, frame.channels))
    if how.bgr and frame.channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][: frame.channels]]
        steps.append("blue first")
    values, normalising, _ = normalized(pixels, port, how)
    steps += normalising
    if frame.is_planar:
        values = values.transpose(2, 0, 1)
        steps.append("channels first")
    if frame.is_flat:
        values = values.reshape(-1)
    elif len(port.shape) < 4 and frame.channels == 1 and port.shape[-1] != 1:
        values = values.reshape(frame.height, frame.width)
    shape = (1,) * (len(port.shape) - values.ndim) + values.shape
    return Reading(values.reshape(shape), steps, view)


def normalized(pixels: Array, port: Port, how: Preparation) -> Reading:
    """Values from 0 to 255, channels last, in the input's type."""
    tensor, stated = port.tensor, port.processing("NormalizationOptions")
    if how.normalizes:
        if port.is_plain_integer:
            raise InputError(f"{port} takes plain integers, so a mean and std cannot apply")
        mean, std = 0 if how.mean is None else how.mean, 1 if how.std is None else how.std
        source = "as asked"
    elif port.is_plain_integer or tensor.type == "UINT8" or (tensor.type == "INT8" and not stated):
        # By convention such an input's own scale does the normalising.
        offset = 128 if tensor.type == "INT8" else 0
        whole = np.rint(pixels.astype(np.float32)).astype(np.int16) - offset
        step = "values minus 128" if offset else "values kept as 0..255"
        return Reading(as_input(whole, port, False).reshape(pixels.shape), [step])
    elif stated:
        mean, std, source = stated["mean"] or 0, stated["std"] or 1, "from the model's metadata"
    else:
        mean, std, source = 0, 255, "a guess, as the model does not say: see --mean and --std"
    return _standardized(pixels, port, np.array(mean, float).ravel(), np.array(std, float).ravel(), source)


def _standardized(pixels: Array, port: Port, mean: Array, std: Array, source: str) -> Reading:
    words = "mean {} and std {}".format(*(",".join(f"{x:g}" for x in row[:5]) for row in (mean, std)))
    if not {mean.size, std.size} <= {1, *pixels.shape[-1:]}:
        raise InputError(f"{words} ({source}) need one number, or one for each channel of {port}")
    if not (np.isfinite(mean).all() and np.isfinite(std).all() and std.all()):
        raise InputError(f"{words} ({source}) must be finite, and std must not be 0")
    with np.errstate(all="ignore"):
        values = (pixels.astype(np.float32) - mean.astype(np.float32)) / std.astype(np.float32)
    steps = [f"normalised with {words} ({source})"] + ["quantised"] * bool(port.tensor.quantization)
    return Reading(as_input(values, port, quantize=True).reshape(pixels.shape), steps)

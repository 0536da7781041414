"""The usual mistakes in handing an array to a model, or in writing one out."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tflrun.prepare import Array

_IMAGENET = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


class Mistake(NamedTuple):
    what: str  # follows "the device's input"
    advice: str
    change: Callable[[Array], Array]

    def then(self, other: "Mistake") -> "Mistake":
        what, advice = f"{self.what}, and {other.what}", f"{self.advice}, and {other.advice}"
        return Mistake(what, advice, lambda x: other.change(self.change(x)))


def channels_first(x: Array) -> Array:
    return np.moveaxis(x, -1, 1).reshape(x.shape)


def channels_last(x: Array) -> Array:
    """The inverse."""
    return np.moveaxis(x.reshape(x.shape[0], x.shape[-1], *x.shape[1:-1]), 1, -1)


def other_sign(x: Array) -> Array:
    """Bytes offset by 128, as between int8 and uint8."""
    return np.asarray(x.view(np.uint8) ^ 128).view(x.dtype)


def is_bytes(x: Array) -> bool:
    return x.dtype.kind in "iu" and x.itemsize == 1


def is_wide(x: Array) -> bool:
    return x.dtype.kind in "iufc" and x.itemsize > 1


def mistakes_for(x: Array) -> list[Mistake]:
    """Each alone, and then the pairs."""
    stages = [list(stage(x)) for stage in (_of_channels, _of_layout, _of_values)]
    pairs = [
        a.then(b) for at, early in enumerate(stages) for late in stages[at + 1 :] for a in early for b in late
    ]
    return [*(mistake for stage in stages for mistake in stage), *pairs]


def _is_planar(x: Array) -> bool:
    return x.ndim == 4 and x.shape[1] in (3, 4) and x.shape[3] > 4


def _of_channels(x: Array) -> Iterator[Mistake]:
    axis = 1 if _is_planar(x) else -1
    if x.ndim > 1 and (order := {2: [1, 0], 3: [2, 1, 0], 4: [2, 1, 0, 3]}.get(x.shape[axis])):
        what = "has its channels swapped" + " (BGR for RGB)" * (len(order) > 2)
        yield Mistake(what, "swap them back", lambda x: x.take(order, axis))


def _of_layout(x: Array) -> Iterator[Mistake]:
    if _is_planar(x):
        advice = "write it as NCHW, one plane after another"
        yield Mistake("is laid out as NHWC", advice, lambda x: np.moveaxis(x, 1, -1).reshape(x.shape))
    elif x.ndim > 2 and x.shape[-1] > 1:
        yield Mistake(
            "is laid out as NCHW, channels first", "write it as NHWC, channels last", channels_first
        )
        advice = "it is the input given here that is laid out as NCHW, so transpose that"
        yield Mistake("has its channels last", advice, channels_last)
    if x.ndim == 4 and not _is_planar(x):
        what = "has its rows and columns exchanged"
        yield Mistake(what, "write it row by row", lambda x: x.swapaxes(1, 2).reshape(x.shape))


def _of_values(x: Array) -> Iterator[Mistake]:
    if is_bytes(x):
        fix = "subtract 128 from each unsigned byte" if x.dtype.kind == "i" else "add 128 to each signed byte"
        yield Mistake("has an offset of 128", f"the model takes {x.dtype}, so {fix}", other_sign)
    if x.dtype.kind in "iuf":
        for offset in (128, -128):
            what = f"has an offset of 128, {'above' if offset > 0 else 'below'} the right values"
            yield Mistake(what, "remove the offset", lambda x, by=offset: _shifted(x, by))  # type: ignore[misc]
    if is_wide(x):
        yield Mistake("has the other byte order", "write it as little-endian", lambda x: x.byteswap())


def _shifted(x: Array, offset: int) -> Array:
    if x.dtype.kind == "f":
        return x + x.dtype.type(offset)
    return np.clip(x.astype(np.float64) + offset, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max).astype(
        x.dtype
    )


def usual_scalings(x: Array) -> Iterator[tuple[Array, Array]]:
    """Factors and offsets that turn one of the usual normalisations of pixels into another."""
    ranges = [(0.0, 1.0), (0.0, 255.0), (0.0, 256.0), (127.5, 127.5), (128.0, 128.0)]
    normalisations = [(np.array(mean), np.array(std)) for mean, std in ranges]
    if x.ndim > 2 and (x.shape[-1] == 3 or (_is_planar(x) and x.shape[1] == 3)):
        shape = (3, 1, 1) if _is_planar(x) else (3,)
        normalisations.append((255 * _IMAGENET[0].reshape(shape), 255 * _IMAGENET[1].reshape(shape)))
    for mean, std in normalisations:
        for other_mean, other_std in normalisations:
            if std is not other_std:
                yield std / other_std, (mean - other_mean) / other_std

"""Pooling. Padding takes no part, and integers are pooled as they are stored, without rescaling."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tflrun.forms.linear import Pool, Window
from tflrun.numerics.activation import BOUNDS, activation_function, quantized_bounds
from tflrun.ops.common.windows import Patches, sliding_window, span
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import same_type
from tflrun.prepare.types import FLOATS, QUANTIZED


def _window(op: Op, x: Operand) -> Window:
    x.require_rank(4)
    same_type(x, op.output)
    options, image = op.options, x.shape[1:3]
    size, stride = (options.filter_height, options.filter_width), (options.stride_h, options.stride_w)
    window = sliding_window(options.padding, image, size, stride)
    # A window may be far larger than the image: drop the taps that only ever see padding.
    before, after = (tuple(map(min, side, image)) for side in (window.before, window.after))
    size_left = (
        size[axis] - (window.before[axis] - before[axis]) - (window.after[axis] - after[axis])
        for axis in (0, 1)
    )
    return window._replace(size=tuple(size_left), before=before, after=after)


def _reducer(x: Operand, window: Window, reduce: np.ufunc, dtype: Any, fill: Any) -> Callable[[Array], Array]:
    """Reduces each window down its columns and then along its row, which takes fewer steps."""
    images, _, width, channels = x.shape
    rows, columns = window.output
    down = Window((window.size[0], 1), (window.stride[0], 1), (1, 1), (window.before[0], 0), (), ())
    along = Window((1, window.size[1]), (1, window.stride[1]), (1, 1), (0, window.before[1]), (), ())
    block = slice(0, images), slice(0, rows)
    dtype = np.dtype(dtype)
    read_down = Patches(x.shape, down, (*block, slice(0, width)), dtype)
    read_along = Patches((images, rows, width, channels), along, (*block, slice(0, columns)), dtype)

    def pooled(x: Array) -> Array:
        x = reduce.reduce(read_down(x, fill), (3, 4), dtype, initial=fill)
        return reduce.reduce(read_along(x, fill), (3, 4), dtype, initial=fill)

    return pooled


def _counts(x: Operand, window: Window, dtype: Any) -> Callable[[], Array]:
    """How many pixels of the image each window holds."""

    def along(axis: int) -> Array:
        start = np.arange(window.output[axis]) * window.stride[axis] - window.before[axis]
        return np.minimum(start + window.size[axis], x.shape[1 + axis]) - np.maximum(start, 0)

    return functools.cache(lambda: np.outer(along(0), along(1))[..., None].astype(dtype))


def _kernel(op: Op, x: Operand, window: Window, kind: str | None, pool: Callable[[Array], Array]) -> Kernel:
    name, output = op.options.fused_activation_function, op.output
    shape = (x.shape[0], *window.output, x.shape[3])
    if not math.prod(shape):
        return op.result(lambda x: np.empty(shape, x.dtype), shape)
    # Left to NumPy in *POOL_2D: a fused TANH or SIGN_BIT.
    bounds: tuple[float, float] | None
    activate = activation_function(name)
    if x.type not in QUANTIZED:
        bounds = BOUNDS.get(name) if x.type == "FLOAT32" else None
    elif name == "NONE":
        bounds = quantized_bounds(name, x.type, np.float32(1), 0)
    else:
        bounds = quantized_bounds(name, x.type, output.scale, output.zero_point)
        low, high = np.array(bounds, x.dtype)
        activate = functools.partial(np.clip, a_min=low, a_max=high)
    (height, width), (rows, columns) = span(window, window.output), window.output
    steps = rows * (window.size[0] * x.shape[2] + window.size[1] * columns)
    return op.result(
        lambda x: activate(pool(x)),
        shape,
        form=Pool(kind, window, *bounds) if kind and bounds else None,
        work=shape[0] * steps * (2 + shape[3] // 8),
        scratch_bytes=8 * shape[0] * height * width * shape[3],
    )


@operator("MAX_POOL_2D", types=(*FLOATS, *QUANTIZED), widens=True)
def max_pool_2d(op: Op, x: Operand) -> Kernel:
    """Like LiteRT, it passes over NaN."""
    window = _window(op, x)
    lowest = np.iinfo(x.dtype).min if x.type in QUANTIZED else -np.inf
    return _kernel(op, x, window, "max", _reducer(x, window, np.fmax, x.dtype, lowest))


@operator("AVERAGE_POOL_2D", types=(*FLOATS, *QUANTIZED), widens=True)
def average_pool_2d(op: Op, x: Operand) -> Kernel:
    window = _window(op, x)
    dtype = np.float64 if x.type in QUANTIZED else x.dtype
    total, counts = _reducer(x, window, np.add, dtype, 0), _counts(x, window, dtype)

    def mean(x: Array) -> Array:
        return total(x) / counts()

    def rounded_mean(x: Array) -> Array:
        exact = mean(x)
        return (exact + np.copysign(0.5, exact)).astype(x.dtype)

    return _kernel(op, x, window, "average", rounded_mean if x.type in QUANTIZED else mean)


@operator("L2_POOL_2D", types=FLOATS, widens=True)
def l2_pool_2d(op: Op, x: Operand) -> Kernel:
    window = _window(op, x)
    total, counts = _reducer(x, window, np.add, x.dtype, 0), _counts(x, window, x.dtype)
    return _kernel(op, x, window, None, lambda x: np.sqrt(total(x * x) / counts()))

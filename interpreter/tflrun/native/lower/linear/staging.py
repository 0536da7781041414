"""Copies the input of one band into scratch memory, padded and converted to words."""

from tflrun.native.codegen.emit import Pointer, Value
from tflrun.native.lower.linear.geometry import WindowAxis
from tflrun.native.lower.linear.words import Words

OVERRUN = 256  # bytes; whole vectors are written, from left to right


def fill(target: Pointer, count: int, value: Value, lanes: int) -> None:
    if count > 0:
        with target.f.loop(0, count, lanes) as at:
            (target + at).store(value.to(target.element).splat(lanes))


def stage_rows(
    image: Pointer,
    words: Words,
    rows: WindowAxis,
    columns: WindowAxis,
    channels: int,
    top: Value,
    height: Value,
    zero: Value,
) -> None:
    """Stage what `height` output rows from `top` read."""
    f = image.f
    staged, lanes = f.scratch.view(words.element), f.cpu.lanes * words.depth
    width, count = columns.span(columns.output), (height - 1) * rows.stride + rows.span(1)
    top = top * rows.stride - rows.before

    def convert(source: Pointer, target: Pointer, elements: Value | int) -> None:
        with f.loop(0, elements, lanes) as at:
            (target + at).store(words.convert((source + at).load(lanes)))

    if width == columns.input and not (rows.is_padded or columns.is_padded):
        convert(image + top * (width * channels), staged, count * (width * channels))
        return
    zero = words.convert(zero.to(words.source))
    left = min(max(columns.before, 0), width)
    right = max(min(columns.before + columns.input, width), left)
    with f.loop(0, count) as row:
        target, inside = staged + row * (width * channels), rows.holds(top + row)
        with f.when(inside):
            fill(target, left * channels, zero, lanes)
            if right > left:
                source = image + ((top + row) * columns.input + (left - columns.before)) * channels
                convert(source, target + left * channels, (right - left) * channels)
            fill(target + right * channels, (width - right) * channels, zero, lanes)
        with f.when(inside ^ 1):
            fill(target, width * channels, zero, lanes)

"""Loop nests over strided tensors. Each is a Python generator, whose `for` body becomes the loop's body."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tflrun.native.codegen.emit import Function, Pointer, Value, bits
from tflrun.prepare import Shape


class LoopAxis(NamedTuple):
    size: int
    strides: Shape  # one for each tensor of the nest, in elements


class LoopNest(NamedTuple):
    """Visits the same positions in several tensors, `lanes` at a time along the last axis."""

    axes: tuple[LoopAxis, ...]
    lanes: int

    @staticmethod
    def of(shape: Shape, strides: Sequence[Shape], lanes: int) -> LoopNest:
        axes = merged_axes(shape, strides) or (LoopAxis(1, (0,) * len(strides)),)
        size, steps = axes[-1]
        return LoopNest(axes, fitting_lanes(size, lanes if {*steps} <= {0, 1} else min(lanes, 8)))

    @property
    def parts(self) -> int:
        return ceil_div(self.axes[0].size, self.lanes if len(self.axes) == 1 else 1)

    @property
    def steps(self) -> Shape:
        """For each tensor, the stride from lane to lane."""
        return self.axes[-1].strides

    def shortened(self, size: int) -> LoopNest:
        """Over only so many positions of the last axis."""
        return LoopNest((*self.axes[:-1], LoopAxis(size, self.steps)), fitting_lanes(size, self.lanes))


def ceil_div(total: int, size: int) -> int:
    return -(-total // size)


def merged_axes(shape: Shape, strides: Sequence[Shape]) -> tuple[LoopAxis, ...]:
    """The fewest axes that reach the same elements in the same order."""
    axes: list[LoopAxis] = []
    for size, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if axes and axes[-1].strides == tuple(size * step for step in steps):
            axes[-1] = LoopAxis(axes[-1].size * size, steps)
        elif size > 1:
            axes.append(LoopAxis(size, steps))
    return tuple(axes)


def fitting_lanes(count: int, most: int) -> int:
    """The greatest power of two that exceeds neither."""
    return 1 << min(count, most).bit_length() - 1


def indices(f: Function, count: int, shared: bool = False) -> Iterator[Value]:
    """All up to `count`; or, if they are the call's parts, this thread's share."""
    with f.parts() if shared else f.loop(0, count) as index:
        yield index


def covering(f: Function, count: int, lanes: int, shared: bool = False) -> Iterator[Value]:
    """The starts of vectors that cover `count` elements. The last one moves back to fit, so it overlaps."""
    for index in indices(f, ceil_div(count, lanes), shared):
        yield (index * lanes).min(count - lanes) if count % lanes else index * lanes


def disjoint_vectors(f: Function, count: int, lanes: int) -> Iterator[tuple[Value, int]]:
    """The starts and widths of vectors that hold each element once, for work that must not be repeated."""
    done = 0
    while done < count:
        lanes = fitting_lanes(count - done, lanes)
        stop = count - (count - done) % lanes
        with f.loop(done, stop, lanes) as start:
            yield start, lanes
        done = stop


def sweep(f: Function, nest: LoopNest, pointers: Sequence[Pointer], axis: int = 0) -> Iterator[list[Pointer]]:
    """The pointers, moved to each vector of the nest."""
    size, strides = nest.axes[axis]
    is_last = axis == len(nest.axes) - 1
    for index in covering(f, size, nest.lanes if is_last else 1, shared=axis == 0):
        moved = [pointer + index * stride for pointer, stride in zip(pointers, strides, strict=True)]
        yield from [moved] if is_last else sweep(f, nest, moved, axis + 1)


def load_strided(source: Pointer, lanes: int, step: int) -> Value:
    if step == 0:
        return source.load().splat(lanes)
    if step == 1:
        return source.load(lanes)
    return source.f.vector([(source + lane * step).load() for lane in range(lanes)])


def transposed(vectors: Sequence[Value]) -> list[Value]:
    """Of a matrix whose sides are powers of two."""
    height = len(vectors)
    while half := len(vectors) // 2:
        vectors = [a.interleave(b) for a, b in zip(vectors[:half], vectors[half:], strict=True)]
    (whole,) = vectors
    return [whole.shuffle(range(start, start + height)) for start in range(0, whole.lanes, height)]


def _run_lanes(pointer: Pointer, count: int) -> int:
    return fitting_lanes(count, 64 * pointer.f.cpu.lanes // bits(pointer.element))


def copy_run(source: Pointer, target: Pointer, count: int) -> None:
    lanes = _run_lanes(source, count)
    for start in covering(source.f, count, lanes):
        (target + start).store((source + start).load(lanes))


def fill_run(target: Pointer, count: int, number: Value | float) -> None:
    if count:
        lanes = _run_lanes(target, count)
        filling = target.f.constant(target.element, 0, lanes).like(number)
        for start in covering(target.f, count, lanes):
            (target + start).store(filling)

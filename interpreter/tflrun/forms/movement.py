"""Forms of operators that move or resample elements."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from tflrun.forms.pointwise import Formula
from tflrun.prepare import Array, Form, Shape
from tflrun.prepare.stored import Stored


class Alias(Form):
    """The output is the first operand's elements, in the same order."""


class View(NamedTuple):
    """A strided reading of a contiguous operand, in elements. Strides may be negative or 0."""

    offset: int
    shape: Shape  # holds as many elements as the output, perhaps over other axes
    strides: tuple[int, ...]


def plain_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def broadcast_strides(shape: Shape, target: Shape) -> Shape:
    own = (0 if size == 1 else stride for size, stride in zip(shape, plain_strides(shape), strict=True))
    return (0,) * (len(target) - len(shape)) + tuple(own)


class Views(Form):
    """Each output is a view of the operand at `position`: slices, splits, transposes, broadcasts."""

    position: int
    views: tuple[View, ...]


class Concatenate(Form):
    """The operands, joined (or stacked) along this axis of the output."""

    axis: int
    tables: tuple[Array | None, ...] = ()  # if bytes are rescaled: for each operand None, or as in a Lookup


class Pad(Form):
    before: Shape
    after: Shape
    value: Any  # a scalar of the operand's type

    def fills_with(self, number: int) -> bool:
        """-0.0 does not count as 0."""
        return self.value == number and math.copysign(1, self.value) == math.copysign(1, number)


class Regroup(Form):
    """The first operand, perhaps padded, and then read through one view after another."""

    pad: Pad | None
    views: tuple[View, ...]


class Take(Form):
    """The first operand's elements at the listed positions along some axes, and at all along the others."""

    positions: Callable[[], dict[int, Array]]  # by axis


class Gather(Form):
    """Rows of an operand `[batches, outer, *extents, width]`, giving `[batches, outer, points, width]`.

    The other operand has the coordinates, `[batches, points, len(extents)]`. One out of range is an error.
    """

    outer: int
    extents: Shape
    points: int
    width: int
    position: int = 0  # of the operand that has the rows


class StoredRows(Form):
    """A Gather of a constant's numbers, which are rounded to the output's type."""

    gather: Gather
    table: Stored


class Overwrite(Form):
    """The first operand, with the second written over a part of it.

    A third has the part's start along the first few axes; along the others that is 0.
    """

    clamps: bool  # a part that would reach outside is moved in. Otherwise that is an error
    in_place: bool = False  # nothing needs the first operand's memory afterwards, so it becomes the output's


class OneHot(Form):
    """Along a new axis: the third operand at the position that the first gives, and elsewhere the fourth."""

    axis: int


class Unpool(Form):
    """Each float32 element of an NHWC operand goes to the place in its window that a second operand gives.

    All else is zero. A place outside the output is an error.
    """

    size: Shape
    stride: Shape
    before: Shape


class Taps(NamedTuple):
    """For each output position along one axis: its two source positions, and the share of the upper one."""

    lower: Array
    upper: Array
    share: Array  # float32


class Bilinear(Form):
    """Bilinear resampling of an NHWC operand: float32 or uint8 by float shares, or by fixed-point ones."""

    rows: Callable[[], Taps]
    columns: Callable[[], Taps]
    fraction_bits: int = 0  # of fixed-point shares
    halves_up: bool = False  # with those; or else away from zero
    blend: Formula | None = None  # a way of its own: of the corners, row by row, and the two float shares


class ReadVariable(Form):
    key: Hashable
    lends: bool = False  # the output is the variable's own memory


class AssignVariable(Form):
    """The last operand becomes the variable's value."""

    key: Hashable

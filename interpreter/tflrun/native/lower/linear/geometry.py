"""Where a window lies on an image, as part of a spec."""

from typing import NamedTuple

from tflrun.forms.linear import Window
from tflrun.native.codegen.emit import Value
from tflrun.native.codegen.loops import ceil_div
from tflrun.prepare import Shape


def even_size(total: int, most: int) -> int:
    """The least size that covers the total in as few pieces as `most` does."""
    return ceil_div(total, ceil_div(total, most))


def largest_divisor(number: int, most: int) -> int:
    return next(divisor for divisor in range(max(min(most, number), 1), 0, -1) if number % divisor == 0)


class WindowAxis(NamedTuple):
    input: int
    output: int
    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0

    def span(self, outputs: int) -> int:
        """How much of the padded input this many neighbouring windows cover."""
        return (outputs - 1) * self.stride + (self.size - 1) * self.dilation + 1

    def holds(self, position: Value) -> Value:
        return position.compare("ult", self.input)

    @property
    def is_padded(self) -> bool:
        return self.before != 0 or self.span(self.output) > self.input

    @property
    def is_pointwise(self) -> bool:
        return self == WindowAxis(self.input, self.input)


def axes(image: Shape, window: Window) -> tuple[WindowAxis, WindowAxis]:
    """Those of an NHWC image. Steps that are never taken count as 1, however absurd they are."""
    rows, columns = (
        WindowAxis(length, output, size, stride if output > 1 else 1, dilation if size > 1 else 1, before)
        for length, size, stride, dilation, before, _, output in zip(image[1:3], *window, strict=True)
    )
    return rows, columns

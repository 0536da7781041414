"""What all readers of long files give."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

import numpy as np

from tflparse import InputError, Limits
from tflparse.limits import enforce
from tflrun.prepare import Array, Shape
from tflrun.tools.io.files import naming


class Steps:
    """Rows, moments of sound or frames of features. They come in blocks, with a step in each row."""

    def __init__(
        self,
        source: str,
        blocks: Iterable[Array],
        done: list[str],
        *,
        unit: str = "row",
        rate: int | None = None,
        are_real: bool = False,
    ) -> None:
        self.source, self.unit = source, unit
        self.done = done  # to the file's content, in words
        self.is_timed = bool(rate)
        self.period = Fraction(1, rate or 1)  # in seconds if it is timed, or else in the file's rows
        self.are_real = are_real  # whether floats are quantised without being asked
        self.count = 0  # of those that have had their turn
        self._coming = iter(blocks)
        self._ahead: list[Array] = []

    def first(self, count: int) -> Array:
        """So many, or all if there are fewer. They will still come in their turn."""
        lacking = count - sum(map(len, self._ahead))
        while lacking > 0 and (block := next(self._coming, None)) is not None:
            self._ahead.append(block)
            lacking -= len(block)
        if not self._ahead:
            raise InputError(f"{self.source} holds no {self.unit}s")
        return np.concatenate(self._ahead)[:count]

    @property
    def shape(self) -> Shape:
        return self.first(1).shape[1:]

    def pad(self, count: int, limits: Limits) -> None:
        """Make ready to hold so many. A recording that is shorter gets silence."""
        needed = count * self.first(1).nbytes
        enforce("expanded_bytes", needed, limits.expanded_bytes, f"bytes for {count:,} {self.unit}s")
        if self.unit == "sample" and (lacking := count - len(self.first(count))):
            self._ahead.append(np.zeros((lacking, *self.shape), self._ahead[0].dtype))
            self.done.append(f"padded to {count:,} samples")

    def __iter__(self) -> Iterator[Array]:
        while (block := self._ahead.pop(0) if self._ahead else next(self._coming, None)) is not None:
            self.count += len(block)
            yield block


def named(source: str, blocks: Iterable[Array]) -> Iterator[Array]:
    with naming(source):
        yield from blocks

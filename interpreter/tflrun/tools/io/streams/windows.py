"""Slides a window over steps that come in blocks. A step is a row, a moment of sound, or a frame."""

from collections.abc import Iterable, Iterator

import numpy as np

from tflrun.prepare import Array


def windows(blocks: Iterable[Array], size: int, hop: int) -> Iterator[Array]:
    """Each has `size` steps, and starts `hop` steps after the one before. Only whole ones are given."""
    held: Array = np.empty(0)
    start = 0  # of the next window, in what is held
    for block in blocks:
        if start >= len(held):
            held, start = block, start - len(held)
        else:
            held, start = np.concatenate((held[start:], block)), 0
        last = len(held) - size
        while start <= last:
            yield held[start : start + size]
            start += hop

"""Places a program's buffers in one block of memory, reusing the space of those no longer needed."""

from __future__ import annotations

import bisect
from collections.abc import Sequence

import numpy as np

from tflrun.native.program import ALIGNMENT, Buffer, Call, aligned_zeros
from tflrun.prepare import Array


class Arena:
    def __init__(self, calls: Sequence[Call], inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        moments = [inputs, *(call.buffers for call in calls), outputs]
        last_use = {buffer: moment for moment, buffers in enumerate(moments) for buffer in buffers}
        self.constants = {buffer: buffer.data for buffer in last_use if buffer.data is not None}
        self.offsets: dict[Buffer, int] = {}
        self.size = 0
        live: list[tuple[int, int]] = []  # start and end, in order
        for moment, buffers in enumerate(moments):
            used = [
                buffer for buffer in dict.fromkeys(buffers) if buffer.data is None and not buffer.variable
            ]
            for buffer in used:
                if buffer not in self.offsets:
                    self.offsets[buffer] = _first_gap(live, _rounded(buffer.size))
                    bisect.insort(live, self._extent(buffer))
                    self.size = max(self.size, self._extent(buffer)[1])
            for buffer in used:
                if last_use[buffer] == moment:
                    live.remove(self._extent(buffer))

    def _extent(self, buffer: Buffer) -> tuple[int, int]:
        return self.offsets[buffer], self.offsets[buffer] + _rounded(buffer.size)

    def allocate(self) -> dict[Buffer, Array]:
        """Fresh memory for the arena's buffers, beside the constants, which all share."""
        block = aligned_zeros(self.size, np.uint8)
        return self.constants | {
            buffer: block[start : start + buffer.size] for buffer, start in self.offsets.items()
        }


def _rounded(size: int) -> int:
    return size + -size % ALIGNMENT


def _first_gap(live: list[tuple[int, int]], size: int) -> int:
    free = 0
    for start, end in live:
        if start - free >= size:
            break
        free = end
    return free

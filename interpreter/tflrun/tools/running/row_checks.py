"""Holds rows of outputs against stacks of the values that they should have, a block at a time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from tflparse import InputError
from tflrun.prepare import Array
from tflrun.tools.io.files import naming
from tflrun.tools.io.inputs.preparation import Preparation
from tflrun.tools.io.ports import Port, Ports
from tflrun.tools.io.streams.feeds import required_fit
from tflrun.tools.io.streams.opening import Opener
from tflrun.tools.io.streams.pieces import PIECE_BYTES
from tflrun.tools.io.streams.placing import Given, parsed, placed
from tflrun.tools.io.streams.windows import windows
from tflrun.tools.running.expectations import judge
from tflrun.tools.running.rows import Row, as_stored


@dataclass
class Tally:
    outside: int = 0  # how many values are past the tolerance
    first: tuple[int, ...] | None = None  # the row of the first of them, and its position there
    atol: float = 0.0
    rtol: float = 0.0
    max_error: float = 0.0  # in real values


class RowChecks:
    """`tallies` has one for each output that the files have values for."""

    def __init__(self, ports: Ports, files: Sequence[str], atol: float | None, rtol: float | None) -> None:
        self._ports, self._tolerances = ports, (atol, rtol)
        self._sources = placed(parsed(files), ports)
        self.tallies = {port: Tally() for port in self._sources}

    def watch(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The same rows. A bad file has a row among the expected ones too, which is passed over."""
        checks: list[_Check] = []
        count = 0
        with Opener(Preparation()) as opener:
            for count, row in enumerate(rows, 1):
                if row.outputs:
                    arrays = as_stored(row.outputs, self._ports.all)
                    checks = checks or [
                        _Check(
                            opener, source, port, arrays[port.position], self.tallies[port], self._tolerances
                        )
                        for port, source in self._sources.items()
                    ]
                    for check in checks:
                        check.add(count - 1, arrays)
                yield row
            for check in checks:
                check.finish(count)


class _Check:
    def __init__(
        self,
        opener: Opener,
        source: Given,
        port: Port,
        first: Array,
        tally: Tally,
        tolerances: tuple[float | None, float | None],
    ) -> None:
        port.shape = first.shape  # the declared shape is only a hint
        steps = opener.steps(source, port)
        fit = required_fit(steps, port)
        self._port, self._source, self._tally, self._tolerances = port, steps.source, tally, tolerances
        self._wanted, self._taken = map(fit.value, windows(steps, fit.size, fit.size)), 0
        self._block: list[tuple[int, Array, Array]] = []
        self._most = math.ceil(PIECE_BYTES / (first.nbytes + 64))

    def add(self, number: int, arrays: Sequence[Array]) -> None:
        got, want = arrays[self._port.position], next(islice(self._wanted, number - self._taken, None), None)
        self._taken = number + 1
        if want is None:
            raise InputError(f"{self._source} has no values for row {number:,} of {self._port}")
        if got.shape != want.shape:
            raise InputError(f"{self._port} changes to shape {list(got.shape)}, and {self._source} cannot")
        self._block.append((number, got, want))
        if len(self._block) == self._most:
            self._judge()

    def finish(self, count: int) -> None:
        if self._block:
            self._judge()
        if (total := self._taken + sum(1 for _ in self._wanted)) != count:
            raise InputError(f"{self._source} has values for {total:,} rows, and there are {count:,}")

    def _judge(self) -> None:
        numbers, got, want = zip(*self._block, strict=True)
        with naming(f"{self._source}, for {self._port}"):
            verdict = judge(np.stack(got), np.stack(want), self._port, *self._tolerances)
        tally, self._block = self._tally, []
        tally.outside += verdict.outside
        tally.atol, tally.rtol = verdict.atol, verdict.rtol
        tally.max_error = max(tally.max_error, verdict.difference.max_error)
        if verdict.first and not tally.first:
            tally.first = numbers[verdict.first[0]], *verdict.first[1:]

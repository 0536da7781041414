"""A row of results for each call of a stream, or for each file of a folder."""

import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import NamedTuple

from tflparse import InputError
from tflrun.engine.feeds import convert
from tflrun.entry import EntryPoint
from tflrun.prepare import Array
from tflrun.tensors import Outputs
from tflrun.tools.io.inputs.matching import Match
from tflrun.tools.io.labels import Ranked
from tflrun.tools.io.ports import Port, Ports
from tflrun.tools.running.detections import Detection
from tflrun.tools.running.findings import Finder, Wanted
from tflrun.tools.running.outputs import array_keys


class Row(NamedTuple):
    """What does not apply is None."""

    file: str | None = None  # its path within the folder
    time: float | None = None  # where the call's window starts: in seconds, or else in rows
    outputs: Outputs | None = None
    top: dict[str, list[list[Ranked]]] | None = None  # by output: the best classes of each of its rows
    detections: list[Detection] | None = None
    problem: str | None = None  # why the file gave no outputs


Calls = Generator[tuple[Row, Match | None], None, None]  # each with the picture that it was given, if any


class Rows(Iterator[Row]):
    """Each is computed when it is asked for. `notes` grows with what was assumed, and done to the files."""

    def __init__(
        self,
        entry: EntryPoint,
        calls: Calls,
        notes: list[str],
        wanted: Wanted,
        files: Sequence[str] | None = None,
        is_timed: bool = False,
    ) -> None:
        if wanted.top is not None and wanted.top < 1:
            raise InputError(f"top must be at least 1, not {wanted.top}")
        if math.isnan(wanted.threshold or 0):
            raise InputError("threshold must be a number, not NaN")
        self.notes, self.files, self.is_timed = notes, files, is_timed
        self.entry, self.ports = entry, Ports(entry, "output")
        self.ranks: dict[str, int] = {}  # the most classes that a row lists, by output
        self._calls = self._rows = calls
        if wanted.is_asked or not is_timed:
            self._rows = _with_findings(calls, entry, self.ports.all, wanted, notes, self.ranks)

    def __next__(self) -> Row:
        return next(self._rows)[0]

    def close(self) -> None:
        """Let go of the files now. Dropping the iterator does the same."""
        self._rows.close()
        self._calls.close()


def _with_findings(
    calls: Calls,
    entry: EntryPoint,
    ports: list[Port],
    wanted: Wanted,
    notes: list[str],
    ranks: dict[str, int],
) -> Calls:
    finder, keys = None, array_keys(ports)
    for row, picture in calls:
        if row.outputs:
            arrays = as_stored(row.outputs, ports)
            if not finder:
                finder = Finder(Ports(entry, "input").all, ports, arrays, wanted, insists=wanted.is_asked)
                notes += finder.notes
                ranks |= {keys[ranker.port.position]: ranker.count for ranker in finder.rankers}
            top, detections = finder.find(arrays, picture)
            named = {keys[port.position]: rankings for port, rankings in top.items()}
            row = Row(row.file, row.time, row.outputs, named or None, detections)
        yield row, picture


def as_stored(outputs: Iterable[Array], ports: Sequence[Port]) -> list[Array]:
    """Undoes `quantize`."""
    return [
        convert(x, port.tensor, quantize=True) if x.dtype.kind == "f" and port.tensor.quantization else x
        for x, port in zip(outputs, ports, strict=True)
    ]

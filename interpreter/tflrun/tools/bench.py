"""Times a model as a whole, and operator by operator."""

import struct
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tflparse import InputError
from tflparse.arguments import checked
from tflparse.names import TensorId
from tflrun.engine.observers import Event
from tflrun.entry import EntryPoint
from tflrun.model import Source, load_model
from tflrun.prepare import Array
from tflrun.tools.generation.decoder import half_full
from tflrun.tools.io.inputs.generated import random_inputs
from tflrun.tools.keywords import check_load_options

_FEWEST_RUNS = 5
_PROFILED_RUNS = 10


class OperatorTime(NamedTuple):
    subgraph: int
    index: int  # type: ignore[assignment]
    operator: str
    backend: str  # "native", "numpy", or "folded" for what is computed once, at load
    shape: tuple[int, ...]  # of its first output
    seconds: float  # in one call of the model, run on its own; a loop's time includes its body's


class Benchmark(NamedTuple):
    """Times are in seconds."""

    load: float
    first_run: float  # includes compiling, or reading the code cache
    runs: int
    best: float
    median: float
    p10: float
    p90: float
    peak_memory: int | None  # bytes resident in the whole process, where the system tells
    operators: list[OperatorTime]


@checked
def benchmark(
    source: Source,
    inputs: Callable[[EntryPoint], Mapping[Any, Array]] | None = None,
    *,
    seconds: float = 1.0,
    runs: int | None = None,
    signature: str | None = None,
    **options: Any,
) -> Benchmark:
    """Load the model with these `load_model` options, and call it `runs` times, or for about `seconds`.

    `inputs` makes the arrays from the loaded model; by default they are random.
    """
    check_load_options(options, benchmark)
    if runs is not None and runs < 0:
        raise InputError(f"runs must be a whole number from 1, not {runs!r}")
    return measure(*timed_load(source, signature, options), inputs, seconds=seconds, runs=runs)


def timed_load(source: Source, signature: str | None, options: Mapping[str, Any]) -> tuple[EntryPoint, float]:
    started = time.perf_counter()
    return load_model(source, **options).entry(signature), time.perf_counter() - started


def usual_inputs(entry: EntryPoint) -> tuple[dict[int, Array], int | None]:
    """Random ones. Attention's time grows with the position, so a language model's is set, and returned."""
    position, placing = half_full(entry) or (None, {})
    return random_inputs(entry, 0, given=placing) | placing, position


def measure(
    entry: EntryPoint,
    load: float,
    inputs: Callable[[EntryPoint], Mapping[Any, Array]] | None,
    *,
    seconds: float = 1.0,
    runs: int | None = None,
) -> Benchmark:
    given = inputs(entry) if inputs else usual_inputs(entry)[0]
    arrays = [given[info.index] for info in entry.inputs if info.index in given]

    def timed() -> float:
        started = time.perf_counter()
        entry.invoke(*arrays)
        return time.perf_counter() - started

    first_run = timed()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < (runs or _FEWEST_RUNS) or (runs is None and time.perf_counter() < deadline):
        times.append(timed())
    peak_memory = _peak_memory()  # before profiling, which keeps more
    best, p10, median, p90 = np.percentile(times, [0, 10, 50, 90]).tolist()
    operators = _profile(entry, arrays, min(len(times), _PROFILED_RUNS))
    return Benchmark(load, first_run, len(times), best, median, p10, p90, peak_memory, operators)


def _peak_memory() -> int | None:
    if sys.platform == "win32":
        import ctypes

        # PROCESS_MEMORY_COUNTERS: two 32-bit numbers, and eight sizes of which this is the first.
        counters = ctypes.create_string_buffer(struct.calcsize("2I8N"))
        ctypes.WinDLL("kernel32").K32GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, len(counters))
        return struct.unpack_from("2IN", counters)[2] or None
    if sys.platform == "linux":  # its ru_maxrss starts from that of the program which started this one
        with suppress(OSError), open("/proc/self/status", "rb") as status:
            return next((int(line.split()[1]) * 1024 for line in status if line.startswith(b"VmHWM:")), None)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class _Stopwatch:
    def __init__(self) -> None:
        self.overrides: dict[TensorId, Array] = {}
        self.times: dict[tuple[int, int], OperatorTime] = {}

    def enter(self, subgraph: int, values: Mapping[int, Array]) -> None:
        pass

    def see(self, event: Event) -> None:
        place = event.node.op.place
        earlier = self.times[place].seconds if place in self.times else 0.0
        seconds = 0.0 if event.backend == "folded" else earlier + event.seconds
        shape = event.outputs[0].shape if event.outputs else ()
        self.times[place] = OperatorTime(*place, event.node.op.operator.label, event.backend, shape, seconds)


def _profile(entry: EntryPoint, arrays: list[Array], runs: int) -> list[OperatorTime]:
    best: dict[tuple[int, int], OperatorTime] = {}
    for _ in range(runs + 1):
        stopwatch = _Stopwatch()
        entry.observe(arrays, stopwatch)
        for place, row in stopwatch.times.items():
            best[place] = min(row, best.get(place, row), key=lambda row: row.seconds)
    return [best[place] for place in sorted(best)]

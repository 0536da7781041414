"""How time and memory grow with a model's size, and whether repeated use leaks. Linux only.

    python benchmarks/scale.py [operators] [json] [huge] [leaks]

Each figure comes from a fresh process, after the same job has run there on a tiny model, so that imports
do not count. Time is CPU time; memory is the rise of the peak resident size.
"""

import argparse
import gc
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from common import REPOSITORY, print_header, print_row

import tflparse
import tflrun

DIGITS = REPOSITORY / "fixtures" / "digits_int8.tflite"
BACKENDS = ("numpy", "native")


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def first_run(path: Path, backend: str) -> None:
    model = tflrun.load_model(path, backend=backend)
    model.invoke(tflrun.random_inputs(model))


JOBS: dict[str, Callable[[Path], object]] = {
    "parse": tflparse.parse,
    "parse JSON": lambda path: tflparse.parse(path.with_suffix(".json")),
    "load": tflrun.load_model,
    "load and run, numpy": lambda path: first_run(path, "numpy"),
    "load and run, native": lambda path: first_run(path, "native"),
    "inspect": lambda path: str(tflrun.inspect_model(path)),
    "check": lambda path: str(tflrun.check_model(path, "litert")),
}


def cost(job: str, tiny: Path, path: Path) -> tuple[float, float]:
    JOBS[job](tiny)
    resident, started = megabytes("VmRSS"), time.process_time()
    JOBS[job](path)
    return time.process_time() - started, megabytes("VmHWM") - resident


def print_growth(title: str, job: str, tiny: Path, small: Path, large: Path) -> None:
    (seconds, memory), (more_seconds, more_memory) = (
        in_fresh_process(cost, job, tiny, x) for x in (small, large)
    )
    print_row(title, more_seconds, more_seconds / seconds, round(more_memory), more_memory / memory)


def saved(builder: tflparse.Builder, path: Path) -> Path:
    model = builder.build()
    tflparse.save(model, path.with_suffix(".json"))
    tflparse.save(model, path)
    return path


def network(operators: int, wide: bool) -> tflparse.Builder:
    """Residual blocks in a row; or side by side, each an output, so that all are alive at once."""
    b = tflparse.Builder()
    x = b.input([1, 8])
    for _ in range(operators // 4):
        y = b.add("FULLY_CONNECTED", x, np.eye(8, dtype=np.float32), shape=[1, 8])
        y = b.add(
            "ADD", x, b.add("TANH", b.add("RESHAPE", y, [1, 8], shape=[1, 8]), shape=[1, 8]), shape=[1, 8]
        )
        if wide:
            b.output(y)
        else:
            x = y
    b.output(x)
    return b


def operators(folder: Path) -> None:
    for title, wide in (("deep", False), ("wide", True)):
        paths = [saved(network(count, wide), folder / f"{count}.tflite") for count in (8, 1_000, 10_000)]
        print_header(f"10,000 operators, {title}", "seconds", "x that of 1,000", "MB", "x that of 1,000")
        for job in JOBS:
            print_growth(job, job, *paths)


def json(folder: Path) -> None:
    paths = []
    for size in (1_000, 2_800_000, 28_000_000):
        b = tflparse.Builder()
        b.constant(np.random.default_rng(0).integers(0, 256, size, np.uint8))
        paths.append(saved(b, folder / f"{size}.tflite"))
    small, large = (f"{path.with_suffix('.json').stat().st_size / 1e6:.0f} MB" for path in paths[1:])
    print_header(f"{large} of JSON", "seconds", f"x that of {small}", "MB", f"x that of {small}")
    print_growth("parse", "parse JSON", *paths)


def peak(job: str, path: Path) -> float:
    JOBS[job](path)
    return megabytes("VmHWM")


def huge(folder: Path) -> None:
    b, path = tflparse.Builder(), folder / "huge.tflite"
    x = b.input([1, 1 << 14])
    for _ in range(3):
        x = b.add("FULLY_CONNECTED", x, b.tensor([1 << 14, 1 << 14], data=b"to be replaced"))
    b.output(x)
    model = b.build()
    model.buffers[1:] = [np.zeros(1 << 30, np.uint8).data for _ in range(3)]
    tflparse.save(model, path)
    print_header(f"a model of {path.stat().st_size / 1e9:.1f} GB", "MB resident, the whole process")
    for job in ("inspect", "check", "load"):
        print_row(job, round(in_fresh_process(peak, job, path)))


def leak(backend: str, reloads: bool, count: int) -> tuple[float, int]:
    """What `count` repeats add, after a tenth as many have filled the caches."""
    model = tflrun.load_model(DIGITS, backend=backend)
    inputs, readings = tflrun.random_inputs(model), []
    for repeats in (count // 10, count):
        for _ in range(repeats):
            (tflrun.load_model(DIGITS, backend=backend) if reloads else model).invoke(*inputs.values())
        gc.collect()
        readings.append((megabytes("VmRSS"), len(gc.get_objects())))
    return readings[1][0] - readings[0][0], readings[1][1] - readings[0][1]


def leaks(_: Path) -> None:
    print_header("repeated use", "MB more resident", "more Python objects")
    for backend in BACKENDS:
        print_row(f"100,000 calls, {backend}", *in_fresh_process(leak, backend, False, 100_000))
        print_row(f"1,000 loads and calls, {backend}", *in_fresh_process(leak, backend, True, 1_000))


def main() -> None:
    parts = {part.__name__: part for part in (operators, json, huge, leaks)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)} (default: all)")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TFLRUN_CACHE"] = folder
        for name in parser.parse_args().parts or parts:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()

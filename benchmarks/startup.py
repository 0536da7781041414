"""What a fresh process pays, beside LiteRT: time to the first result, compiling, memory and parsing."""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import (
    Case,
    add_case_arguments,
    best_times,
    chosen_cases,
    geometric_mean,
    litert,
    print_header,
    print_row,
)

import tflparse
import tflrun

# Each prints the seconds from after its imports to its result, and the bytes that its peak memory grew by.
PROLOGUE = """
import sys, time, numpy as np
def resident(field):
    return next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith(field))
{imports}
inputs = [np.load(path) for path in sys.argv[2:]]
before, started = resident("VmRSS"), time.perf_counter()
{body}
print(time.perf_counter() - started, resident("VmHWM") - before)
"""
PEER = PROLOGUE.format(
    imports="from ai_edge_litert.interpreter import Interpreter",
    body="""
peer = Interpreter(sys.argv[1], num_threads=1)
peer.allocate_tensors()
for detail, array in zip(peer.get_input_details(), inputs):
    peer.set_tensor(detail["index"], array)
peer.invoke()
outputs = [peer.get_tensor(detail["index"]) for detail in peer.get_output_details()]""",
)


def ours(backend: str) -> str:
    return PROLOGUE.format(
        imports="import tflrun", body=f"tflrun.load_model(sys.argv[1], backend={backend!r}).invoke(*inputs)"
    )


class Launcher:
    def __init__(self, case: Case, folder: str) -> None:
        self.folder = folder
        self.arguments = [str(case.model)]
        for position, array in enumerate(case.inputs):
            self.arguments.append(f"{folder}/input{position}.npy")
            np.save(self.arguments[-1], array)

    def launch(self, script: str, cold: bool = False) -> list[float]:
        """Seconds for the whole process, seconds after its imports, and bytes above its imports."""
        cache = tempfile.mkdtemp(dir=self.folder) if cold else f"{self.folder}/cache"
        environment = os.environ | {"TFLRUN_CACHE": cache, "OPENBLAS_NUM_THREADS": "1"}
        started = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-c", script, *self.arguments], env=environment, capture_output=True, check=True
        )
        return [time.perf_counter() - started, *map(float, done.stdout.split())]

    def best(self, scripts: list[str], rounds: int, cold: bool = False) -> np.ndarray:
        return np.min([[self.launch(script, cold) for script in scripts] for _ in range(rounds)], axis=0)


def first_results(cases: list[Case], folder: str, rounds: int) -> None:
    print_header("model", "LiteRT, ms", "NumPy / LiteRT", "compiled, warm cache / LiteRT")
    ratios = []
    for case in cases:
        launcher, scripts = Launcher(case, folder), [PEER, ours("numpy"), ours("native")]
        launcher.launch(ours("native"))
        # Ratios of neighbouring launches, since a shared machine's speed drifts by more than they differ.
        seconds = np.array([[launcher.launch(script)[0] for script in scripts] for _ in range(rounds)])
        ratios.append(np.median(seconds[:, 1:] / seconds[:, :1], axis=0).tolist())
        print_row(case.name, f"{np.median(seconds[:, 0]) * 1e3:.0f}", *ratios[-1])
    print_row(
        "**geometric mean**",
        "",
        *(f"**{geometric_mean(column):.2f}**" for column in zip(*ratios, strict=True)),
    )


def compiling_and_memory(cases: list[Case], folder: str) -> None:
    titles = "first compile, s", "in XNNPACK inferences", "LiteRT's memory, MB"
    print_header("model", *titles, "compiled, warm cache / LiteRT", "cold cache", "NumPy")
    for case in cases:
        launcher = Launcher(case, folder)
        scripts = [PEER, ours("native"), ours("numpy")]
        launcher.launch(ours("native"))
        peer, warm, plain = launcher.best(scripts, 2)[:, 2]
        ((_, seconds, cold),) = launcher.best([ours("native")], 3, cold=True)
        inferences = round(seconds / best_times([litert(case)], 0.5)[0])
        print_row(case.name, seconds, inferences, f"{peer / 1e6:.0f}", warm / peer, cold / peer, plain / peer)


def parsing(cases: list[Case], folder: str, rounds: int) -> None:
    print_header("model", "first parse, ms", "as a share of `import numpy`", "memory gained, MB")
    importing = (
        "import time; started = time.perf_counter(); import numpy; print(time.perf_counter() - started, 0)"
    )
    script = PROLOGUE.format(imports="import tflparse", body="model = tflparse.parse(sys.argv[1])")
    for case in cases:
        (_, numpy_seconds, _), (_, seconds, gained) = Launcher(case, folder).best([importing, script], rounds)
        print_row(case.name, seconds * 1e3, seconds / numpy_seconds, gained / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_case_arguments(parser)
    parser.add_argument("--rounds", type=int, default=7, help="launches of each process")
    args = parser.parse_args()
    for package in (tflparse, tflrun):  # as an installed package is
        compileall.compile_dir(Path(package.__file__).parent, quiet=1)
    cases = chosen_cases(args)
    with tempfile.TemporaryDirectory() as folder:
        first_results(cases, folder, args.rounds)
        if large := [case for case in cases if case.name.startswith("mobilenet_v2")]:
            compiling_and_memory(large, folder)
            parsing(large, folder, args.rounds)


if __name__ == "__main__":
    main()

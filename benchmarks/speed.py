"""Steady inference times beside LiteRT, as Markdown tables. Ratios below 1 are in tflrun's favour."""

import argparse
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from common import (
    Case,
    add_case_arguments,
    best_times,
    chosen_cases,
    corpus_networks,
    geometric_mean,
    litert,
    print_header,
    print_row,
    through_interpreter,
)
from control import control_cases
from int16 import int16_cases, int16_networks
from recurrent import recurrent_cases
from threadpoolctl import threadpool_limits

import tflparse
from tflrun import Interpreter, load_model

THREADED_FROM = 5e-3  # seconds
TIMED_FROM = 20e-6  # among the corpus's networks
Measure = Callable[[list[Case], float], dict[str, float]]


def ours(case: Case, backend: str = "native", threads: int = 1, **options: Any) -> Callable[[], Any]:
    return partial(load_model(case.model, backend=backend, threads=threads, **options).invoke, *case.inputs)


def by_name(case: Case) -> Callable[[], Any]:
    model = load_model(case.model)
    return partial(model.invoke, {x.name: array for x, array in zip(model.inputs, case.inputs, strict=True)})


def drop_in(case: Case) -> Callable[[], Any]:
    return through_interpreter(Interpreter(case.model, num_threads=1), case)


def has_integers(case: Case) -> bool:
    return any(x.type in ("INT8", "UINT8") for x in tflparse.parse(case.model).subgraphs[0].tensors)


def compare(titles: tuple[str, str], pairs: Any, seconds: float, pause: float = 0.0) -> dict[str, float]:
    print_header("model", *(f"{title}, ms" for title in titles), "ratio")
    ratios = {}
    for name, *contenders in pairs:
        mine, peer = best_times(contenders, seconds, pause)
        ratios[name] = mine / peer
        print_row(name, f"{mine * 1e3:.4g}", f"{peer * 1e3:.4g}", mine / peer)
    if ratios:
        print_row("**geometric mean**", "", "", f"**{geometric_mean(ratios.values()):.2f}**")
        print_row("**worst**", "", "", f"**{max(ratios.values()):.2f}**")
    return ratios


def beside_default(
    title: str, ready: Callable[[Case], Callable[[], Any]], cases: Iterable[Case], seconds: float
) -> dict[str, float]:
    return compare((title, "LiteRT"), ((case.name, ready(case), litert(case)) for case in cases), seconds)


def xnnpack(cases: list[Case], seconds: float) -> dict[str, float]:
    return beside_default("xnnpack", partial(ours, target="xnnpack"), filter(has_integers, cases), seconds)


def corpus(_: list[Case], seconds: float) -> dict[str, float]:
    """With the settings that a user gets who chooses none."""
    timed = (case for case in corpus_networks() if peers_time(case) > TIMED_FROM)
    return beside_default("default", partial(ours, backend="auto"), timed, seconds / 2)


def peers_time(case: Case) -> float:
    try:
        return best_times([litert(case)], 0)[0]
    except (RuntimeError, ValueError) as error:
        print(f"LiteRT does not run {case.name}: {error}", file=sys.stderr)
        return 0


def generated(title: str, write: Callable[[Path], Iterable[Case]]) -> Measure:
    def measure(_: list[Case], seconds: float) -> dict[str, float]:
        with TemporaryDirectory() as folder:
            return beside_default(title, ours, write(Path(folder)), seconds / 3)

    return measure


def threaded(cases: list[Case], seconds: float) -> dict[str, float]:
    slow = (case for case in cases if peers_time(case) > THREADED_FROM)
    pairs = ((case.name, ours(case, "native", 2), litert(case, 2)) for case in slow)
    return compare(("compiled, 2 threads", "XNNPACK, 2 threads"), pairs, 2 * seconds, pause=0.05)


def plain(cases: list[Case], seconds: float) -> dict[str, float]:
    pairs = ((case.name, ours(case, "numpy"), litert(case, resolver="BUILTIN_REF")) for case in cases)
    return compare(("NumPy", "reference kernels"), pairs, seconds)


def batched(cases: list[Case], seconds: float) -> dict[str, float]:
    """How many times longer a batch of 10 takes than a batch of 1."""
    print_header("model", "batch 10 / batch 1, compiled", "NumPy")
    growth = {}
    for case in cases:
        if case.name.startswith(("mlperf", "mobilenet_v2")):
            model = tflparse.edit.set_batch_size(tflparse.parse(case.model), 10)
            batch = [np.repeat(array, 10, axis=0) for array in case.inputs]
            factors = []
            for backend in ("native", "numpy"):
                many = partial(load_model(model, backend=backend).invoke, *batch)
                ten, one = best_times([many, ours(case, backend)], seconds)
                factors.append(ten / one)
            growth[case.name] = factors[0]
            print_row(case.name, *factors)
    return growth


MEASURES: dict[str, Measure] = {
    "compiled": partial(beside_default, "compiled", ours),
    "xnnpack": xnnpack,
    "named": partial(beside_default, "by name", by_name),
    "drop-in": partial(beside_default, "drop-in", drop_in),
    "threads": threaded,
    "numpy": plain,
    "batch": batched,
    "corpus": corpus,
    "int16": generated("int16", int16_cases),
    "16x8": generated("16x8", int16_networks),
    "recurrent": generated("recurrent", recurrent_cases),
    "control": generated("control flow", control_cases),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_case_arguments(parser)
    parser.add_argument("--only", choices=MEASURES, action="append", help="a measure to take (default: all)")
    parser.add_argument("--seconds", type=float, default=1.5, help="to spend on each row")
    parser.add_argument("--chart", metavar="FILE.svg", help="draw the compiled backend's ratios")
    args = parser.parse_args()
    if args.chart and "compiled" not in (args.only or MEASURES):
        parser.error("--chart needs the measure compiled")
    cases = chosen_cases(args)
    with threadpool_limits(1):
        ratios = {name: MEASURES[name](cases, args.seconds) for name in args.only or MEASURES}
    if args.chart:
        from chart import draw

        draw(ratios["compiled"], args.chart)


if __name__ == "__main__":
    main()

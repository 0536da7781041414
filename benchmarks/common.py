"""What the benchmarks share: the models, the peer, and interleaved timing."""

import argparse
import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from runners import feed

import tflrun

REPOSITORY = Path(__file__).resolve().parents[1]
CORPUS = Path(os.environ.get("TFLRUN_CORPUS") or REPOSITORY.parent / "shared" / "corpus")
sys.path.insert(0, str(REPOSITORY))  # for the models that the tests build


class Case(NamedTuple):
    name: str
    model: Path
    inputs: list[Any]


def _lines(suite: str) -> list[dict[str, Any]]:
    return list(map(json.loads, (CORPUS / suite / "cases.jsonl").read_text(encoding="utf-8").splitlines()))


def load_case(entry: str) -> Case:
    """A corpus case, given as "suite/name", with the inputs of its first run; or a file, with random ones."""
    if entry.endswith(".tflite"):
        inputs = tflrun.load_model(entry, backend="numpy").inputs
        arrays = [feed("", x.name, tuple(map(abs, x.shape)), x.dtype, None) for x in inputs]
        return Case(Path(entry).stem, Path(entry), arrays)
    suite, name = entry.split("/")
    line = next(line for line in _lines(suite) if line["name"] == name)
    data = np.load(CORPUS / suite / line["data"])
    count = sum(key.startswith("r0_in") for key in data)
    return Case(name, CORPUS / suite / line["model"], [data[f"r0_in{position}"] for position in range(count)])


def corpus_networks() -> Iterator[Case]:
    for suite in ("models", "bench"):
        yield from (load_case(f"{suite}/{x['name']}") for x in _lines(suite) if x["expect"] == "outputs")


def add_case_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cases", nargs="*", help="files, or corpus cases as suite/name (default: speed set)")
    parser.add_argument("-k", default="", help="only those whose name contains this")


def chosen_cases(args: argparse.Namespace) -> list[Case]:
    entries = args.cases or (CORPUS.parent / "speed-set.txt").read_text().split()
    return [load_case(entry) for entry in entries if args.k in entry]


def litert(case: Case, threads: int = 1, resolver: str = "AUTO") -> Callable[[], Any]:
    """One inference, from input arrays to output arrays. The default resolver uses XNNPACK."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    peer = Interpreter(
        str(case.model), num_threads=threads, experimental_op_resolver_type=OpResolverType[resolver]
    )
    return through_interpreter(peer, case)


def through_interpreter(peer: Any, case: Case) -> Callable[[], Any]:
    """The same, on anything with LiteRT's interface."""
    feeds = [
        (detail["index"], array) for detail, array in zip(peer.get_input_details(), case.inputs, strict=True)
    ]
    for detail, array in zip(peer.get_input_details(), case.inputs, strict=True):
        if tuple(detail["shape"]) != array.shape:
            peer.resize_tensor_input(detail["index"], array.shape)
    peer.allocate_tensors()
    outputs = [detail["index"] for detail in peer.get_output_details()]

    def run() -> Any:
        for index, array in feeds:
            peer.set_tensor(index, array)
        peer.invoke()
        return [peer.get_tensor(index) for index in outputs]

    return run


def best_times(contenders: Sequence[Callable[[], Any]], seconds: float, pause: float = 0.0) -> list[float]:
    """Each one's best time. They take turns in short bursts, so that noise hits all alike.

    `pause` lets one's worker threads stop spinning before the next one starts.
    """
    for run in contenders:
        run()
    best = [math.inf] * len(contenders)
    deadline, rounds = time.perf_counter() + seconds, 0
    while rounds < 3 or time.perf_counter() < deadline:
        rounds += 1
        for position, run in enumerate(contenders):
            time.sleep(pause)
            burst_end = time.perf_counter() + 0.02 + 2 * pause
            while (started := time.perf_counter()) < burst_end:
                run()
                best[position] = min(best[position], time.perf_counter() - started)
    return best


def geometric_mean(ratios: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(ratios)))))


def print_header(*titles: str) -> None:
    print("\n| " + " | ".join(titles) + " |\n|---" + "|--:" * (len(titles) - 1) + "|")


def print_row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |",
        flush=True,
    )

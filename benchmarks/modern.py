"""Transformers and language models beside LiteRT, as Markdown tables. Ratios below 1 are in tflrun's favour.

The folder holds the modern speed set, as `modern/fill.py` beside the corpus writes it.
"""

import argparse
import compileall
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import runners
from common import geometric_mean, print_header, print_row
from runners import DECODE, POSITION, PREFILL
from speed import compare

import tflparse
import tflrun


def is_language_model(path: Path) -> bool:
    return path.name.startswith("smollm2")


def target_for(path: Path, args: argparse.Namespace) -> str:
    return args.target or ("xnnpack" if is_language_model(path) else "reference")


def pairs(paths: list[Path], key: str | None, threads: int, args: argparse.Namespace) -> Iterator[Any]:
    for path in paths:
        if is_language_model(path) == (key is not None):
            target = target_for(path, args)
            both = [runner(str(path), threads, target) for runner in (runners.ours, runners.peer)]
            for calls in both if key else ():
                for start in range(0, POSITION, 128):
                    calls[PREFILL](start)
            yield path.stem, *(calls[key or "serving_default"] for calls in both)


def timed(title: str, key: str | None, threads: int = 1) -> Any:
    def measure(paths: list[Path], args: argparse.Namespace) -> None:
        compare((title, "LiteRT"), pairs(paths, key, threads, args), args.seconds, pause=0.05 * (threads > 1))

    return measure


def fresh(paths: list[Path], args: argparse.Namespace) -> None:
    """From after the imports to the first result, which for a language model is a prefill and a token."""
    for package in (tflparse, tflrun):  # as an installed package is
        compileall.compile_dir(Path(package.__file__).parent, quiet=1)
    print_header("model", "LiteRT, s", "first result / LiteRT", "LiteRT, MB", "peak memory / LiteRT")
    ratios = []
    for path in paths:

        def launch(runner: str, path: Path = path) -> list[float]:
            command = [sys.executable, runners.__file__, runner, str(path), target_for(path, args)]
            return list(map(float, subprocess.run(command, capture_output=True, check=True).stdout.split()))

        launch("ours")  # which fills the code cache
        mine, peer = np.min([[launch("ours"), launch("peer")] for _ in range(args.rounds)], 0)
        ratios.append(mine / peer)
        print_row(path.stem, peer[0], ratios[-1][0], round(peer[1] / 1e6), ratios[-1][1])
    seconds, memory = (f"**{geometric_mean(column):.2f}**" for column in zip(*ratios, strict=True))
    print_row("**geometric mean**", "", seconds, "", memory)


MEASURES = {
    "decode": timed("decode", DECODE),
    "prefill": timed("prefill", PREFILL),
    "others": timed("tflrun", None),
    "threads": timed("decode, 2 threads", DECODE, 2),
    "fresh": fresh,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("-k", default="", help="only the models whose name contains this")
    parser.add_argument("--only", choices=MEASURES, action="append", help="a measure to take (default: all)")
    parser.add_argument("--target", help="default: xnnpack for language models, else reference")
    parser.add_argument("--seconds", type=float, default=3, help="to spend on each row")
    parser.add_argument("--rounds", type=int, default=3, help="launches of each fresh process")
    args = parser.parse_args()
    found = sorted(args.folder.glob("*.tflite"))
    paths = [
        x for x in found if args.k in x.stem and not any(map(x.stem.__contains__, ("two_layers", "16x8")))
    ]
    if not paths:
        parser.error(f"{args.folder} has no such model")
    for name in args.only or MEASURES:
        MEASURES[name](paths, args)


if __name__ == "__main__":
    main()

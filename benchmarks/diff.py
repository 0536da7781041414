"""How the time of `diff_models` grows with the number of operators, on the graphs that are hardest to align.

    python benchmarks/diff.py [OPERATORS...]

Time is CPU time, for models that are already parsed.
"""

import sys
import time

from common import print_header, print_row

import tflrun
from tests.support.hard_diffs import HARD_DIFFS


def seconds(name: str, operators: int) -> float:
    models = HARD_DIFFS[name](operators)
    started = time.process_time()
    tflrun.diff_models(*models)
    return time.process_time() - started


if __name__ == "__main__":
    sizes = [int(word) for word in sys.argv[1:]] or [1_000, 10_000, 100_000]
    seconds(next(iter(HARD_DIFFS)), 10)  # for the imports
    print_header("seconds for so many operators", *(f"{size:,}" for size in sizes))
    for name in HARD_DIFFS:
        print_row(name, *(seconds(name, size) for size in sizes))

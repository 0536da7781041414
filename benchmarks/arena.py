"""The arena of `check --for micro --pointer-bytes 8`, against the smallest that tflite-micro accepts.

Takes every valid model of the corpus that the package can allocate, and lists those that are not exact.
Exits with 1 if an arena is unknown or too small, or is over by more than 5% or by more than 512 bytes.
"""

import argparse
import sys

from runtime_oracles import allocate_micro, failures
from verdicts import Case, corpus_cases

from tflrun import check_model

ALIGNMENT = 16  # a total is a multiple of this, and exact if less than this is spare
STEP = 8  # the allocator rounds the arena's end down to this, so no smaller step can matter
MOST_SPARE_BYTES, MOST_SPARE_SHARE = 512, 0.05


def accepted(cases: list[Case], sizes: dict[str, int] | None = None, less: int = 0) -> list[Case]:
    """Those that fit in so much less than their size, or else in any arena."""

    def attempt(case: Case) -> None:
        allocate_micro(case.content, *[sizes[case.name] - less] if sizes else [])

    return [case for case, failure in zip(cases, failures(attempt, cases), strict=True) if not failure]


def spare_bytes(cases: list[Case], totals: dict[str, int]) -> dict[str, int]:
    """For each total that is enough, how much less would do, up to a step past the most that may."""
    spare = {}
    for less in range(0, MOST_SPARE_BYTES + 2 * STEP, STEP):
        cases = accepted(cases, totals, less)
        spare |= {case.name: less for case in cases}
    return spare


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only the cases whose name contains this")
    cases = accepted([case for case in corpus_cases(parser.parse_args().k) if case.is_valid])
    if not cases:
        parser.error("the package takes none of the cases")
    reports = {case.name: check_model(case.content, "micro", pointer_bytes=8) for case in cases}
    totals = {name: report.arena.total for name, report in reports.items() if report.arena}
    spare = spare_bytes([case for case in cases if case.name in totals], totals)
    wrong = 0
    for name, report in reports.items():
        if name not in spare:
            wrong += 1
            print(f"{name}: WRONG, {report.no_arena or f'{totals[name]:,} bytes are too few'}")
        elif (over := spare[name]) >= ALIGNMENT:
            is_wrong = over > min(MOST_SPARE_BYTES, MOST_SPARE_SHARE * (totals[name] - over))
            wrong += is_wrong
            print(f"{name}: {'WRONG, ' * is_wrong}{over} of {totals[name]:,} bytes are spare")
    exact = sum(over < ALIGNMENT for over in spare.values())
    print(f"{len(cases):,} models: {exact:,} exact, {wrong:,} wrong")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())

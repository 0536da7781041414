"""How often `check --for litert` and `--for micro` agree with those runtimes, over the corpus.

A runtime runs a valid model if it gives about the recorded outputs for the first recorded inputs.
Exits with 1 if a runtime agrees on under 99.5% of the models.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import CORPUS
from model_variants import variants
from runtime_oracles import failures, run_litert, run_micro

import tflparse
from tflrun import check_model
from tflrun.tools.checking.check import CheckReport

LEAST_AGREEMENT = 0.995
_WRONG_OUTPUTS = "its outputs are wrong"
_SMALL_BYTES = 20_000


class Case(NamedTuple):
    name: str
    content: bytes
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]  # empty where none are recorded
    is_valid: bool = True


def corpus_cases(part: str) -> Iterator[Case]:
    """Every model that a .tflite file can hold."""
    for listing in sorted(CORPUS.glob("*/cases.jsonl")):
        for line in map(json.loads, listing.read_text().splitlines()):
            name = f"{listing.parent.name}/{line['name']}"
            if part in name and (content := _as_tflite(listing.parent / line["model"])):
                data = np.load(listing.parent / line["data"]) if line.get("data") else {}
                inputs, outputs = (
                    [data[f"{side}{position}"] for position in range(sum(side in key for key in data))]
                    for side in ("r0_in", "r0_out")
                )
                yield Case(name, content, inputs, outputs, line["expect"] != "error")


def _as_tflite(path: Path) -> bytes | None:
    try:
        model = tflparse.parse(path)
        if path.suffix == ".tflite":
            return path.read_bytes()
        # Some JSON leaves out empty buffers. TFLite Micro would read past the list, and crash or not by luck.
        highest = max((tensor.buffer for graph in model.subgraphs for tensor in graph.tensors), default=0)
        model.buffers += [b""] * (highest + 1 - len(model.buffers))
        return bytes(tflparse.serialize(model, format="tflite"))
    except tflparse.TflError:
        return None


def varied_cases(cases: list[Case]) -> Iterator[Case]:
    """The sound variants of one small model for each operator and combination of types."""
    models = {}
    for case in cases:
        if case.name.startswith("ops/") and case.outputs and len(case.content) < _SMALL_BYTES:
            model = tflparse.parse(case.content)
            if [len(graph.operators) for graph in model.subgraphs] == [1]:
                models.setdefault(_kind(model.subgraphs[0]), (case, model))
    for case, model in models.values():
        for change, changed in variants(model):
            if check_model(changed).ok:
                yield Case(f"{case.name} with {change}", bytes(tflparse.serialize(changed)), case.inputs, [])


def _kind(graph: tflparse.ir.Subgraph) -> tuple:
    types = {(x.type, bool(x.quantization and x.quantization.scale[1:])) for x in graph.tensors}
    return graph.operators[0].label, *sorted(types)


def _outcomes(run: Callable, cases: list[Case]) -> list[str]:
    """Why each case does not run; empty if it does."""

    def attempt(case: Case) -> None:
        outputs = run(case.content, case.inputs)
        if not case.is_valid:
            raise ValueError("the corpus calls it invalid")
        if not all(map(_is_near, outputs, case.outputs)):
            raise ValueError(_WRONG_OUTPUTS)

    return list(failures(attempt, cases))


def _is_near(got: np.ndarray | None, want: np.ndarray) -> bool:
    """Loosely: runtimes round differently, and the question is only whether the result is of use."""
    if got is None or want.dtype.kind not in "biuf" or got.dtype != want.dtype or not want.size:
        return True
    if got.size != want.size:
        return False
    is_finite = np.isfinite(want.astype(float).ravel())  # LiteRT clamps infinities
    got, wide = (x.astype(float).ravel()[is_finite] for x in (got, want))
    slack = 0.03 * abs(wide).max(initial=0) + (3 if want.dtype.kind in "iu" else 1e-3)
    return np.count_nonzero(~(abs(got - wide) <= slack)) <= 0.05 * wide.size


def litert_truths(cases: list[Case]) -> Iterator[tuple[str, str]]:
    plain = _outcomes(lambda content, inputs: run_litert(content, inputs, delegate=False), cases)
    failing = [case for case, failure in zip(cases, plain, strict=True) if failure]
    delegated = iter(_outcomes(lambda content, inputs: run_litert(content, inputs, delegate=True), failing))
    for failure in plain:
        yield "runs" if not failure else "fails" if next(delegated) else "needs XNNPACK", failure


def micro_truths(cases: list[Case]) -> Iterator[tuple[str, str]]:
    return (("fails" if failure else "runs", failure) for failure in _outcomes(run_micro, cases))


def disagreement(report: CheckReport, truth: str, failure: str) -> str:
    """Empty if the report says what the runtime did. Of wrong results, a warning says enough."""
    errors = [each for each in report.problems if each.severity == "error"]
    delegated = [each for each in report.problems if each.kind == "xnnpack"]
    said = "fails" if errors else "needs XNNPACK" if delegated else "runs"
    if said == truth or (
        _WRONG_OUTPUTS in failure and any(each.kind == "results" for each in report.problems)
    ):
        return ""
    reason = str([*errors, *delegated, failure][0]).partition("\n")[0]
    return f"it {truth}, but check says it {said}: {reason[:170]}"


def agreement(runtime: str, cases: list[Case]) -> float:
    truths, differing = ORACLES[runtime], 0
    print(f"\n== {runtime}")
    for case, outcome in zip(cases, list(truths(cases)), strict=True):
        report = check_model(case.content, runtime)
        # An earlier model may have spoilt the process, so a case that disagrees gets one of its own.
        if disagreement(report, *outcome) and (reason := disagreement(report, *next(truths([case])))):
            differing += 1
            print(f"{case.name}: {reason}")
    share = 1 - differing / len(cases)
    print(f"{runtime}: agrees on {len(cases) - differing:,} of {len(cases):,} models, {share:.2%}")
    return share


ORACLES = {"litert": litert_truths, "micro": micro_truths}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--for", dest="runtime", choices=ORACLES, help="only this runtime")
    parser.add_argument("-k", default="", help="only the cases whose name contains this")
    parser.add_argument(
        "--variants", action="store_true", help="report on changed copies of the models instead"
    )
    args = parser.parse_args()
    cases = list(corpus_cases(args.k))
    cases = list(varied_cases(cases)) if args.variants else cases
    if not cases:
        parser.error(f"no cases in {CORPUS}")
    shares = [agreement(runtime, cases) for runtime in ([args.runtime] if args.runtime else ORACLES)]
    return int(min(shares) < LEAST_AGREEMENT and not args.variants)


if __name__ == "__main__":
    sys.exit(main())

"""How often `check --for litert` and `--for micro` agree with those runtimes, over the corpus.

A runtime runs a valid model if it gives about the recorded outputs for the first recorded inputs.
Also gives the plain figure, of how often `ok` says whether the runtime, as it comes, raises no error.
Exits with 1 if a runtime agrees on under 99.5% of the models.
"""

import argparse
import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import CORPUS
from model_variants import variants
from runtime_oracles import failures, fitted_input, run_litert, run_micro

import tflparse
from tflrun import check_model, load_model
from tflrun.tools.checking.check import CheckReport

LEAST_AGREEMENT = 0.995
_WRONG_OUTPUTS = "its outputs are wrong"
_INVALID = "the corpus calls it invalid"
_DELEGATE_NEEDS = {"xnnpack": "needs XNNPACK", "no_xnnpack": "needs XNNPACK off"}
# On these XNNPACK fails in one process and not in the next, so LiteRT has no verdict to agree with.
_ERRATIC = {"litert": re.compile(r"nnapi/(avg|max)_pool.*zero_sized")}
_SMALL_BYTES = 20_000


class Case(NamedTuple):
    name: str
    content: bytes
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]  # empty where none are recorded
    is_valid: bool = True


class Truth(NamedTuple):
    verdict: str  # "runs", "fails", or one of _DELEGATE_NEEDS
    failure: str  # why it does not simply run
    by_default: str  # the same with the runtime's default settings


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
                content = bytes(tflparse.serialize(changed))
                yield Case(f"{case.name} with {change}", content, *_our_run(changed, case.inputs))


def _our_run(model: tflparse.ir.Model, given: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Inputs of the declared shapes, so that no runtime resizes a change away, and tflrun's outputs."""
    graph = model.subgraphs[0]
    try:
        loaded = load_model(model, backend="numpy")
        with np.errstate(all="ignore"):
            inputs = [
                fitted_input({"shape": graph.tensors[x.index].shape, "dtype": x.dtype}, given, position)
                for position, x in enumerate(loaded.inputs)
            ]
        return inputs, list(loaded.invoke(*inputs))
    except tflparse.TflError:
        return [], []


def _kind(graph: tflparse.ir.Subgraph) -> tuple:
    types = {(x.type, bool(x.quantization and x.quantization.scale[1:])) for x in graph.tensors}
    return graph.operators[0].label, *sorted(types)


def _outcomes(run: Callable, cases: list[Case]) -> list[str]:
    """Why each case does not run; empty if it does."""

    def attempt(case: Case) -> None:
        outputs = run(case.content, case.inputs)
        if not case.is_valid:
            raise ValueError(_INVALID)
        if not all(map(_is_near, outputs, case.outputs)):
            raise ValueError(_WRONG_OUTPUTS)

    return list(failures(attempt, cases))


def _is_near(got: np.ndarray | None, want: np.ndarray) -> bool:
    """Loosely: runtimes round differently, and the question is only whether the result is of use."""
    if got is None or want.dtype.kind not in "biuf" or got.dtype != want.dtype or not want.size:
        return True  # Python's wrappers cannot show it
    if got.size != want.size:
        return False
    is_finite = np.isfinite(want.astype(float).ravel())  # LiteRT clamps infinities
    got, wide = (x.astype(float).ravel()[is_finite] for x in (got, want))
    is_quantized = want.dtype.kind in "iu" and want.itemsize <= 2
    slack = 0.03 * abs(wide).max(initial=0) + (3 if is_quantized else 1e-3)
    return np.count_nonzero(~(abs(got - wide) <= slack)) <= 0.05 * wide.size


def litert_truths(cases: list[Case]) -> Iterator[Truth]:
    alone, delegated = (_outcomes(partial(run_litert, delegate=is_on), cases) for is_on in (False, True))
    for without, by_default in zip(alone, delegated, strict=True):
        if without:
            verdict = "fails" if by_default else _DELEGATE_NEEDS["xnnpack"]
        else:
            verdict = _DELEGATE_NEEDS["no_xnnpack"] if by_default else "runs"
        yield Truth(verdict, without or by_default, by_default)


def micro_truths(cases: list[Case]) -> Iterator[Truth]:
    return (Truth("fails" if each else "runs", each, each) for each in _outcomes(run_micro, cases))


def disagreement(report: CheckReport, truth: Truth) -> str:
    """Empty if the report says what the runtime did. Of wrong results, a warning says enough."""
    errors = [each for each in report.problems if each.severity == "error"]
    needs = [each for each in report.problems if each.kind in _DELEGATE_NEEDS]
    said = "fails" if errors else _DELEGATE_NEEDS[needs[0].kind] if needs else "runs"
    is_doubted = any(each.kind == "results" for each in report.problems)
    if said == truth.verdict or (_WRONG_OUTPUTS in truth.failure and is_doubted):
        return ""
    reason = str([*errors, *needs, truth.failure][0]).partition("\n")[0]
    return f"it {truth.verdict}, but check says it {said}: {reason[:170]}"


def plain_disagreement(report: CheckReport, failure: str) -> str:
    """The kind of difference between `ok` and whether the runtime raised no error; empty if there is none."""
    excuse = next((each for each in (_WRONG_OUTPUTS, _INVALID) if each in failure), "")
    if failure and not excuse:
        return "ok, though it raises an error" * report.ok
    return "" if report.ok else f"not ok, though it raises no error{f', but {excuse}' * bool(excuse)}"


def agreement(runtime: str, cases: list[Case]) -> float:
    truths, differing, plain = ORACLES[runtime], 0, Counter[str]()
    print(f"\n== {runtime}")
    steady = [case for case in cases if not (runtime in _ERRATIC and _ERRATIC[runtime].match(case.name))]
    if 0 < len(steady) < len(cases):
        print(f"{len(cases) - len(steady)} models are left out, since its result for them is not repeatable")
        cases = steady
    for case, truth in zip(cases, list(truths(cases)), strict=True):
        report = check_model(case.content, runtime)
        # An earlier model may have spoilt the process, so a case that disagrees gets one of its own.
        if disagreement(report, truth) and (reason := disagreement(report, truth := next(truths([case])))):
            differing += 1
            print(f"{case.name}: {reason}")
        plain[plain_disagreement(report, truth.by_default)] += 1
    share, plainly = 1 - differing / len(cases), plain.pop("", 0)
    print(f"{runtime}: agrees on {len(cases) - differing:,} of {len(cases):,} models, {share:.2%}")
    print(f"`ok` alone says whether it raises an error on {plainly:,}, {plainly / len(cases):.2%}")
    for kind, count in plain.most_common():
        print(f"{count:6,} {kind}")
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

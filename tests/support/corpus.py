"""The corpus: other people's models, with the outputs that other systems give for them."""

import functools
import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
FIXTURES = REPOSITORY / "fixtures"
# The integer networks of MLPerf Tiny, in the suite "models".
MLPERF = [
    "mlperf_ad_int8",
    "mlperf_ad_int8_float_io",
    "mlperf_ad_int8_float_io_micro",
    "mlperf_ic_int8",
    "mlperf_ic_large_int8",
    "mlperf_kws_int8",
    "mlperf_sww_int8",
    "mlperf_vww_int8",
]


class Run(NamedTuple):
    inputs: list
    outputs: list


class Case(NamedTuple):
    name: str
    model: Path
    expect: str  # "outputs", "loads" or "error"
    ops: list
    data: Path | None
    info: dict  # the case's whole line: tolerances, and the keys that only some suites have

    @property
    def runs(self):
        """The inputs and expected outputs of each call, in order: state carries over."""
        arrays = dict(np.load(self.data)) if self.data else {}
        runs = []
        while any(run := Run(*(_numbered(arrays, f"r{len(runs)}_{side}") for side in ("in", "out")))):
            runs.append(run)
        return runs


def _numbered(arrays, prefix):
    count = sum(key.startswith(prefix) for key in arrays)
    return [arrays[f"{prefix}{position}"] for position in range(count)]


def corpus_dir():
    """Where the corpus is. Without one the test is skipped."""
    folder = Path(os.environ.get("TFLRUN_CORPUS") or REPOSITORY.parent / "shared" / "corpus")
    if not folder.is_dir():
        pytest.skip(f"no corpus at {folder}; set TFLRUN_CORPUS", allow_module_level=True)
    return folder


@functools.cache
def cases(suite):
    folder = corpus_dir() / suite
    lines = map(json.loads, (folder / "cases.jsonl").read_text(encoding="utf-8").splitlines())
    return tuple(
        Case(
            name=line["name"],
            model=folder / line["model"],
            expect=line["expect"],
            ops=line.get("ops", []),
            data=folder / line["data"] if line.get("data") else None,
            info=line,
        )
        for line in lines
    )


def case(suite, name):
    return {found.name: found for found in cases(suite)}[name]

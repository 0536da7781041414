import json
import subprocess
import sys

import pytest

from tests.support.corpus import FIXTURES
from tflparse import InputError
from tflrun import benchmark
from tflrun.cli import main

DIGITS = str(FIXTURES / "digits_int8.tflite")


@pytest.mark.parametrize(("backend", "used"), [("numpy", "numpy"), ("native", "native"), ("auto", "native")])
def test_it_needs_no_input_and_reports_each_operator(capsys, backend, used):
    assert main(["bench", DIGITS, "--backend", backend, "--runs", "7", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["runs"] == 7
    assert 0 < report["best"] <= report["p10"] <= report["median"] <= report["p90"]
    assert min(report["load"], report["first_run"], report["peak_memory"]) > 0
    rows = [(row["operator"], row["backend"]) for row in report["operators"]]
    assert (len(rows), rows[0], rows[-1]) == (6, ("CONV_2D", used), ("SOFTMAX", used))


def test_it_prints_a_table_and_the_totals(capsys):
    assert main(["bench", DIGITS, "--runs", "2", "--input", str(FIXTURES / "digit_int8.npy")]) == 0
    text = capsys.readouterr().out
    assert all(word in text for word in ("DEPTHWISE_CONV_2D", "first run", "median of 2", "peak memory"))


def test_the_peak_memory_is_not_that_of_the_program_that_starts_it():
    held = b"x" * (200 << 20)
    command = [sys.executable, "-m", "tflrun", "bench", DIGITS, "--runs=1", "--backend=numpy", "--json"]
    assert 1 << 20 < json.loads(subprocess.check_output(command))["peak_memory"] < len(held)


@pytest.mark.parametrize(
    ("keywords", "message"), [({"runs": -1}, "runs must be"), ({"second": 1}, "did you mean 'seconds'")]
)
def test_bad_keywords(keywords, message):
    with pytest.raises(InputError, match=message):
        benchmark(DIGITS, **keywords)

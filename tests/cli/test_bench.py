import json

import pytest

from tests.support.corpus import FIXTURES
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

import json

import numpy as np
import pytest

import tflparse
from tests.support.corpus import FIXTURES
from tests.support.debugging import DIGIT, DIGIT_INT8, FLOAT, HOSTILE_NAMES, INT8, with_scale_times
from tflrun import load_trace
from tflrun.cli import main


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def damaged():
    model = with_scale_times(tflparse.parse(INT8), 4, 3)
    model.subgraphs[0].tensors[6].name = HOSTILE_NAMES[2]
    tflparse.save(model, "damaged.tflite")
    return "damaged.tflite"


def test_trace_lists_and_saves(capsys):
    assert main(["trace", INT8, "--input", DIGIT_INT8, "--internals", "--output", "t.npz"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].split()[-3:] == ["accumulator", "multiplier", "shift"]
    assert lines[2].split()[:4] == ["#3", "0", "CONV_2D", "conv"]
    assert len(load_trace("t.npz")) == 14


def test_trace_narrows(capsys):
    np.save("zeros.npy", np.zeros((1, 4, 4, 12), np.float32))
    flags = ["--override", "#7=zeros.npy", "--stop-at", "9", "--match", "flatten", "--match", "scores"]
    assert main(["trace", FLOAT, "--random", "--json", *flags]) == 0
    (row,) = json.loads(capsys.readouterr().out)["tensors"]
    assert (row["name"], row["shape"], row["min"], row["max"]) == ("flatten", [1, 192], 0, 0)


def test_check_finite_fails(capsys):
    np.save("ones.npy", np.ones((1, 4, 4, 12), np.float32) * 3e38)
    assert main(["trace", FLOAT, "--random", "--check-finite"]) == 0
    assert main(["trace", FLOAT, "--random", "--check-finite", "--override", "pool=ones.npy"]) == 1
    assert "operator 4 (FULLY_CONNECTED) is the first" in capsys.readouterr().err


@pytest.mark.parametrize("models", [(FLOAT, INT8), (INT8, FLOAT)])
@pytest.mark.parametrize("source", [DIGIT, DIGIT_INT8, str(FIXTURES / "digit.png"), None])
def test_twins_take_the_input_of_either(capsys, models, source):
    assert main(["compare", *models, "--json", *(["--input", source] if source else ["--random"])]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["first"] is None
    assert min(float(layer["accumulated"]["snr_db"]) for layer in result["layers"][:-1]) > 20


def test_compare_names_the_layer_safely(capsys, damaged):
    assert main(["compare", FLOAT, damaged, "--input", DIGIT]) == 1
    assert main(["trace", damaged, "--random"]) == 0
    printed = capsys.readouterr().out
    assert "worst: operator 1 (DEPTHWISE_CONV_2D), tensor #6" in printed
    assert "\x1b" not in printed
    assert main(["compare", FLOAT, damaged, "--input", DIGIT, "--tolerance", "300"]) == 0


def test_compare_targets_and_dumps(capsys):
    assert main(["compare", INT8, "--targets", "reference", "xnnpack", "--random"]) == 1
    assert main(["trace", INT8, "--random", "--target", "xnnpack", "--output", "device"]) == 0
    assert main(["compare", INT8, "device"]) == 1
    assert main(["compare", INT8, "--dump", "device", "--target", "xnnpack", "--random"]) == 0
    assert capsys.readouterr().out.count("first to differ: operator 1 ") == 2


@pytest.mark.parametrize(
    "rest", [[], ["a.npz", "--targets", "reference", "micro"], [FLOAT, "--tolerance", "nan"]]
)
def test_bad_usage(rest):
    with pytest.raises(SystemExit, match="2"):
        main(["compare", INT8, "--random", *rest])


def test_outputs_only_lists_the_outputs(capsys):
    assert main(["compare", FLOAT, INT8, "--input", DIGIT, "--outputs-only"]) == 0
    header, row, *_, verdict = capsys.readouterr().out.splitlines()
    assert (header.split()[0], row.split()[0]) == ("output", "scores")
    assert verdict == "passed the test that the outputs keep 8 dB"


@pytest.mark.parametrize("rest", [[], ["--outputs-only"]])
def test_no_verdict_says_neither_equal_nor_passed(capsys, rest):
    assert main(["compare", FLOAT, "--targets", "reference", "micro", "--input", DIGIT, *rest]) == 1
    said = [line for line in capsys.readouterr().out.splitlines() if " input " not in line]
    assert said[-1].startswith("UNDECIDED")
    assert not any(word in line for line in said for word in ("equal", "passed"))


def test_the_page_has_the_terminals_warnings_and_the_input(capsys, tmp_path):
    np.save("pixels.npy", np.load(DIGIT) * 255)
    assert main(["compare", FLOAT, INT8, "--input", "pixels.npy", "--html", "report.html"]) == 1
    page = (tmp_path / "report.html").read_text()
    assert capsys.readouterr().err.count("lies outside its quantised range") == 1
    assert "lies outside its quantised range" in page and "pixels.npy -&gt; input" in page

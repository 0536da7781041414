"""Calibration and thresholds from a model's metadata, wherever scores are shown or ranked."""

import csv
import json
import math

import numpy as np
import pytest

import tflparse
from tests.support.feeding import describe, packing, saved
from tflparse import InputError
from tflrun import evaluate, load_model
from tflrun.cli import main
from tflrun.tools.io.ports import Ports
from tflrun.tools.io.scores import calibration_for

SIGMOIDS = "0.5,2,-1\n\n1,1,0.5,0.7"
FILE = {"name": "c.csv", "type": "TENSOR_AXIS_SCORE_CALIBRATION"}


def stating(transformation="IDENTITY", threshold=None, files=(FILE,)):
    units = {"ScoreCalibrationOptions": {"score_transformation": transformation, "default_score": 0.125}}
    if threshold is not None:
        units["ScoreThresholdingOptions"] = {"global_score_threshold": threshold}
    process_units = [{"options_type": kind, "options": options} for kind, options in units.items()]
    return {"process_units": process_units, "associated_files": list(files)}


def classifier(text=SIGMOIDS, **stated):
    builder = tflparse.Builder()
    builder.output(builder.input([1, 3]))
    describe(builder, outputs=[stating(**stated)])
    return packing(builder.build(), {"c.csv": text})


def detector(classes, **stated):
    """Its fourth row is past the count."""
    builder = tflparse.Builder()
    builder.input([1, 8, 8, 3])
    results = [[[[0, 0, 1, 1]] * 4], [classes], [[0.9, 0.8, 0.75, 0.5]], [3]]
    builder.output(*(builder.constant(np.float32(values)) for values in results))
    describe(builder, outputs=[{}, {}, stating(**stated), {}])
    return packing(builder.build(), {"c.csv": SIGMOIDS})


def calibrated(model, *scores):
    port = Ports(load_model(model, backend="numpy"), "output").all[0]
    return calibration_for(port, 3).apply(np.float32(scores)).tolist()


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


@pytest.fixture
def run(capsys, tmp_path):
    def run(model, *flags, status=0):
        code = main([str(saved(model, tmp_path / "m.tflite")), "--backend", "numpy", *map(str, flags)])
        output = capsys.readouterr()
        assert code == status, output
        return output

    return run


@pytest.mark.parametrize(
    ("transformation", "g"),
    [("IDENTITY", float), ("LOG", math.log), ("INVERSE_LOGISTIC", lambda x: math.log(x / (1 - x)))],
)
def test_each_class_has_its_own_sigmoid(transformation, g):
    expected = [0.5 * sigmoid(2 * g(0.2) - 1), 0.125, sigmoid(g(0.8) + 0.5)]
    assert calibrated(classifier(transformation=transformation), 0.2, 0.9, 0.8) == pytest.approx(expected)


def test_only_a_score_below_the_least_gets_the_default():
    assert calibrated(classifier(), 0, 0, 0.7)[2] == pytest.approx(sigmoid(1.2))
    assert calibrated(classifier(), 0, 0, 0.6999)[2] == 0.125


@pytest.mark.filterwarnings("error")
def test_scores_at_and_past_the_ends_keep_their_order():
    model = classifier("1,0.1,0\n" * 3, transformation="INVERSE_LOGISTIC")
    below, zero, one = calibrated(model, -1, 0, 1)
    assert 0 < below < zero == pytest.approx(sigmoid(0.1 * math.log(1e-16 / 2)))
    assert one == pytest.approx(1 - zero)


@pytest.mark.parametrize(
    "text", [f"{SIGMOIDS}\n\n", f"\ufeff{SIGMOIDS}\n".replace("\n", "\r\n"), SIGMOIDS.replace(",", " , ")]
)
def test_spellings_of_the_file(text):
    assert calibrated(classifier(text), 0.2, 0.9, 0.8) == calibrated(classifier(), 0.2, 0.9, 0.8)


def test_the_first_and_the_last_line_may_be_empty():
    assert calibrated(classifier("\n1,1,0\n"), 0, 0, 0) == [0.125, 0.5, 0.125]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (classifier("1,1,0\n1,1\n1,1,0"), "'c.csv': line 2: '1,1' is not scale"),
        (classifier("1,1,0\n\n1,1,0,0,0"), "line 3: '1,1,0,0,0' is not scale"),
        (classifier("scale,slope,offset\n1,1,0\n"), "line 1: 'scale"),
        (classifier("\n-1,1,0\n"), "line 2: .* negative scale"),
        (classifier("\n1,1e39,0\n"), "line 2: .* not finite"),
        (classifier("1,1,0\n1,1,0"), "on line 2, and the model has 3 classes"),
        (classifier("1,1,0\n" * 4), "on line 4, and the model has 3 classes"),
        (classifier(""), "empty"),
        (classifier(files=()), "names no file"),
        (classifier(files=[FILE | {"name": "other.csv"}]), "other.csv"),
        (classifier(transformation=9), "unknown transformation 9"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_calibration_is_refused(model, cause):
    with pytest.raises(InputError, match=cause):
        calibrated(model, 0, 0, 0)


def test_top_ranks_calibrated_scores_and_outputs_stay_raw(run, tmp_path):
    raw = np.float32([[0.5, 0.9, 0.75]])
    np.save(x := tmp_path / "x.npy", raw)
    output = run(classifier(), "-i", x, "--top", 3, "-o", tmp_path / "y.npy")
    assert output.out == "class 2  0.7773\nclass 0  0.2500\nclass 1  0.1250\n"
    assert "are calibrated" in output.err
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), raw)
    result = json.loads(run(classifier(), "-i", x, "--top", 1, "--json").out)
    assert result["calibrated"] == [0] and result["outputs"][0]["values"] == raw.tolist()
    assert not run(classifier("damaged"), "-i", x).err


def test_the_stated_threshold_follows_calibration_and_yields_to_the_flag(run, tmp_path):
    np.save(x := tmp_path / "x.npy", np.float32([[0.5, 0.9, 0.75]]))
    output = run(classifier(threshold=0.25), "-i", x, "--top", 3)
    assert output.out == "class 2  0.7773\nclass 0  0.2500\n" and "below 0.25 are left out" in output.err
    assert run(classifier(threshold=0.25), "-i", x, "--threshold", 0).out.count("\n") == 3
    assert "no class reaches" in run(classifier(), "-i", x, "--threshold", 0.9).err


@pytest.mark.parametrize(
    ("stated", "flags", "count"),
    [(None, "--top 9", 3), (None, "--threshold 0.5", 1), (0.3, "--top 9", 2), (0.3, "--threshold 0", 3)],
)
def test_detections_are_calibrated_by_class_then_cut_and_sorted(run, stated, flags, count):
    output = run(detector([1, 0, 2, 77], threshold=stated), "--random", "--json", *flags.split())
    found = json.loads(output.out)["detections"]
    assert [item["index"] for item in found] == [2, 0, 1][:count]
    assert [item["score"] for item in found] == pytest.approx(
        [sigmoid(1.25), sigmoid(0.6) / 2, 0.125][:count]
    )
    assert "are calibrated" in output.err


@pytest.mark.parametrize("index", [-1, 3])
def test_a_detected_class_needs_its_line(run, index):
    assert (
        f"no line for class {index}" in run(detector([0, index, 0, 0]), "--random", "--top", 1, status=1).err
    )


def test_evaluation_ranks_calibrated_scores(tmp_path):
    model = load_model(classifier(threshold=0.9), backend="numpy")
    rows = np.float32([[0.5, 0.9, 0.75], [0.5, 0.9, 0.6]])
    result = evaluate(model, rows, [2, 0], predictions=tmp_path / "p.csv")
    assert result.top1 == 1 and "calibrated" in result.notes[0]
    with open(tmp_path / "p.csv") as file:
        assert [float(row["score"]) for row in csv.DictReader(file)] == pytest.approx([sigmoid(1.25), 0.25])

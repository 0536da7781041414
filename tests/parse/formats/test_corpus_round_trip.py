from dataclasses import replace

import pytest

import tflparse
from tests.support.corpus import cases
from tests.support.documents import through
from tests.support.oracle import LiteRT, assert_same

SUITES = ["armnn", "bench", "circle", "core", "litert", "micro", "models", "nnapi", "ops"]


@pytest.mark.parametrize("suite", SUITES)
def test_every_model_parses_and_survives_json(tmp_path, monkeypatch, suite):
    monkeypatch.setattr("os.fsync", lambda _: None)  # thousands of waits for the disk
    for case in cases(suite):
        try:
            model = tflparse.parse(case.model)
        except tflparse.ParseError:
            assert case.expect == "error", case.name
            continue
        result = tflparse.parse(tflparse.serialize(through(model, tmp_path, "m.json")))
        assert replace(result, version=model.version) == model, case.name


def test_networks_go_to_circle_and_back_and_litert_agrees():
    compared = 0
    for case in cases("models"):
        circle = tflparse.serialize(tflparse.parse(case.model), format="circle")
        back = tflparse.serialize(tflparse.parse(circle), format="tflite")
        assert tflparse.parse(back) == tflparse.parse(case.model), case.name
        if case.expect != "outputs":
            continue
        inputs = case.runs[0].inputs
        try:
            want = LiteRT(case.model, "xnnpack").invoke(*inputs)
        except (RuntimeError, ValueError):
            continue  # LiteRT does not run the original
        assert_same(LiteRT(back, "xnnpack").invoke(*inputs), want)
        compared += 1
    assert compared >= 60

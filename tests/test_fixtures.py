"""The files in fixtures/ do what their README says, on each backend."""

import runpy

import numpy as np
import pytest
from PIL import Image

import tflparse
import tflrun
from tests.support.corpus import FIXTURES
from tests.support.oracle import assert_same, run_litert

OPERATORS = FIXTURES / "operators"
TYPES = ["float32", "float16", "uint8", "int8"]


@pytest.fixture(params=["numpy", "native"])
def load(request):
    return lambda path: tflrun.load_model(path, backend=request.param)


def stored(real, dtype, scale, zero_points):
    """Real values as a model of that dtype holds them."""
    if dtype in zero_points:
        real = np.rint(np.divide(real, scale)) + zero_points[dtype]
    return np.asarray(real).astype(dtype)


def stored_input(real, dtype):
    return stored(real, dtype, 0.5, {"uint8": 100, "int8": -28})


@pytest.mark.parametrize("name", ["div_declared", "div_inferred"])
def test_division_by_zero_follows_ieee(load, name):
    dividend = np.float32([0, 1, -1, 3, 4, 5, 6, 7, 8, 9, 10, 0]).reshape(1, 2, 2, 3)
    divisor = np.float32([0, 0, 0, 2, 4, -5, 4, 2, 16, 3, 4, 7]).reshape(1, 2, 2, 3)
    quotient = np.float32([np.nan, np.inf, -np.inf, 1.5, 1, -1, 1.5, 3.5, 0.5, 3, 2.5, 0]).reshape(1, 2, 2, 3)
    assert_same(load(OPERATORS / f"{name}.json").invoke(dividend, divisor), [quotient])


@pytest.mark.parametrize("dtype", TYPES)
def test_l2_normalization_leaves_zeros(load, dtype):
    model = load(OPERATORS / f"l2_normalization_{dtype}.tflite")
    (got,) = model.invoke(stored_input([[0, 0, 0], [3, 0, -4]], dtype))
    want = stored([[0, 0, 0], [0.6, 0, -0.8]], dtype, 1 / 128, {"uint8": 128, "int8": 0})
    assert_same(got, want, rtol=1e-3 if dtype == "float16" else 1e-6)


@pytest.mark.parametrize("dtype", TYPES)
def test_reduce_max_takes_negative_and_repeated_axes(load, dtype):
    values = stored_input([[[1, 7], [-3, -2], [0, 2]], [[4, 5], [-9, -4], [6.5, 1]]], dtype)
    got = load(OPERATORS / f"reduce_max_{dtype}.tflite").invoke(values)
    assert_same(got, [stored_input([7, -2, 6.5], dtype)])


def test_pad_in_circle(load):
    assert (OPERATORS / "pad.circle").read_bytes()[4:8] == b"CIR0"
    got = load(OPERATORS / "pad.circle").invoke(np.float32([1, 2, 3, 4]).reshape(1, 2, 2, 1))
    assert_same(got, [np.float32([[0, 0, 0, 0, 0], [0, 1, 2, 0, 0], [0, 3, 4, 0, 0]]).reshape(1, 3, 5, 1)])


@pytest.mark.parametrize("shape", ["4", "2x2", "4x1"])
def test_misshapen_paddings_fail_at_load(load, shape):
    with pytest.raises(tflparse.ValidationError, match="PAD"):
        load(OPERATORS / f"pad_invalid_{shape}.circle")


def test_the_operator_models_are_those_of_their_script():
    for name, model in runpy.run_path(str(FIXTURES / "make_operators.py"))["models"]():
        assert tflparse.parse(OPERATORS / name) == model


@pytest.mark.parametrize("suffix", ["tflite", "circle", "json"])
@pytest.mark.parametrize(("twin", "sample"), [("float", "digit.npy"), ("int8", "digit_int8.npy")])
def test_the_classifier_reads_its_sample_as_litert_does(load, twin, sample, suffix):
    image = np.load(FIXTURES / sample)
    got = load(FIXTURES / f"digits_{twin}.{suffix}").invoke({"image": image})
    assert got["scores"].argmax() == 6
    assert_same(got, run_litert(FIXTURES / f"digits_{twin}.tflite", image), atol=1e-6)


@pytest.mark.parametrize("twin", ["float", "int8"])
def test_held_out_accuracy(load, twin):
    held_out = np.load(FIXTURES / "digits_test.npz")
    (scores,) = load(FIXTURES / f"digits_{twin}.tflite").invoke(held_out["x"], quantize=True)
    assert (scores.argmax(axis=1) == held_out["y"]).sum() == 296


def test_the_picture_is_the_sample():
    with Image.open(FIXTURES / "digit.png") as picture:
        pixels = np.asarray(picture).reshape(1, 8, 8, 1)
    assert_same(pixels / np.float32(255), np.load(FIXTURES / "digit.npy"))
    assert_same((pixels.astype(int) - 128).astype(np.int8), np.load(FIXTURES / "digit_int8.npy"))

"""`micro_single_rounding` has no package to be held to, so its rule is stated here a second time."""

import math
import sys
from fractions import Fraction

import numpy as np
import pytest

from tests.support.layers import random_layer
from tests.support.oracle import assert_same, random_values, rounds
from tests.support.pointwise import QUANTIZED, RECIPES, one_operator, random_model
from tests.support.recurrent import lstm_model, svdf_model
from tflrun import load_model
from tflrun.numerics import fixed_point
from tflrun.targets import is_matched

pytestmark = pytest.mark.filterwarnings("error:target")

TARGET = "micro_single_rounding"
HALF, ALMOST_ONE = 1 << 30, (1 << 31) - 1
LAYERS = ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"]
WINDOW = {"padding": "VALID", "stride_h": 1, "stride_w": 1}


@pytest.mark.parametrize(
    ("x", "multiplier", "shift", "once", "twice"),
    [
        (1, HALF, -1, 0, 1),  # 0.25
        (2, HALF, -1, 1, 1),  # 0.5
        (-2, HALF, -1, 0, -1),  # -0.5
        (-6, HALF, -1, -1, -2),  # -1.5
        (23, HALF, -3, 1, 2),  # 1.4375
        (-3, HALF, 0, -1, -1),  # -1.5
        (-3, 5 << 28, 2, -7, -7),  # -7.5
        (ALMOST_ONE, ALMOST_ONE, -31, 1, 1),
        (HALF, HALF, 1, HALF, -HALF),  # only the double rounding shifts first, and overflows
        (1, HALF, 40, HALF, 128),  # the multiplier saturates
    ],
)
def test_known_products(x, multiplier, shift, once, twice):
    assert fixed_point.multiply_once(x, multiplier, shift) == once
    assert fixed_point.multiply(x, multiplier, shift) == twice


def test_it_is_the_exact_product_with_halves_up():
    rng = np.random.default_rng(0)
    shifts = rng.integers(-31, 31, 2000)
    values = rng.integers(-(2**31), 2**31, 2000) >> rng.integers(shifts.clip(0), 32)
    multipliers = rng.integers(HALF, 2**31, 2000) & -1 << rng.integers(0, 31, 2000)  # short ones make ties
    cases = zip(values.tolist(), multipliers.tolist(), shifts.tolist(), strict=True)
    want = [math.floor(Fraction(x * m, 2 ** (31 - shift)) + Fraction(1, 2)) for x, m, shift in cases]
    assert fixed_point.multiply_once(values, multipliers, shifts).tolist() == want


def _quarter(name, type):
    """A model that divides by four, and its input."""
    x = np.arange(-40, 40, dtype=type.lower()).reshape(1, 80, 1, 1)
    zeros, one, unit = np.zeros_like(x), [[[[1]]]], {"scale": 1.0}
    weights, bias = {"type": "INT8", **unit}, {"type": "INT32", **unit}
    operands, details, options = {
        "ADD": ([x, zeros], [unit, unit], {"pot_scale_int16": False}),
        "SUB": ([x, zeros], [unit, unit], {"pot_scale_int16": False}),
        "MUL": ([x, zeros + 1], [unit, unit], {}),
        "PRELU": ([x, [1]], [unit, weights], {}),
        "LEAKY_RELU": ([x], [unit], {"alpha": 1.0}),
        "QUANTIZE": ([x], [unit], {}),
        "SUM": ([x, [3]], [unit], {}),
        "MEAN": ([x, [3]], [unit], {}),
        "CONV_2D": ([x, one, [0]], [unit, weights, bias], WINDOW),
        "DEPTHWISE_CONV_2D": ([x, one, [0]], [unit, weights, bias], WINDOW),
        "FULLY_CONNECTED": ([x, [[1]], [0]], [unit, weights, bias], {}),
    }[name]
    return one_operator(name, *operands, inputs=details, output={"scale": 4.0}, **options)


@pytest.mark.parametrize("type", ["INT8", "INT16"])
@pytest.mark.parametrize(
    "name", ["ADD", "SUB", "MUL", "PRELU", "LEAKY_RELU", "QUANTIZE", "SUM", "MEAN", *LAYERS]
)
def test_a_quarter_rounds_to_the_nearest_with_halves_up(name, type):
    model, *inputs = _quarter(name, type)
    want = [(x + 2) // 4 for x in range(-40, 40)]
    assert load_model(model, backend="numpy", target="micro").invoke(*inputs)[0].ravel().tolist() != want
    for backend in ("numpy", "native"):
        assert load_model(model, backend=backend, target=TARGET).invoke(*inputs)[0].ravel().tolist() == want


def test_a_resize_takes_halves_up():
    x = np.int8([-1, 0, 1]).reshape(1, 1, 3, 1)
    model, _ = one_operator("RESIZE_BILINEAR", x, [1, 5], inputs=[{"scale": 1.0}], align_corners=True)
    for backend in ("numpy", "native"):
        (y,) = load_model(model, backend=backend, target=TARGET).invoke(x)
        assert y.ravel().tolist() == [-1, 0, 0, 1, 1]


def _recurrent_models(rng):
    lstms = (lstm_model(rng, "UNIDIRECTIONAL_SEQUENCE_LSTM", kind, set()) for kind in ("int8", "int16"))
    for b in (*lstms, svdf_model(rng, "int8", "INT8"), svdf_model(rng, "int8", "INT16")):
        yield b.build(), *(random_values(rng, *feed) for feed in b.feeds)


def _matched_models(rng):
    for name in RECIPES:
        for type in (*QUANTIZED, "INT32"):
            if is_matched(TARGET, name, type):
                yield random_model(rng, name, type, "micro")
    for kind in ("TRANSPOSE_CONV", "BATCH_MATMUL"):
        model, inputs = random_layer(rng, kind, "int8_per_tensor")
        yield model, *inputs
    yield from _recurrent_models(rng)


def _rounds_twice(model, inputs, target):
    """Without a right shift, `multiply` rounds only once."""
    shifts = []

    def watch(frame, event, _):
        if event == "call" and frame.f_code is fixed_point.multiply.__code__:
            shifts.append(np.min(frame.f_locals["shift"]))

    sys.setprofile(watch)
    try:
        load_model(model, backend="numpy", target=target).invoke(*inputs)
    finally:
        sys.setprofile(None)
    return min(shifts, default=0) < 0


def test_no_matched_operator_rounds_twice():
    rng = np.random.default_rng(0)
    assert all(_rounds_twice(model, inputs, "micro") for model, *inputs in _recurrent_models(rng))
    for model, *inputs in _matched_models(rng):
        assert not _rounds_twice(model, inputs, TARGET), model.subgraphs[0].operators[0].label


def test_recurrent_layers_are_the_same_on_both_backends():
    for rng in rounds("recurrent"):
        for model, *inputs in _recurrent_models(rng):
            got, want = (load_model(model, backend=backend, target=TARGET) for backend in ("native", "numpy"))
            assert_same(got.invoke(*inputs), want.invoke(*inputs))

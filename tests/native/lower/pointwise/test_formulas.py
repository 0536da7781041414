"""Quantised operators whose own NumPy code is compiled: int16, and the arithmetic of other targets."""

import numpy as np
import pytest

from tests.support.cases import Case, fed
from tests.support.native import assert_native_matches_numpy, backends_used
from tests.support.oracle import random_values, rounds
from tests.support.pointwise import one_operator, random_model
from tflparse import Builder, ExecutionError
from tflrun import load_model

EVERY_INT16 = np.arange(-32768, 32768).astype(np.int16)
OPERATORS = {
    ("reference", "INT16"): """
        ADD SUB MUL DIV FLOOR_MOD SQUARED_DIFFERENCE RIGHT_SHIFT EQUAL PRELU RSQRT SOFTMAX MEAN REDUCE_PROD
    """,
    ("reference", "UINT8"): "LESS LOG_SOFTMAX",
    ("xnnpack", "INT16"): "ADD SUM",
    ("xnnpack", "INT8"): "ADD MUL QUANTIZE MEAN SOFTMAX",
    ("xnnpack", "UINT8"): "SUB SOFTMAX LOG_SOFTMAX",
    ("xnnpack", "FLOAT32"): "QUANTIZE",
    ("micro_single_rounding", "INT8"): "ADD",
}


def check(model, *inputs, **options):
    assert_native_matches_numpy(model, *inputs, rtol=0, atol=0, **options)


@pytest.mark.parametrize(
    ("target", "type", "name"), [(*key, name) for key, names in OPERATORS.items() for name in names.split()]
)
def test_random_operators(target, type, name):
    for rng in rounds(f"formula {target} {type} {name}"):
        check(*random_model(rng, name, type, target), target=target)


@pytest.mark.parametrize("scale", [3e-35, 2e-9, 0.37, 1, 4e9])
@pytest.mark.parametrize("name", ["LEAKY_RELU", "ADD", "MUL"])
def test_every_int16_at_extreme_scales(name, scale):
    operands = [EVERY_INT16, np.int16([[-32768], [3], [32767]])][: 1 if name == "LEAKY_RELU" else 2]
    options = {"alpha": -0.3} if name == "LEAKY_RELU" else {}
    check(
        *one_operator(
            name, *operands, inputs=[{"scale": 1}, {"scale": 0.3}], output={"scale": scale}, **options
        )
    )


def test_functions_of_one_int16_compose():
    b = Builder()
    x = b.input([EVERY_INT16.size], "INT16", scale=3e-4)
    gated = b.add("MUL", x, b.add("LOGISTIC", x, scale=2**-15), scale=2e-4)
    b.output(b.add("QUANTIZE", gated, type="INT8", scale=0.03, zero_point=-90))
    check(b.build(), EVERY_INT16)


@pytest.mark.parametrize("shapes", [[(3, 37), (3, 37)], [(5, 21), (21,)], [(4, 1), (4, 19)], [(43,), ()]])
@pytest.mark.parametrize("name", ["ADD", "MUL"])
def test_runs_whose_last_elements_round_their_own_way(name, shapes):
    operands = (random_values(np.random.default_rng(0), shape, "INT8") for shape in shapes)
    tensors = {"inputs": [{"scale": 0.03}, {"scale": 0.05}], "output": {"scale": 0.1}}
    check(*one_operator(name, *operands, **tensors), target="optimized")


@pytest.mark.parametrize("shape", [(2, 2, 2, 47), (1, 1, 1, 17), (3, 4, 1, 16), (2, 2, 3, 1)])
def test_means_whose_last_channels_round_their_own_way(shape):
    x = random_values(np.random.default_rng(0), shape, "INT8")
    tensors = {"inputs": [{"scale": 0.5}], "output": {"scale": 1}}
    check(*one_operator("MEAN", x, [1, 2], keep_dims=True, **tensors), target="optimized")


@pytest.mark.parametrize("type", ["INT8", "INT16"])
def test_quantize_saturates_under_xnnpack(type):
    x = np.resize(np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 0.25, 0.75]), 15)
    check(*one_operator("QUANTIZE", x, output={"type": type, "scale": 0.5}), target="xnnpack")


@pytest.mark.parametrize("target", ["reference", "xnnpack"])
def test_a_sum_beyond_int32(target):
    x = np.repeat(np.int16([[32767], [-32768], [5]]), 70_000, 1)
    check(*one_operator("SUM", x, [1], inputs=[{"scale": 1}], output={"scale": 1e5}), target=target)


@pytest.mark.parametrize(
    ("target", "type"),
    [("reference", "INT16"), ("xnnpack", "INT8"), ("xnnpack", "UINT8"), ("optimized", "UINT8")],
)
@pytest.mark.parametrize("flag", ["half_pixel_centers", "align_corners"])
def test_bilinear_resizing(target, type, flag):
    x = fed(np.random.default_rng(0), (2, 5, 4, 11), type)
    model, inputs = Case(
        "RESIZE_BILINEAR", x, [9, 7], outputs=[{"shape": (2, 9, 7, 11)}], **{flag: True}
    ).build()
    check(model, *inputs, target=target)


@pytest.mark.parametrize(
    ("name", "bad", "message"),
    [
        ("RSQRT", -1, "no root"),
        ("SQRT", -32768, "no root"),
        ("DIV", 0, "by zero"),
        ("FLOOR_DIV", 0, "by zero"),
    ],
)
def test_values_that_are_refused(name, bad, message):
    good = np.arange(1, 38, dtype=np.int16)
    others = [-good] if "DIV" in name else []
    ir, *inputs = one_operator(name, *others, good, inputs=[{"scale": 0.01}] * 2)
    model = load_model(ir, backend="native")
    assert backends_used(model, *inputs) == ["native"]
    (expected,) = model.invoke(*inputs)
    for position in 0, 36:
        with pytest.raises(ExecutionError, match=message):
            model.invoke(*others, np.where(np.arange(37) == position, np.int16(bad), good))
    assert np.array_equal(model.invoke(*inputs)[0], expected)


def test_a_constant_divisor_of_zero_is_refused():
    b = Builder()
    b.output(b.add("DIV", b.input([2], "INT16", scale=0.1), b.constant(np.int16([4, 0]), scale=0.1)))
    with pytest.raises(ExecutionError, match="by zero"):
        load_model(b.build(), backend="native").invoke(np.int16([1, 2]))

"""Compiled integer layers under every target's rounding, and with int16 inputs."""

import numpy as np
import pytest

from tests.support.layers import random_layer, with_output_shape
from tests.support.native import assert_native_matches_numpy, backends_used
from tflparse import Builder
from tflparse.dtypes import integer_range
from tflrun import load_model
from tflrun.numerics.fixed_point import INT32_MAX, INT32_MIN
from tflrun.ops.common import layer_formats

pytest.importorskip("llvmlite")

UNIT_STRIDES = {"stride_h": 1, "stride_w": 1, "padding": "VALID"}


def check(b, *inputs, **options):
    assert_native_matches_numpy(with_output_shape(b), *inputs, rtol=0, atol=0, **options)


@pytest.mark.parametrize(
    ("format", "target", "kinds"),
    [
        ("int8", "xnnpack", ["CONV_2D 3x3", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"]),
        ("uint8", "xnnpack", ["CONV_2D"]),
        ("int8_int4", "xnnpack", ["FULLY_CONNECTED"]),
        ("int8", "optimized", ["CONV_2D 1x1", "DEPTHWISE_CONV_2D"]),
        ("uint8", "optimized_arm64", ["CONV_2D 1x1", "FULLY_CONNECTED"]),
        ("int16_bias32", "micro_single_rounding", ["CONV_2D", "FULLY_CONNECTED"]),
        ("uint8_to_int16", "reference", ["FULLY_CONNECTED"]),
        ("int16", "reference", ["CONV_2D grouped", "CONV_2D 3x3", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"]),
        ("int16_bias32", "xnnpack", ["CONV_2D", "TRANSPOSE_CONV"]),
        ("int16_int4", "reference", ["CONV_2D 3x3", "FULLY_CONNECTED"]),
        ("int16_to_int8", "micro", ["FULLY_CONNECTED"]),
        ("int16_int16", "reference", ["BATCH_MATMUL", "DEPTHWISE_CONV_2D"]),
    ],
)
def test_random_layers_equal_numpy(format, target, kinds):
    rng = np.random.default_rng(list(f"{format} {target}".encode()))
    for kind in kinds:
        ir, inputs = random_layer(rng, kind, format, fed_weights=kind == "BATCH_MATMUL")
        assert_native_matches_numpy(ir, *inputs, rtol=0, atol=0, target=target)


def sums_near_every_step(scale):
    """The int32 numbers on either side of where `round(x * scale)` changes, rounded once or twice."""
    step = 2.0 ** np.frexp(scale)[1]
    edges = (np.arange(-260, 260)[:, None] + 0.5 + np.array([-step / 2, 0, step / 2])) / scale
    sums = np.rint(edges).reshape(-1, 1) + np.array([-1, 0, 1])
    return np.append(sums.clip(INT32_MIN, INT32_MAX), [INT32_MIN, INT32_MAX]).astype(np.int32)


SCALES = {
    "ordinary": (0.5, 0.9999, 0.25, 0.00144027, 3.1e-5, 2.0**-15),
    "large": (1.0, 1.7, 300.0, 0.03),
    "tiny": (3e-5, 1e-7, 6e-10, 1e-12, 0.1),
}


def layer_of_sums(name, type, scales, activation="NONE"):
    """Each channel's bias is a sum to try. Its weight meets an input of 0, but keeps the channel alive."""
    bias = [sums_near_every_step(float(np.float32(scale))) for scale in scales]
    scale, bias = np.repeat(scales, len(bias[0])), np.concatenate(bias)
    b, ones = Builder(), (1, 1) if name == "CONV_2D" else ()
    x = b.input([1, *ones, 1], type, scale=1, zero_point=7)
    weights = b.constant(np.full((len(bias), *ones, 1), 127, np.int8), scale=scale, zero_point=scale * 0)
    options = {"fused_activation_function": activation, **(UNIT_STRIDES if ones else {})}
    b.output(b.add(name, x, weights, bias, zero_point=-3, **options))
    return b, np.full((1, *ones, 1), 7, type)


@pytest.mark.parametrize("activation", ["NONE", "RELU"])
@pytest.mark.parametrize("scales", SCALES)
@pytest.mark.parametrize("name", ["CONV_2D", "FULLY_CONNECTED"])
def test_sums_round_as_numpy_rounds_them(cpu, name, scales, activation):
    check(*layer_of_sums(name, "int8", SCALES[scales], activation), cpus=[cpu])


@pytest.mark.parametrize("scales", SCALES)
@pytest.mark.parametrize(
    ("name", "type", "target"),
    [
        ("FULLY_CONNECTED", "int8", "xnnpack"),
        ("CONV_2D", "int8", "optimized"),
        ("CONV_2D", "int8", "micro_single_rounding"),
        ("FULLY_CONNECTED", "int16", "reference"),
        ("CONV_2D", "int16", "reference"),
    ],
)
def test_so_do_those_of_other_targets_and_of_int16(name, type, target, scales):
    check(*layer_of_sums(name, type, SCALES[scales]), target=target)


def test_the_channels_after_the_last_eight_round_their_own_way():
    b = Builder()
    x = b.input([1, 1, 1, 11], "int8", scale=1)
    weights = b.constant(np.ones((1, 1, 1, 11), np.int8), scale=0.25)
    b.output(b.add("DEPTHWISE_CONV_2D", x, weights, np.zeros(11, np.int32), **UNIT_STRIDES))
    halves = np.full((1, 1, 1, 11), -2, np.int8)
    check(b, halves, target="optimized")
    (y,) = load_model(b.build(), backend="native", target="optimized").invoke(halves)
    assert y.ravel().tolist() == [0] * 8 + [-1] * 3


@pytest.mark.parametrize(
    ("name", "shape", "type"),
    [
        ("FULLY_CONNECTED", (1, 512), "INT8"),
        ("FULLY_CONNECTED", (1, 40_002), "INT8"),
        ("FULLY_CONNECTED", (1, 70), "INT16"),
        ("CONV_2D", (1, 5, 3, 40), "INT8"),
        ("DEPTHWISE_CONV_2D", (1, 30, 20, 4), "INT8"),
    ],
)
def test_the_largest_int16_sums_do_not_overflow(name, shape, type):
    b, (low, high) = Builder(), integer_range(type)
    values = np.empty(shape if name == "DEPTHWISE_CONV_2D" else (4, *shape[1:]), type.lower())
    (values if name == "DEPTHWISE_CONV_2D" else values.T)[...] = low, high, low // 2, 1
    operands = b.input(shape, "int16", scale=1), b.constant(values, scale=1), np.zeros(4, np.int64)
    options = {} if name == "FULLY_CONNECTED" else UNIT_STRIDES
    b.output(b.add(name, *operands, scale=values.size * high / 3, **options))
    check(b, np.full(shape, -32768, np.int16))


@pytest.mark.parametrize("target", ["reference", "micro", "micro_single_rounding", "xnnpack"])
@pytest.mark.parametrize("type", ["INT32", "INT64"])
def test_saturated_biases_of_int16_layers(type, target):
    (low, high), rng, b = integer_range(type), np.random.default_rng(0), Builder()
    bias = np.tile(np.array([low, high, low + 1, high // 3, low // 7, high >> 20], type.lower()), 4)
    scale = np.repeat([0.7, 3e-6, 1e-9, 3e-15], 6)
    weights = b.constant(rng.integers(-128, 128, (24, 6), np.int8), scale=scale, zero_point=scale * 0)
    b.output(b.add("FULLY_CONNECTED", b.input([9, 6], "int16", scale=1), weights, bias))
    check(b, rng.integers(-32768, 32768, (9, 6), np.int16), target=target)


def test_an_unknown_rounding_is_left_to_numpy(monkeypatch):
    monkeypatch.setattr(layer_formats, "round_in_float64", lambda sums, by: np.trunc(sums * by.scale))
    ir, inputs = random_layer(np.random.default_rng(0), "FULLY_CONNECTED", "int8")
    assert backends_used(load_model(ir, backend="native"), *inputs) == ["numpy"]

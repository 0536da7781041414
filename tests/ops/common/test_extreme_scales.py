"""Dead ranges, as old converters wrote them, and dynamic-range inputs that have all but vanished."""

import numpy as np
import pytest

from tests.support.oracle import assert_matches_litert, assert_same, random_values
from tflparse import Builder, ValidationError
from tflrun import load_model

BACKENDS = ["numpy", "native"]
SHAPE = (1, 4, 4, 4)
SAME = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
SCALE, ZERO = 1 / 64, 3


def into_range(name, type, scale, constant_scale=SCALE):
    b = Builder()
    x = b.input(SHAPE, type, scale=SCALE, zero_point=ZERO)

    def constant(*shape):
        values = np.random.default_rng(0).integers(1, 100, shape)
        return b.constant(values, type, scale=constant_scale)

    def bias():
        return b.constant(np.zeros(4), "INT32", scale=SCALE * constant_scale)

    operands, options = {
        "CONV_2D": lambda: ([constant(4, 3, 3, 4), bias()], SAME),
        "DEPTHWISE_CONV_2D": lambda: ([constant(1, 3, 3, 4), bias()], SAME | {"depth_multiplier": 1}),
        "MEAN": lambda: ([[3]], {}),
        "SUM": lambda: ([[3]], {}),
        "RELU": lambda: ([], {}),
        "LEAKY_RELU": lambda: ([], {"alpha": 0.3}),
    }.get(name, lambda: ([constant(4)], {}))()
    b.output(b.add(name, x, *operands, scale=scale, zero_point=ZERO, **options))
    return b.build()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("type", ["INT8", "UINT8"])
@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "MUL", "MEAN", "SUM", "RELU", "LEAKY_RELU"])
def test_a_dead_output_range_overflows_as_in_litert(name, type, backend):
    x = random_values(np.random.default_rng(1), SHAPE, type)
    for scale in (3e-35, 1e-20, 7e-14):
        model = into_range(name, type, scale)
        assert_matches_litert(model, x, backend=backend)
        assert (assert_matches_litert(model, np.full_like(x, ZERO), backend=backend)[0] == ZERO).all()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("name", "sign"), [("ADD", 1), ("SUB", -1)])
def test_a_sum_saturates_a_dead_range(name, sign, backend):
    b = Builder()
    b.output(b.add(name, *(b.input([3], "INT8", scale=0.1) for _ in "ab"), scale=3e-35, zero_point=ZERO))
    (result,) = load_model(b.build(), backend=backend).invoke([1, 5, -9], [0, -5 * sign, 0])
    assert result.tolist() == [127, ZERO, -128]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "ADD", "SUB", "MUL"])
def test_a_constant_with_the_scale_0_is_all_zeros(name, backend):
    x = random_values(np.random.default_rng(1), SHAPE, "UINT8")
    (result,) = load_model(into_range(name, "UINT8", SCALE, 0.0), backend=backend).invoke(x)
    assert_same(result, x if name in ("ADD", "SUB") else np.full_like(x, ZERO))


def test_a_result_cannot_have_the_scale_0():
    with pytest.raises(ValidationError, match="positive and finite"):
        load_model(into_range("MUL", "UINT8", 0.0))


@pytest.mark.parametrize("asymmetric", [False, True])
def test_a_dynamic_range_row_may_decay_to_nothing(asymmetric):
    rng, b = np.random.default_rng(2), Builder()
    sizes = np.array([1e-35, 7.5e-37, 3.74e-37, 3.73e-37, 1e-37, 1e-39, 1e-42, 1.5e-45, 0])
    x = (np.column_stack([rng.uniform(-1, 1, (9, 18)), np.ones(9), np.zeros(9)]) * sizes[:, None]).astype("f")
    weights = rng.integers(-127, 128, (5, 20))
    stored = b.constant(weights, "INT8", scale=4.0)
    b.output(b.add("FULLY_CONNECTED", b.input(x.shape), stored, None, asymmetric_quantize_inputs=asymmetric))
    plain, compiled = (load_model(b.build(), backend=backend).invoke(x)[0] for backend in BACKENDS)
    assert_same(compiled, plain)
    steps = np.maximum(sizes / 127, 3e-39)[:, None]
    assert (abs(plain - x.astype("d") @ (4 * weights.T)) <= steps / 2 * 4 * abs(weights).sum(1)).all()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize("scales", [[0.1] * 4, [0.1, 0.2, 0.3, 0.4]])
def test_a_dynamic_range_convolution_takes_the_kernel_that_litert_does(scales, groups, backend):
    rng, b = np.random.default_rng(3), Builder()
    weights = b.constant(rng.integers(-127, 128, (4, 3, 3, 4 // groups)), "INT8", scale=scales, axis=0)
    b.output(b.add("CONV_2D", b.input(SHAPE), weights, np.zeros(4, np.float32), **SAME))
    assert_matches_litert(b.build(), random_values(rng, SHAPE), rtol=0, atol=0, backend=backend)

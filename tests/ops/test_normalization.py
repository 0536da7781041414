"""Normalisations."""

import numpy as np
import pytest

from tests.support.oracle import (
    assert_same,
    random_values,
    rounds,
    run_litert,
)
from tests.support.pointwise import (
    assert_circle_operator_equals,
    random_model,
    run_operator,
)
from tflrun import load_model


def normalized(b, x, axes, epsilon):
    mean_square = b.add("MEAN", b.add("SQUARE", x), axes, keep_dims=True)
    return b.add("MUL", x, b.add("RSQRT", b.add("ADD", mean_square, [epsilon])))


@pytest.mark.parametrize(("rank", "axes", "channel_axis"), [(4, [1, 2], 3), (3, [2], 1)])
def test_instance_norm(rank, axes, channel_axis):
    for rng in rounds(f"INSTANCE_NORM {rank}"):
        x = random_values(rng, rng.integers(1, 7, rank))
        gamma, beta = random_values(rng, [2, x.shape[channel_axis]])
        spread = [-1, *[1] * (rank - 1 - channel_axis)]
        epsilon, activation = 10 ** rng.uniform(-4, 0), str(rng.choice(["NONE", "RELU", "RELU6"]))
        options = {"fused_activation_function": activation}

        def builtins(b, x, gamma, beta, spread=spread, epsilon=epsilon, options=options):
            x = normalized(b, b.add("SUB", x, b.add("MEAN", x, axes, keep_dims=True)), axes, epsilon)
            gamma, beta = (b.add("RESHAPE", factor, spread) for factor in (gamma, beta))
            return b.add("ADD", b.add("MUL", x, gamma), beta, **options)

        assert_circle_operator_equals(builtins, "INSTANCE_NORM", x, gamma, beta, epsilon=epsilon, **options)


def test_rms_norm():
    for rng in rounds("RMS_NORM"):
        x, epsilon = random_values(rng, rng.integers(1, 9, rng.integers(1, 5))), 10 ** rng.uniform(-6, 0)
        gamma = random_values(rng, [rng.choice([1, x.shape[-1]])])

        def builtins(b, x, gamma, epsilon=epsilon):
            return b.add("MUL", normalized(b, x, [-1], epsilon), gamma)

        assert_circle_operator_equals(builtins, "RMS_NORM", x, gamma, epsilon=epsilon)


def test_instance_norm_finds_the_channels_by_rank():
    x, gamma, beta = np.float32([[[1, 3], [0, 8]]]), [2.0, 3.0], [0.0, 1.0]
    want = np.float32([[[-2, 2], [-2, 4]]])
    assert_same(run_operator("INSTANCE_NORM", x, gamma, beta, format="circle", epsilon=1e-12), want)
    last = run_operator(
        "INSTANCE_NORM",
        x.swapaxes(1, 2)[None],
        gamma,
        beta,
        format="circle",
        fused_activation_function="RELU",
        epsilon=1e-12,
    )
    assert_same(last, np.maximum(want, 0).swapaxes(1, 2)[None])


def test_an_epsilon_of_zero_does_not_divide_by_zero():
    zeros = np.zeros((1, 2, 2), np.float32)
    assert_same(run_operator("RMS_NORM", zeros, [1.0], format="circle"), zeros)
    assert_same(run_operator("INSTANCE_NORM", zeros, [1.0], [2.0], format="circle"), zeros + 2)


def test_rms_norm_in_float_and_quantised():
    assert_same(
        run_operator("RMS_NORM", np.float32([[1, -7]]), [5.0, 10.0], format="circle", epsilon=75.0),
        np.float32([[0.5, -7]]),
    )
    inputs = [{"scale": 0.5}, {"scale": 5}]
    got = run_operator(
        "RMS_NORM", np.int16([[2, -14]]), np.int16([1, 2]), inputs=inputs, format="circle", epsilon=75.0
    )
    assert got.tolist() == [[1, -14]]


def test_local_response_normalization():
    # LiteRT's reference kernel leaves the last neighbour out of its window.
    for rng in rounds("LOCAL_RESPONSE_NORMALIZATION"):
        model, x = random_model(rng, "LOCAL_RESPONSE_NORMALIZATION", "FLOAT32")
        assert_same(
            load_model(model, backend="numpy").invoke(x),
            run_litert(model, x, resolver="optimized"),
            1e-4,
            1e-5,
        )

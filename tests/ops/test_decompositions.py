"""Operators that LiteRT lacks, against LiteRT running the builtins that they stand for."""

import struct

import numpy as np
import pytest

from tests.support.oracle import assert_same, random_values, rounds, run_litert
from tests.support.pointwise import one_operator
from tflparse import Builder
from tflrun import load_model


def assert_circle_operator_equals(decomposition, name, *arrays, **options):
    model, *inputs = one_operator(name, *arrays, format="circle", **options)
    b = Builder()
    b.output(decomposition(b, *(b.input(array.shape) for array in arrays)))
    assert_same(
        load_model(model, backend="numpy").invoke(*inputs), run_litert(b.build(), *inputs), 1e-4, 1e-4
    )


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


@pytest.mark.parametrize("mode", ["GPT_NEOX", "GPT_J"])
def test_rope(mode):
    for rng in rounds(mode):
        batch, heads, steps, half = rng.integers(1, 6, 4).tolist()
        x = random_values(rng, [batch, heads, steps, 2 * half])
        sin, cos = random_values(rng, [2, 1, 1, steps, 2 * half])
        # A quarter turn of each pair, as a matrix.
        factors = np.float32([[0, 1], [-1, 0]]), np.eye(half, dtype=np.float32)
        turn = np.kron(*factors[:: 1 if mode == "GPT_NEOX" else -1])

        def builtins(b, x, sin, cos, turn=turn):
            return b.add("ADD", b.add("MUL", x, cos), b.add("MUL", b.add("BATCH_MATMUL", x, turn), sin))

        assert_circle_operator_equals(builtins, "ROPE", x, sin, cos, mode=mode)


def test_gru():
    for rng in rounds("GRU"):
        steps, batch, depth, units = rng.integers(1, 6, 4).tolist()
        shapes = [steps, batch, depth], [3 * units, depth], [3 * units], [3 * units, units], [3 * units]
        arrays = [random_values(rng, shape) / 2 for shape in (*shapes, [batch, units])]

        def builtins(b, x, w, w_bias, u, u_bias, state, steps=steps):
            states = []
            for step in range(steps):
                row = b.add("GATHER", x, b.constant(step))
                given, held = thirds(b, row, w, w_bias), thirds(b, state, u, u_bias)
                keep, reset = (b.add("LOGISTIC", b.add("ADD", given[gate], held[gate])) for gate in (0, 1))
                new = b.add("TANH", b.add("ADD", given[2], b.add("MUL", reset, held[2])))
                states.append(state := b.add("ADD", new, b.add("MUL", keep, b.add("SUB", state, new))))
            return b.add("PACK", *states, values_count=steps)

        assert_circle_operator_equals(builtins, "GRU", *arrays, return_sequences=True)


def thirds(b, x, weights, bias):
    parts = [b.tensor() for _ in range(3)]
    b.operator("SPLIT", [b.constant(1), b.add("FULLY_CONNECTED", x, weights, bias)], parts, num_splits=3)
    return parts


def test_max_pooling_with_argmax():
    for rng in rounds("MaxPoolingWithArgmax2D"):
        x = random_values(rng, [2, *rng.integers(4, 9, 2), 3])
        padding, *sizes = int(rng.integers(1, 3)), *rng.integers(1, 5, 4).tolist()
        b = Builder()
        outputs, options = [b.tensor(), b.tensor()], struct.pack("<6i", padding, *sizes, 0)
        b.operator("CUSTOM:MaxPoolingWithArgmax2D", [b.input(x.shape)], outputs, custom_options=options)
        b.output(outputs[0])
        window = dict(zip(("stride_w", "stride_h", "filter_width", "filter_height"), sizes, strict=True))
        builtin = one_operator("MAX_POOL_2D", x, padding=("SAME", "VALID")[padding - 1], **window)
        assert_same(load_model(b.build(), backend="numpy").invoke(x), run_litert(*builtin))

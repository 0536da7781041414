"""Float layers on infinities, NaN and numbers that overflow."""

import numpy as np
import pytest

from tests.support.layers import COMPILED_LAYERS, Network, random_layer
from tests.support.native import fenced
from tests.support.oracle import assert_same
from tflparse import Builder
from tflrun import load_model
from tflrun.native.lower.linear import layer
from tflrun.native.runtime import loaded

LOWEST = np.finfo(np.float32).min
SAME = {"padding": "SAME", "stride_h": 1, "stride_w": 1}


def sprinkled(rng, array, values, count=3):
    array = array.copy()
    array.flat[rng.integers(array.size, size=count)] = rng.choice(values, count)
    return array


def convolution(shape, weights, bias):
    b = Builder()
    b.output(b.add("CONV_2D", b.input(shape), weights, bias, **SAME))
    return b.build()


@pytest.mark.parametrize(("kind", "fed_weights"), COMPILED_LAYERS["float32"])
def test_infinities_and_nan_reach_what_they_reach_in_numpy(kind, fed_weights):
    rng = np.random.default_rng(list(kind.encode()))
    for _ in range(3):
        ir, inputs = random_layer(rng, kind, "float32", fed_weights)
        graph, extremes = ir.subgraphs[0], [np.inf, -np.inf, np.nan]

        def compare(*arrays, ir=ir):
            got, want = (load_model(ir, backend=name).invoke(*arrays)[0] for name in ("native", "numpy"))
            assert_same(got, want, 1e-4, 1e-4)

        compare(*(sprinkled(rng, x, extremes) for x in inputs))
        if not fed_weights:
            weights = graph.tensors[graph.operators[0].inputs[1]]
            values = np.frombuffer(ir.data(weights), np.float32)
            ir.buffers[weights.buffer] = sprinkled(rng, values, extremes).tobytes()
            compare(*inputs)


def test_winograd_gives_the_direct_sum_of_extreme_inputs(cpu, calls, monkeypatch):
    rng, shape = np.random.default_rng(0), (2, 11, 13, 19)
    weights = rng.integers(-2, 3, (21, 3, 3, 19)).astype(np.float32)
    ir = convolution(shape, weights, np.zeros(21, np.float32))
    # Small whole numbers are summed exactly either way, so every bit must agree.
    plain = rng.integers(-9, 10, shape).astype(np.float32)
    extremes = [np.inf, -np.inf], [np.nan], [LOWEST, -LOWEST], [LOWEST / 3, 1e30, -(2.0**64)]
    images = [sprinkled(rng, plain, values, count) for values in extremes for count in (4, 90)]
    with fenced():
        got = list(map(load_model(ir, backend="native").invoke, images))
    monkeypatch.setattr(layer, "as_matrix", lambda *_: None)
    for results, want in zip(got, map(load_model(ir, backend="native").invoke, images), strict=True):
        assert_same(results[0], want[0])
    assert [name for name, _ in calls] == ["winograd", "gemm"]


@pytest.mark.parametrize(("weight", "kernel"), [(1e15, "winograd"), (1e19, "gemm"), (LOWEST, "gemm")])
def test_large_weights_overflow_in_no_transform(calls, weight, kernel):
    weights, x = np.zeros((16, 3, 3, 16), np.float32), np.zeros((1, 8, 8, 16), np.float32)
    weights[:, 1, 1, 0], weights[0, ..., 1] = weight, weight
    x[0, 2:6, 2:6, 0] = 1 if weight == LOWEST else 4e18
    ir = convolution(x.shape, weights, np.zeros(16, np.float32))
    got, want = (load_model(ir, backend=name).invoke(x)[0] for name in ("native", "numpy"))
    assert np.isfinite(want).all() and calls[0][0] == kernel
    assert_same(got, want, 0, 1e-5 * abs(want).max())


@pytest.mark.parametrize("activation", ["NONE", "RELU", "RELU6"])
def test_extremes_pass_the_epilogue_alike_on_threads_and_in_a_trace(calls, monkeypatch, activation):
    for threshold in ("_SHARED_RUN", "_SHARED_CALL"):
        monkeypatch.setattr(loaded, threshold, 1)
    network = Network("float32", activation)
    b, x = network.builder, network.input(2, 17, 15, 20)
    y = network.window(
        "CONV_2D", x, network.weights(20, 3, 3, 20), 20, 180, fused_activation_function=activation
    )
    network.inputs[0] = image = sprinkled(
        network.rng, network.inputs[0], [np.inf, -np.inf, np.nan, -1e30], 12
    )
    (fused,) = network.check(output := b.add("RELU_N1_TO_1", b.add("ADD", x, y)))
    assert [name for name, _ in calls] == ["winograd"] and 0 < np.isnan(fused).mean() < 0.2
    model = load_model(b.build(), backend="native", threads=2)
    assert_same([model.invoke(image)[0], model.trace(image)[output]], [fused, fused])
    assert_same(model.invoke(image[1:])[0], fused[1:])


@pytest.mark.parametrize("channels", [16, 75])
def test_winograds_error_is_bounded_by_the_largest_input_of_the_window(cpu, channels):
    rng = np.random.default_rng(channels)
    x = sprinkled(rng, rng.standard_normal((1, 14, 14, channels), np.float32), [1e4, -1e9, 1e18], 12)
    weights, bias = rng.standard_normal((16, 3, 3, channels), np.float32), rng.standard_normal(16, np.float32)
    weights[rng.random(weights.shape) < 0.5] = 0
    got = load_model(convolution(x.shape, weights, bias), backend="native").invoke(x)[0][0]

    def bound(roundings, magnitude):
        return roundings / (2**24 - roundings) * (magnitude + abs(bias))

    padded = np.pad(x[0].astype(np.float64), [(1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, weights.shape[1:]).reshape(14, 14, -1)
    filters = weights.reshape(16, -1).T.astype(np.float64)
    error = abs(got - (windows @ filters + bias))
    assert (
        error <= bound(channels + 15, 16 * abs(windows).max(2, keepdims=True) * abs(filters).sum(0))
    ).all()
    assert (error > bound(9 * channels + 1, abs(windows) @ abs(filters))).any(), (
        "a direct sum's bound would do"
    )

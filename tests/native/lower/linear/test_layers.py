"""Compiled layers against NumPy, on seeded random shapes, with the algorithms of every CPU."""

import numpy as np
import pytest

from tests.support import layers
from tests.support.layers import COMPILED_LAYERS, Network
from tflparse import Limits
from tflrun import load_model
from tflrun.native import cpu as cpus
from tflrun.native.runtime import loaded
from tflrun.passes.fusion import bottlenecks

pytest.importorskip("llvmlite")


def names(calls):
    return [name for name, _ in calls]


@pytest.mark.parametrize(
    ("format", "kind", "fed_weights"),
    [(format, *layer) for format, listed in COMPILED_LAYERS.items() for layer in listed],
)
def test_random_layers_equal_numpy(cpu, calls, format, kind, fed_weights):
    network = Network(format, cpu.name, cpu.registers, kind)
    network.check(network.random_layer(kind, fed_weights))
    assert {"gemm", "winograd", "depthwise"} & set(names(calls))


def test_dead_channels_keep_the_quick_rounding(calls):
    network = Network("int8")
    b, scale = network.builder, [0.01, 1e-9, 1e-14, 0.0]
    weights = b.constant(network.bytes((4, 1, 1, 8), "int8"), scale=scale, zero_point=[0] * 4)
    bias = np.array([5, 2_000_000_000, -7, 9], np.int32)
    x = network.input(1, 5, 5, 8)
    network.check(b.add("CONV_2D", x, weights, bias, stride_h=1, stride_w=1))
    quick = "+fma" in cpus.host_cpu().features
    assert calls[0][1].epilogue.kind.method == ("floor_signed" if quick else "twice")
    assert np.float32(1) + np.float32(0.75 * 2**-23) > 1, "the rounding mode was not restored"


@pytest.mark.parametrize("channels", [900, 1100])
def test_the_largest_integer_sums_do_not_overflow(cpu, channels):
    network = Network("uint8")
    b = network.builder
    x = b.input([1, 6, 6, channels], "uint8", scale=1, zero_point=0)
    network.inputs.append(np.full((1, 6, 6, channels), 255, np.uint8))
    weights = b.constant(np.full((16, 3, 3, channels), 255, np.uint8), scale=1, zero_point=0)
    options = {"stride_h": 1, "stride_w": 1, "padding": "SAME", "scale": 3e6, "zero_point": 0}
    (y,) = network.check(b.add("CONV_2D", x, weights, network.bias(16), **options))
    assert y.max() == round(9 * channels * 255**2 / 3e6)


def residual_block(network, appended):
    b = network.builder
    x = network.input(2, 41, 41, 20)
    shortcut = b.add("PAD", x, [[0, 0], [0, 0], [0, 0], [0, appended]]) if appended else x
    padded = b.add("PAD", x, [[0, 0], [2, 0], [1, 1], [0, 0]])
    y = network.window(
        "DEPTHWISE_CONV_2D", padded, network.weights(1, 3, 3, 20, axis=3), 20, 9, padding="VALID"
    )
    y = network.window("CONV_2D", y, network.weights(20 + appended, 3, 3, 20), 20 + appended, 180)
    return b.add("RELU", b.add("ADD", shortcut, y))


@pytest.mark.parametrize("appended", [0, 3, 21])
def test_pads_residuals_and_clamps_are_fused_without_changing_a_bit(calls, appended):
    network = Network("float32")
    (fused,) = network.check(output := residual_block(network, appended))
    assert names(calls) == ["depthwise", "winograd"]
    model = network.builder.build()
    np.testing.assert_array_equal(load_model(model, backend="native").trace(*network.inputs)[output], fused)
    np.testing.assert_array_equal(
        load_model(model, backend="native", threads=2).invoke(*network.inputs)[0], fused
    )


@pytest.mark.parametrize("seed", range(2))
def test_a_block_gives_the_bits_of_its_layers(cpu, calls, monkeypatch, seed):
    monkeypatch.setattr(bottlenecks, "_LEAST_BYTES", 0)
    for threshold in ("_SHARED_RUN", "_SHARED_CALL"):
        monkeypatch.setattr(loaded, threshold, 1)
    network = Network("float32", cpu.name, seed)
    (fused,) = network.check(output := layers.inverted_bottleneck(network), threads=2)
    assert "bottleneck" in names(calls)
    trace = load_model(network.builder.build(), backend="native").trace(*network.inputs)
    np.testing.assert_array_equal(trace[output], fused)


def test_a_tensor_that_is_needed_elsewhere_stays_out_of_blocks(calls, monkeypatch):
    monkeypatch.setattr(bottlenecks, "_LEAST_BYTES", 0)
    network = Network("float32")
    wide = network.window("CONV_2D", network.input(1, 4, 48, 8), network.weights(16, 1, 1, 8), 16, 8)
    reshaped = network.builder.add("RESHAPE", wide, [1, 4, 48, 16])
    network.check(wide, network.window("DEPTHWISE_CONV_2D", reshaped, network.weights(1, 3, 3, 16), 16, 9))
    assert "bottleneck" not in names(calls)


@pytest.mark.parametrize(("value", "folds"), [(9, True), (10, False)])
def test_only_padding_with_the_zero_point_is_folded(calls, value, folds):
    network = Network("int8")
    b, quantization = network.builder, {"scale": 0.02, "zero_point": 9}
    network.inputs.append(network.bytes((1, 6, 7, 5), "int8"))
    x = b.input([1, 6, 7, 5], "int8", **quantization)
    padded = b.add("PADV2", x, [[0, 0], [4, 1], [0, 5], [0, 0]], b.constant(np.int8(value), **quantization))
    network.check(network.window("CONV_2D", padded, network.weights(6, 3, 3, 5), 6, 45, stride_h=2))
    assert (names(calls) == ["gemm"]) == folds


@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D"])
@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((3, 3), {"stride_h": 30_000, "stride_w": 30_000}),
        ((2, 2), {"dilation_h_factor": 300, "dilation_w_factor": 300}),
        ((90, 200), {}),
    ],
    ids=["stride", "dilation", "filter"],
)
def test_absurd_windows_take_little_code(name, size, options):
    network = Network("int8")
    weights = network.weights(
        *((4, *size, 1) if name == "CONV_2D" else (1, *size, 4)), axis=3 * (name != "CONV_2D")
    )
    y = network.window(name, network.input(1, 5, 6, 1), weights, 4, 30, **options)
    network.check(y, limits=Limits(code_bytes=20_000))


@pytest.mark.parametrize("asymmetric", [False, True])
def test_dynamic_range_rows_at_the_edges(asymmetric):
    network = Network("hybrid")
    x = network.input(4, 43)
    zeros, with_nan, with_infinity, near_halves = network.inputs[0]
    zeros[:], with_nan[17], with_infinity[42] = 0, np.nan, np.inf
    near_halves[:] = np.nextafter(np.float32(0.5), np.float32(0))
    near_halves[:4] = 127, -127 - asymmetric, 2.5, -2.5  # so that the scale is 1
    operands = x, network.weights(5, 43), network.bias(5)
    (y,) = network.check(
        network.builder.add("FULLY_CONNECTED", *operands, asymmetric_quantize_inputs=asymmetric)
    )
    assert np.isnan(y).all(1).tolist() == [False, True, True, False]

"""Layers whose weights are mostly small, which x86 without VNNI multiplies as bytes."""

import numpy as np
import pytest

from tests.support.layers import Network, mostly_small_layer
from tests.support.native import assert_native_matches_numpy
from tflrun.native.cpu import CPUS

pytest.importorskip("llvmlite")
pytestmark = pytest.mark.parametrize(
    "cpu", [cpu for cpu in CPUS if cpu.dot == "pmaddwd"], ids=lambda cpu: cpu.name, indirect=True
)


def cut_steps(calls):
    return [spec.shape.words.cut_steps for name, spec in calls if name == "gemm"]


@pytest.mark.parametrize(
    ("format", "image", "shape", "options", "steps"),
    [
        ("int8", (1, 1, 1), (70, 1, 1, 256), {}, 2),
        ("uint8", (1, 7, 9), (37, 1, 1, 131), {}, 1),
        ("uint8", (2, 9, 8), (20, 3, 3, 40), {"stride_h": 2}, 2),
        ("int8", (1, 6, 11), (4, 2, 3, 67), {"dilation_w_factor": 2}, 1),
        ("hybrid", (2, 3, 4), (33, 2, 1, 96), {}, 2),
    ],
)
def test_outliers_are_added_back(cpu, calls, format, image, shape, options, steps):
    network = Network(format, shape)
    network.check(mostly_small_layer(network, image, shape, **options))
    assert cut_steps(calls) == [steps]


@pytest.mark.parametrize("depth", [1024, 1028])
def test_sums_at_the_edge_of_int16_do_not_saturate(cpu, calls, depth):
    """Each channel has one pair or two that just fit or just do not, on inputs that are all at their most."""
    patterns = [[64, 63], [64, 64], [65, 64], [127, 127], [127, -128], [32, 32, 0, 0, 32, 33], [-128] * 8]
    weights = np.zeros((2 * len(patterns), depth), np.int8)
    for row, pattern in enumerate(patterns):
        weights[row, 8 : 8 + len(pattern)] = pattern
        weights[-1 - row, 16 : 16 + len(pattern)] = np.negative(pattern).clip(max=127)
    network = Network("int8")
    b, bias = network.builder, -255 * weights.sum(1, np.int32)
    network.inputs.append(np.full((3, depth), 127, np.int8))
    x = b.input([3, depth], "int8", scale=1, zero_point=-128)
    (y,) = network.check(b.add("FULLY_CONNECTED", x, b.constant(weights, scale=1), bias, zero_point=0))
    assert not y.any() and cut_steps(calls) == [1 if depth % 8 else 2]


@pytest.mark.parametrize("type", ["int8", "uint8"])
def test_each_channel_has_its_outliers_about_its_own_zero_point(cpu, calls, type):
    """Some lie 255 from it, and the layer is large enough to be searched in pieces."""
    network, limits = Network("uint8" if type == "uint8" else "int8"), np.iinfo(type)
    zero_points = np.resize([limits.min, limits.max, limits.min + 99], 44)
    values = (zero_points[:, None] + network.rng.integers(-9, 10, (44, 1489))).clip(limits.min, limits.max)
    values[:, 5], values[:, -1] = limits.min, limits.max
    values = values.astype(type).reshape(44, 1, 1, -1)
    weights = network.builder.constant(values, scale=np.full(44, 0.1), zero_point=zero_points)
    network.check(network.window("CONV_2D", network.input(1, 2, 3, 1489), weights, 44, 1489))
    assert cut_steps(calls) == [1]


def test_layers_that_share_weights_keep_their_own_outliers(cpu, calls):
    network = Network("uint8")
    b, values = network.builder, network.rng.integers(90, 110, (8, 2, 2, 132)).astype(np.uint8)
    values[3, 1, 0, 7], values[5, 0, 1, 130] = 255, 0
    first, second = (b.constant(values, scale=0.03, zero_point=zero_point) for zero_point in (100, 95))
    x = network.input(1, 4, 5, 132)
    b.output(
        *(
            network.window("CONV_2D", x, weights, 8, values[0].size, dilation_w_factor=dilation)
            for weights, dilation in ((first, 1), (first, 2), (second, 1))
        )
    )
    ir = b.build()
    ir.subgraphs[0].tensors[second].buffer = ir.subgraphs[0].tensors[first].buffer
    assert_native_matches_numpy(ir, *network.inputs, rtol=0, atol=0, cpus=[cpu])
    assert cut_steps(calls)[:3] == [2, 1, 2]


def test_weights_that_fill_their_range_keep_int16_words(cpu, calls):
    network = Network("int8")
    network.check(
        network.window("CONV_2D", network.input(1, 3, 3, 64), network.weights(16, 1, 1, 64), 16, 64)
    )
    assert cut_steps(calls) == [0]

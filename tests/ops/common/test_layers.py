"""Random convolutions and matrix products against the real runtime of each target."""

import numpy as np
import pytest

from tests.support.layers import FORMATS, Geometry, layer_on_an_edge, random_layer
from tests.support.oracle import WITH_ORACLES, assert_matches_litert, rounds
from tests.support.platforms import require_optimized_kernels
from tflrun.targets import is_matched

INT8, INT16 = ["int8", "int8_per_tensor"], ["int16", "int16_per_tensor"]
# The formats that LiteRT runs.
INTEGER_FORMATS = {
    "CONV_2D": [*INT8, "int8_int4", "uint8", *INT16, "int16_bias32"],
    "CONV_2D grouped": ["int8", "uint8", "int16", "int16_bias32"],
    "DEPTHWISE_CONV_2D": [*INT8, "int8_int4", "uint8", *INT16],
    "TRANSPOSE_CONV": [*INT8, "uint8", *INT16, "int16_bias32"],
    "FULLY_CONNECTED": [
        *[*INT8, "int8_int4", "int8_int2", "uint8", "uint8_to_int16"],
        *[*INT16, "int16_bias32", "int16_int16"],
    ],
    "BATCH_MATMUL": ["int8_per_tensor", "int16_per_tensor", "int16_int16"],
}
HYBRID_FORMATS = {
    "CONV_2D": ["hybrid", "hybrid_per_tensor", "hybrid_int4"],
    "DEPTHWISE_CONV_2D": ["hybrid"],
    "FULLY_CONNECTED": ["hybrid", "hybrid_per_tensor", "hybrid_int4"],
    "BATCH_MATMUL flat": ["hybrid", "hybrid_per_tensor"],
}
# TFLite Micro refuses these, but for the first, whose bias it misreads.
NOT_IN_MICRO = {
    ("TRANSPOSE_CONV", "int16_bias32"),
    ("FULLY_CONNECTED", "int8_int4"),
    ("FULLY_CONNECTED", "int8_int2"),
    ("FULLY_CONNECTED", "int16_int16"),
    ("BATCH_MATMUL", "int16_per_tensor"),
}


def listed(formats):
    return [(kind, name) for kind, names in formats.items() for name in names]


@pytest.mark.parametrize(
    ("target", "kind", "format"),
    [
        (target, kind, format)
        for target in WITH_ORACLES
        for kind, format in listed(INTEGER_FORMATS)
        if is_matched(target, kind.split()[0], FORMATS[format].input)
        and not (target == "micro" and (kind, format) in NOT_IN_MICRO)
    ],
)
def test_integer_layers_are_bit_exact(target, kind, format):
    for rng in rounds((target, kind, format)):
        for make in (random_layer, layer_on_an_edge, layer_on_an_edge, layer_on_an_edge):
            ir, inputs = make(rng, kind, format)
            assert_matches_litert(ir, *inputs, target=target)


@pytest.mark.parametrize("target", WITH_ORACLES)
@pytest.mark.parametrize("kind", INTEGER_FORMATS)
def test_weights_may_be_fed(target, kind):
    for rng in rounds((target, kind)):
        ir, inputs = random_layer(rng, kind, "int8_per_tensor", fed_weights=True)
        assert_matches_litert(ir, *inputs, target=target)


@pytest.mark.parametrize(("kind", "format"), listed(HYBRID_FORMATS))
def test_dynamic_range_layers_are_bit_exact(kind, format):
    if kind in ("FULLY_CONNECTED", "BATCH_MATMUL flat"):
        require_optimized_kernels()  # which the reference resolver uses for these too
    for rng in rounds((kind, format)):
        ir, inputs = random_layer(rng, kind, format)
        assert_matches_litert(ir, *inputs, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("kind", "format"),
    [
        *((kind, "float32") for kind in [*INTEGER_FORMATS, "CONV_3D", "CONV_3D_TRANSPOSE"]),
        ("TRANSPOSE_CONV", "hybrid"),  # LiteRT scales each product, so its sums are float sums
    ],
)
def test_float_layers_differ_only_by_the_order_of_their_sums(kind, format):
    for rng in rounds((kind, format)):
        ir, inputs = random_layer(rng, kind, format, fed_weights=format == "float32" and rng.random() < 0.3)
        assert_matches_litert(ir, *inputs, atol=3e-5)


@pytest.mark.parametrize("format", ["float32", "int8", "hybrid"])
@pytest.mark.parametrize(
    ("kind", "input", "weights", "stride"),
    [
        ("CONV_2D", [2, 45, 50, 8], [24, 3, 3, 8], 1),
        ("CONV_2D", [2, 45, 50, 8], [24, 1, 1, 8], 1),
        ("CONV_2D", [1, 2, 5001, 4], [16, 1, 5, 4], 2),
        ("CONV_2D", [70, 9, 9, 4], [16, 3, 3, 4], 1),
        ("DEPTHWISE_CONV_2D", [2, 45, 50, 24], [1, 3, 3, 24], 1),
        ("DEPTHWISE_CONV_2D", [1, 61, 60, 80], [1, 3, 3, 80], 2),
        ("DEPTHWISE_CONV_2D", [1, 2, 5001, 24], [1, 1, 5, 24], 2),
    ],
)
def test_large_layers_are_the_same_block_by_block(kind, input, weights, stride, format):
    axis, options = (0 if kind == "CONV_2D" else 3), {"stride_h": stride, "stride_w": stride}
    geometry = Geometry(input, weights, axis, np.prod(weights) // weights[axis], options)
    ir, inputs = random_layer(np.random.default_rng(0), kind, format, geometry=geometry)
    assert_matches_litert(ir, *inputs, atol=3e-5)

"""MediaPipe's custom operators."""

import struct

import numpy as np
import pytest

from tests.support.oracle import assert_same, random_values, rounds, run_litert
from tests.support.pointwise import one_operator
from tflparse import Builder, ExecutionError, ValidationError
from tflrun import load_model

POOL_2X2 = struct.pack("<6i", 1, 2, 2, 2, 2, 0)


@pytest.mark.parametrize(("code", "padding", "size"), [(1, "SAME", (8, 12)), (2, "VALID", (10, 14))])
def test_transposed_convolution_equals_the_builtin(code, padding, size):
    for rng in rounds(padding):
        x, weights, bias = (random_values(rng, shape) for shape in ([2, 4, 6, 3], [5, 4, 4, 3], [5]))
        ours, builtin = Builder(), Builder()
        options = struct.pack("<3i", code, 2, 2)
        name = "CUSTOM:Convolution2DTransposeBias"
        ours.output(ours.add(name, ours.input(x.shape), weights, bias, custom_options=options))
        source = builtin.input(x.shape)
        operands = [2, *size, 5], weights, source, bias
        builtin.output(
            builtin.add("TRANSPOSE_CONV", *operands, like=source, padding=padding, stride_h=2, stride_w=2)
        )
        assert_same(
            load_model(ours.build(), backend="numpy").invoke(x), run_litert(builtin.build(), x), 1e-5, 1e-4
        )


def test_unpooling_puts_each_first_maximum_back():
    x = np.float32([[1, 5, 2, 2], [3, 4, 2, 0], [-9, -8, 0, np.nan], [-7, -6, 7, 1]]).reshape(1, 4, 4, 1)
    b = Builder()
    largest, places = b.tensor(), b.tensor()
    b.operator(
        "CUSTOM:MaxPoolingWithArgmax2D", [b.input(x.shape)], [largest, places], custom_options=POOL_2X2
    )
    b.output(largest, places, b.add("CUSTOM:MaxUnpooling2D", largest, places, custom_options=POOL_2X2))
    largest, places, restored = load_model(b.build(), backend="numpy").invoke(x)
    assert largest.ravel().tolist() == [5, 2, -6, 7]
    assert_same(places.ravel(), np.float32([1.1, 0.1, 3.1, 2.1]))
    assert restored.reshape(4, 4).tolist() == [[0, 5, 2, 0], [0, 0, 0, 0], [0, 0, 0, 0], [0, -6, 7, 0]]


def unpooling(options):
    b = Builder()
    b.output(b.add("CUSTOM:MaxUnpooling2D", b.input([1] * 4), b.input([1] * 4), custom_options=options))
    return load_model(b.build(), backend="numpy")


@pytest.mark.parametrize("place", [4, -1, np.nan, np.inf, 1e30])
def test_unpooling_refuses_a_place_outside_the_output(place):
    with pytest.raises(ExecutionError, match="outside"):
        unpooling(POOL_2X2).invoke(np.ones([1] * 4, np.float32), np.full([1] * 4, place, np.float32))


def test_truncated_options_are_refused():
    with pytest.raises(ValidationError, match="20 bytes"):
        unpooling(POOL_2X2[:10])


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

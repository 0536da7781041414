"""Layers refuse what is invalid, and survive what is merely odd."""

import numpy as np
import pytest

from tests.support.oracle import assert_same
from tflparse import Builder, LimitError, ValidationError
from tflrun import load_model

STRIDES = {"stride_h": 1, "stride_w": 1}
POOL = {**STRIDES, "filter_height": 2, "filter_width": 2}


def ones(*shape):
    return np.ones(shape, np.float32)


def one_operator(name, shape, *constants, **options):
    b = Builder()
    b.output(b.add(name, b.input(shape), *constants, **options))
    return load_model(b.build(), backend="numpy")


@pytest.mark.parametrize(
    ("name", "shape", "constants", "options", "message"),
    [
        ("CONV_2D", [4, 4, 2], [ones(1, 1, 1, 2)], STRIDES, "rank 4"),
        ("CONV_2D", [1, 4, 4, 3], [ones(1, 1, 1, 2)], STRIDES, "3 channels, but the filter takes 2"),
        ("CONV_2D", [1, 4, 4, 4], [ones(3, 1, 1, 2)], STRIDES, "2 groups"),
        ("CONV_2D", [1, 4, 4, 2], [ones(1, 1, 1, 2)], {}, "stride must be positive"),
        ("CONV_2D", [1, 4, 4, 2], [ones(3, 1, 1, 2), ones(2)], STRIDES, "2 values for 3 channels"),
        ("CONV_2D", [1, 2, 2, 1], [ones(1, 5, 5, 1)], {**STRIDES, "padding": "VALID"}, "does not fit"),
        ("CONV_2D", [1, 2, 2, 1], [np.ones((1, 1, 1, 1), np.int8)], STRIDES, "no quantisation scale"),
        ("CONV_2D", [1, 2, 2, 1], [np.ones((1, 1, 1, 1), np.int32)], STRIDES, "not INT32"),
        ("DEPTHWISE_CONV_2D", [1, 4, 4, 2], [ones(2, 1, 1, 2)], STRIDES, r"shape \[1, height"),
        ("DEPTHWISE_CONV_2D", [1, 4, 4, 2], [ones(1, 1, 1, 3)], STRIDES, "no multiple"),
        ("FULLY_CONNECTED", [2, 5], [ones(3, 4)], {}, "rows of 4"),
        ("FULLY_CONNECTED", [4, 2], [ones(3, 4)], {"keep_num_dims": True}, "last size must be 4"),
        ("BATCH_MATMUL", [2, 5], [ones(4, 3)], {}, "rows of 5"),
        ("BATCH_MATMUL", [2, 1, 4], [ones(3, 4, 1)], {}, "do not broadcast"),
        ("CONV_3D", [1, 2, 2, 2, 3], [ones(1, 1, 1, 2, 3)], {**STRIDES, "stride_d": 1}, "filter takes 2"),
        ("MAX_POOL_2D", [1, 4, 4, 1], [], {**POOL, "filter_width": 0}, "filter size must be positive"),
        ("AVERAGE_POOL_2D", [4, 4, 1], [], POOL, "rank 4"),
    ],
)
def test_invalid_layers_are_refused_at_load(name, shape, constants, options, message):
    with pytest.raises(ValidationError, match=message):
        one_operator(name, shape, *constants, **options)


@pytest.mark.parametrize("output_shape", [[2, 4, 4, 1], [1, 4, 4, 2], [1, 9, 4, 1], [1, -4, 4, 1], [1, 4, 4]])
def test_transpose_conv_refuses_an_output_shape_that_does_not_suit(output_shape):
    b = Builder()
    x = b.input([1, 2, 2, 1])
    b.output(b.add("TRANSPOSE_CONV", output_shape, ones(1, 2, 2, 1), x, like=x, stride_h=2, stride_w=2))
    with pytest.raises(ValidationError, match="shape"):
        load_model(b.build(), backend="numpy")


@pytest.mark.parametrize(
    ("details", "message"),
    [
        ({"scale": [1, 2, 3]}, "3 scales along axis 0"),
        ({"scale": [1, 2], "axis": 1}, "lie along axis 0"),
        ({"scale": [1, np.nan]}, "non-finite scale"),
        ({"scale": [1, -1]}, "negative"),
        ({"scale": [1, 1], "zero_point": [0, 1 << 40]}, "zero point far outside"),
    ],
)
def test_channel_scales_must_suit_the_weights(details, message):
    b = Builder()
    weights = b.constant(np.ones((2, 2), np.int8), **details)
    b.output(b.add("FULLY_CONNECTED", b.input([1, 2], "INT8", scale=1), weights))
    with pytest.raises(ValidationError, match=message):
        load_model(b.build(), backend="numpy")


def test_an_absurd_dilation_is_refused_before_it_is_padded():
    with pytest.raises(LimitError):
        options = {**STRIDES, "dilation_h_factor": 1 << 30, "dilation_w_factor": 1 << 30}
        one_operator("CONV_2D", [1, 4, 4, 1], ones(1, 3, 3, 1), **options).invoke(ones(1, 4, 4, 1))


def test_a_pool_far_larger_than_the_image_costs_nothing():
    x = np.arange(12, dtype=np.float32).reshape(1, 3, 4, 1)
    model = one_operator("AVERAGE_POOL_2D", x.shape, filter_height=2**31 - 1, filter_width=2**30, **STRIDES)
    assert_same(model.invoke(x)[0], np.full_like(x, 5.5))


@pytest.mark.parametrize(
    ("name", "shape", "constants", "options", "want"),
    [
        ("CONV_2D", [0, 4, 4, 2], [ones(3, 2, 2, 2)], STRIDES, ones(0, 4, 4, 3)),
        ("DEPTHWISE_CONV_2D", [1, 0, 4, 2], [ones(1, 2, 2, 2)], STRIDES, ones(1, 0, 4, 2)),
        ("FULLY_CONNECTED", [2, 0], [ones(3, 0), ones(3)], {}, ones(2, 3)),
        ("BATCH_MATMUL", [2, 1, 0], [ones(2, 0, 3)], {}, 0 * ones(2, 1, 3)),
        ("MAX_POOL_2D", [0, 4, 4, 2], [], POOL, ones(0, 4, 4, 2)),
    ],
)
def test_empty_tensors(name, shape, constants, options, want):
    assert_same(one_operator(name, shape, *constants, **options).invoke(ones(*shape))[0], want)


def test_without_an_activation_infinity_survives():
    model = one_operator("FULLY_CONNECTED", [1, 1], np.float32([[2], [-2]]), ones(2))
    assert model.invoke(np.float32([[3e38]]))[0].tolist() == [[np.inf, -np.inf]]

"""Rare number formats of layers, and faults that other runtimes have shipped."""

import dataclasses

import numpy as np
import pytest

from tests.support.oracle import (
    IN_LITERT,
    assert_matches_litert,
    assert_same,
    random_values,
    rounds,
    run_litert,
)
from tflparse import Builder, ValidationError, ir
from tflrun import load_model

STRIDES = {"stride_h": 1, "stride_w": 1}


def run(b, *inputs):
    return load_model(b.build(), backend="numpy").invoke(*inputs)[0]


def accumulating(name, accumulator, input_scale, weight_scale, output_scale):
    """A layer whose accumulator is its bias, and an input for it."""
    shape, options = ([1] * 4, STRIDES) if name == "CONV_2D" else ([1] * 2, {})
    b = Builder()
    x = b.input(shape, "INT8", scale=input_scale)
    weights = b.constant(np.ones(shape, np.int8), scale=weight_scale)
    bias = b.constant([accumulator], scale=input_scale * weight_scale)
    b.output(b.add(name, x, weights, bias, shape=shape, scale=output_scale, **options))
    return b.build(), np.zeros(shape, np.int8)


# https://github.com/tensorflow/tensorflow/issues/25087
# https://github.com/tensorflow/tensorflow/issues/102943
JUST_BELOW_A_HALF = 7984, 1, 0.0014402703931141053, 1
REPORTED_SCALES = 585, 0.05296124517917633, 0.024093778803944588, 0.11484327912330627


@pytest.mark.parametrize(
    ("name", "layer", "results"),
    [
        ("CONV_2D", JUST_BELOW_A_HALF, {"reference": 12, "optimized": 12, "xnnpack": 11, "micro": 12}),
        (
            "FULLY_CONNECTED",
            JUST_BELOW_A_HALF,
            {"reference": 11, "optimized": 12, "xnnpack": 11, "micro": 12},
        ),
        ("CONV_2D", REPORTED_SCALES, {"reference": 7, "optimized": 7, "xnnpack": 6}),
        ("FULLY_CONNECTED", REPORTED_SCALES, {"reference": 7, "optimized": 7, "xnnpack": 6}),
    ],
)
def test_rounding_twice_differs_from_the_real_product(name, layer, results):
    for target, want in results.items():
        (y,) = assert_matches_litert(*accumulating(name, *layer), target=target)
        assert y.item() == want, target


def test_each_unit_of_a_dense_layer_has_its_own_scale():
    # https://github.com/tensorflow/tflite-micro/pull/2602
    b = Builder()
    weights = b.constant(np.int8([[1], [1]]), scale=[1, 2])
    b.output(b.add("FULLY_CONNECTED", b.input([1, 1], "INT8", scale=1), weights))
    assert run(b, np.int8([[10]])).tolist() == [[10, 20]]


@pytest.mark.parametrize("bias", [(), (None,)])
def test_a_convolution_without_bias_pads_with_the_zero_point(bias):
    # https://github.com/apache/tvm/pull/4816
    b = Builder()
    x = b.input([1] * 4, "INT8", scale=1, zero_point=5)
    weights = b.constant(np.ones((1, 3, 3, 1), np.int8), scale=1)
    b.output(b.add("CONV_2D", x, weights, *bias, zero_point=0, **STRIDES))
    assert run(b, np.full([1] * 4, 6, np.int8)).item() == 1


def test_transpose_conv_pads_each_axis_by_itself():
    # https://github.com/tensorflow/tensorflow/pull/24151
    rng = np.random.default_rng(0)
    b = Builder()
    x = b.input([1, 50, 54, 3])
    weights = random_values(rng, [2, 3, 7, 3])
    b.output(b.add("TRANSPOSE_CONV", [1, 100, 108, 2], weights, x, like=x, stride_h=2, stride_w=2))
    assert_matches_litert(b.build(), random_values(rng, [1, 50, 54, 3]), atol=1e-4)


def test_a_transposed_constant_operand_lasts_from_call_to_call():
    # https://github.com/tensorflow/tensorflow/pull/46749
    # https://github.com/google-ai-edge/LiteRT/issues/8913
    matrix = np.float32([[1, 2], [3, 4]])
    b = Builder()
    product = b.add("BATCH_MATMUL", b.input([2, 2]), matrix, adj_y=True)
    b.output(product, b.add("BATCH_MATMUL", product, product))
    model = load_model(b.build(), backend="numpy")
    for _ in range(2):
        assert model.invoke(matrix)[0].tolist() == [[5, 11], [11, 25]]


def test_an_int16_dense_layer_reads_any_rank_as_rows():
    # https://github.com/tensorflow/tensorflow/issues/48959
    rng = np.random.default_rng(0)
    x = random_values(rng, [1, 30, 5], "INT16")
    b = Builder()
    weights = b.constant(random_values(rng, [4, 5], "INT8"), scale=0.003)
    b.output(b.add("FULLY_CONNECTED", b.input(x.shape, "INT16", scale=1), weights))
    (y,) = assert_matches_litert(b.build(), x)
    assert_same(run(b, x[0]), y)


def test_sums_beyond_the_precision_of_float32_stay_exact():
    b = Builder()
    x = b.input([1, 3001], "INT8", scale=1)
    weights = b.constant(np.full((1, 3001), 127, np.int8), scale=1)
    b.output(b.add("FULLY_CONNECTED", x, weights, b.constant([5 - 3001 * 127 * 127], scale=1)))
    assert run(b, np.full((1, 3001), 127, np.int8)).item() == 5


@pytest.mark.parametrize("target", IN_LITERT)
def test_sparse_int8_weights_match_litert(target):
    columns = ir.SparseDimension("SPARSE_CSR", 0, (0, 1, 1, 3, 4, 5, 7), (1, 0, 1, 0, 1, 0, 1))
    dimensions = ir.SparseDimension("DENSE", 6), columns, ir.SparseDimension("DENSE", 16)
    sparsity = ir.Sparsity((0, 1, 2), (1,), dimensions)
    for rng in rounds(target):
        b = Builder()
        x = b.input([40, 32], "INT8", scale=0.5, zero_point=3)
        stored = rng.integers(-2, 3, 7 * 16, np.int8).tobytes()
        weights = b.tensor([6, 32], "INT8", scale=0.25, data=stored, sparsity=sparsity)
        bias = b.constant(rng.integers(-99, 99, 6), "INT32", scale=0.125)
        b.output(b.add("FULLY_CONNECTED", x, weights, bias, shape=[40, 6], scale=1))
        assert_matches_litert(b.build(), random_values(rng, [40, 32], "INT8"), target=target)


@pytest.mark.parametrize("target", IN_LITERT)
@pytest.mark.parametrize("rows", [1, 4])
def test_shuffled_uint8_weights_match_litert(rows, target):
    for rng in rounds(rows):
        b = Builder()
        x = b.input([rows, 32], "UINT8", scale=0.02, zero_point=128)
        weights = b.constant(random_values(rng, [8, 32], "UINT8").clip(0, 127), scale=0.01, zero_point=128)
        bias = b.constant(rng.integers(-999, 999, 8), "INT32", scale=0.0002)
        outputs = b.tensor(None, "INT16", scale=0.003), b.tensor([rows, 32], "UINT8")
        b.operator("FULLY_CONNECTED", [x, weights, bias], outputs, weights_format="SHUFFLED4x16INT8")
        b.output(outputs[0])
        assert_matches_litert(b.build(), random_values(rng, [rows, 32], "UINT8"), target=target)


def test_circle_shuffled_float_weights():
    weights, x = np.arange(96, dtype=np.float32).reshape(32, 3), np.float32([[1, -2, 5]])
    stored = weights.reshape(2, 16, 3).transpose(0, 2, 1).reshape(32, 3)
    b = Builder("circle")
    b.output(b.add("FULLY_CONNECTED", b.input([1, 3]), stored, weights_format="SHUFFLED16x1FLOAT32"))
    assert_same(run(b, x), x @ weights.T)


def test_circle_dequantises_weights_and_leaves_the_input_alone():
    b = Builder("circle")
    weights = b.constant([[0, 15], [3, 4]], "UINT4", scale=[0.5, 2], zero_point=[8, 3])
    b.output(b.add("FULLY_CONNECTED", b.input([1, 2]), weights))
    assert run(b, np.float32([[1024, 0.25]])).tolist() == [[-4095.125, 0.5]]


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("type", ["INT8", "UINT8", "INT4", "UINT4"])
def test_a_float_dense_layer_subtracts_the_zero_points_that_litert_refuses(type, backend):
    b = Builder()
    weights = b.constant([[0, 7], [3, 4]], type, scale=[0.5, 2], zero_point=[0, 3])
    b.output(b.add("FULLY_CONNECTED", b.input([1, 2]), weights))
    x = np.float32([[1024, 0.25]])
    with pytest.raises(RuntimeError):
        run_litert(b.build(), x)
    assert load_model(b.build(), backend=backend).invoke(x)[0].tolist() == [[0.875, 0.5]]


def test_circle_weights_have_a_zero_point_for_each_channel():
    b = Builder("circle")
    x = b.input([1, 1, 1, 2], "UINT8", scale=1, zero_point=10)
    weights = b.constant(np.uint8([[[[7, 200]]]]), scale=[1, 2], zero_point=[4, 201], axis=3)
    b.output(b.add("DEPTHWISE_CONV_2D", x, weights, zero_point=100, **STRIDES))
    assert run(b, np.uint8([[[[12, 15]]]])).ravel().tolist() == [106, 90]


def blockwise(rng, block_size):
    b = Builder()
    x = b.input([3, 128])
    scales = b.constant(rng.uniform(0.01, 0.1, (8, 4)).astype(np.float16))
    weights = b.constant(random_values(rng, [8, 128], "INT4"), "INT4")
    b.output(b.add("FULLY_CONNECTED", x, weights, random_values(rng, [8])))
    model = b.build()
    details = {"scales": scales, "zero_points": -1, "block_size": block_size}
    quantization = ir.Quantization(details_type="BlockwiseQuantization", details=details)
    tensors = model.subgraphs[0].tensors
    tensors[weights] = dataclasses.replace(tensors[weights], quantization=quantization)
    return model


def test_blockwise_weights_match_litert():
    for rng in rounds("blockwise"):
        model, x = blockwise(rng, 32), random_values(rng, [3, 128])
        want = run_litert(model, x, resolver="optimized")  # the reference resolver has no such kernel
        assert_same(load_model(model, backend="numpy").invoke(x), want, 1e-5, 1e-4)


@pytest.mark.parametrize("block_size", [0, 48, 64])
def test_blocks_must_suit_the_weights_and_their_scales(block_size):
    with pytest.raises(ValidationError, match="blocks"):
        load_model(blockwise(np.random.default_rng(0), block_size), backend="numpy")


def test_int8_matrices_can_give_their_plain_int32_sums():
    rng = np.random.default_rng(0)
    b = Builder()
    left, right = b.input([2, 3, 50], "INT8", scale=1), b.input([4, 50], "INT8", scale=1)
    b.output(b.add("BATCH_MATMUL", left, right, type="INT32", adj_y=True))
    assert_matches_litert(
        b.build(), random_values(rng, [2, 3, 50], "INT8"), random_values(rng, [4, 50], "INT8")
    )

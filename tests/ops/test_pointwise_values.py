"""Element-wise operators and reductions on chosen values: known faults, and what LiteRT cannot run."""

import math

import ml_dtypes
import numpy as np
import pytest

from tests.support.oracle import assert_matches_litert, assert_same
from tests.support.pointwise import one_operator
from tflparse import Builder, ir
from tflrun import load_model

NAN, INF = np.nan, np.inf


def run(name, *arrays, **keywords):
    model, *inputs = one_operator(name, *arrays, **keywords)
    return load_model(model, backend="numpy").invoke(*inputs)[0]


def run_with_litert(name, *arrays, **keywords):
    return assert_matches_litert(*one_operator(name, *arrays, **keywords))[0]


def floats(values):
    return np.array(values, np.float32)


def test_integer_floor_division_does_not_truncate():
    # https://github.com/onnx/tensorflow-onnx/issues/2174
    a, b = np.int32([-3, -7, -10]), np.int32([3])
    assert run_with_litert("FLOOR_DIV", a, b).tolist() == [-1, -3, -4]
    assert run_with_litert("DIV", a, b).tolist() == [-1, -2, -3]


@pytest.mark.parametrize(("name", "want"), [("ARG_MAX", [0, 1, 0, 1]), ("ARG_MIN", [2, 1, 0, 1])])
def test_the_position_of_an_extreme_is_not_that_of_a_nan(name, want):
    # https://github.com/tensorflow/tensorflow/issues/118532
    x = floats([[5, NAN, 3], [NAN, 7, NAN], [NAN, NAN, NAN], [NAN, -INF, -INF]])
    assert run_with_litert(name, x, 1, output={"type": "INT32"}, output_type="INT32").tolist() == want


def test_reduce_max_skips_nan():
    # https://github.com/tensorflow/tensorflow/issues/120298
    assert run_with_litert("REDUCE_MAX", floats([7, NAN, 4, 9, 2]), [0]) == 9


@pytest.mark.parametrize("name", ["MAXIMUM", "MINIMUM"])
def test_only_the_second_operand_of_an_extremum_passes_nan_on(name):
    assert_same(run_with_litert(name, floats([NAN, 1]), floats([2, NAN])), floats([2, NAN]))


def test_a_scalar_constant_without_a_shape_broadcasts():
    model, x = one_operator("MUL", floats([1, 2]), 3.0)
    model.subgraphs[0].tensors[1].has_rank = False
    assert assert_matches_litert(model, x)[0].tolist() == [3, 6]


def test_nothing_is_clamped_without_an_activation():
    assert_same(run("DIV", floats([0, 1, -1]), floats([0])), floats([NAN, INF, -INF]))
    assert_same(run("ADD", floats([3e38]), floats([3e38])), floats([INF]))


def test_quantize_rounds_halves_away_from_zero_and_saturates():
    x = floats([0.5, -0.5, 1.5, 2.5, 0.49999997, 1e30, -INF, NAN])
    assert run("QUANTIZE", x, output={"type": "INT8", "scale": 1}).tolist() == [
        1,
        -1,
        2,
        3,
        0,
        127,
        -128,
        -128,
    ]


@pytest.mark.parametrize(
    ("type", "want"), [("INT4", [-8, 1, 7]), ("UINT4", [0, 1, 15]), ("INT2", [-2, 1, 1])]
)
def test_quantize_saturates_to_packed_types(type, want):
    assert run("QUANTIZE", floats([-99, 1, 99]), output={"type": type, "scale": 1}).tolist() == want


def test_quantize_per_channel():
    output = {"type": "INT8", "scale": [1, 0.5], "zero_point": [0, 3], "axis": 0}
    assert run_with_litert("QUANTIZE", floats([[1, 2], [1, 2]]), output=output).tolist() == [[1, 2], [5, 7]]


@pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
)
def test_narrow_floats_convert_both_ways(dtype):
    x = floats([-1.5, 0, 0.25, 12])
    assert_same(run("CAST", x, output={"type": dtype}), x.astype(dtype))
    for name in ("CAST", "DEQUANTIZE"):
        assert_same(run(name, x.astype(dtype), output={"type": "FLOAT32"}), x)


@pytest.mark.parametrize(
    ("kind", "details", "want"),
    [
        ("BlockwiseQuantization", {"block_size": 2}, [[1, 2, 4, 6], [-3, -6, -8, -12]]),
        (
            "MultiAxisQuantization",
            {"block_size": 0, "quantized_dimensions": (1,)},
            [[1, 2, 9, 20], [-1, -6, -9, -12]],
        ),
    ],
)
def test_dequantize_with_a_tensor_of_scales(kind, details, want):
    builder = Builder()
    weights = builder.constant([[1, 2, 3, 4], [-1, -2, -3, -4]], "INT4")
    scales, zero_points = builder.constant([1, 2, 3, 4], "FLOAT16"), builder.constant([0, 1, 0, -1], "INT8")
    builder.output(builder.add("DEQUANTIZE", weights, type="FLOAT32"))
    model = builder.build()
    details = {"scales": scales, "zero_points": zero_points, **details}
    model.subgraphs[0].tensors[weights].quantization = ir.Quantization(details_type=kind, details=details)
    assert load_model(model).invoke()[0].tolist() == want


def test_gelu_is_accurate_far_into_its_tail():
    x = np.linspace(-9, 9, 70_001, dtype=np.float32)
    want = floats([value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()])
    assert_same(run("GELU", x), want, rtol=5e-6)
    assert_same(run("GELU", floats([-INF, INF, NAN])), floats([0, INF, NAN]))


def test_logistic_saturates_without_overflow():
    assert_same(run("LOGISTIC", floats([-INF, -200, 0, 200, INF])), floats([0, 0, 0.5, 1, 1]))


def test_a_long_flat_row_has_a_quantised_softmax():
    # LiteRT aborts once the exponentials add up to 512.
    output = {"scale": 1 / 256, "zero_point": -128}
    got = run("SOFTMAX", np.zeros(5000, np.int8), inputs=[{"scale": 0.1}], output=output, beta=1.0)
    assert set(got.tolist()) == {-128}


def test_quantised_comparisons_with_large_scales_compare_the_real_values():
    inputs = [{"scale": 2}, {"scale": 4, "zero_point": 1}]
    got = run("LESS", np.int8([1, 2, 3]), np.int8([2]), inputs=inputs, output={"type": "BOOL"})
    assert got.tolist() == [True, False, False]


def test_a_tiny_quantised_quotient_is_zero():
    # LiteRT shifts by more than 31 bits here, and gives noise.
    inputs, output = [{"scale": 2**-12}] * 2, {"scale": 0.002}
    assert run("DIV", np.int16([-1, 5352]), np.int16([-5352]), inputs=inputs, output=output).tolist() == [
        0,
        -500,
    ]


def test_strings_compare_by_content():
    a, b = np.array([b"a", b"a\0", b""], object), np.array([b"a"], object)
    assert run("EQUAL", a, b, output={"type": "BOOL"}).tolist() == [True, False, False]


def test_prelu_takes_a_slope_quantised_per_channel():
    inputs = [{"scale": 1}, {"scale": [0.5, 0.25], "axis": 0}]
    assert run("PRELU", np.int16([[-8, -8], [4, 4]]), np.int16([1, -1]), inputs=inputs).tolist() == [
        [-4, 2],
        [4, 4],
    ]


def test_the_output_of_an_unfused_lstm_cell_multiplies_to_8_bits():
    a, b = np.int16([16384, -32768, 1234]), np.int16([16384, -32768, -20000])
    output = {"type": "INT8", "scale": 1 / 128}
    assert run_with_litert("MUL", a, b, inputs=[{"scale": 2**-15}] * 2, output=output).tolist() == [
        32,
        127,
        -3,
    ]


def test_instance_norm_finds_the_channels_by_rank():
    x, gamma, beta = floats([[[1, 3], [0, 8]]]), [2.0, 3.0], [0.0, 1.0]
    want = floats([[[-2, 2], [-2, 4]]])
    assert_same(run("INSTANCE_NORM", x, gamma, beta, format="circle", epsilon=1e-12), want)
    last = run(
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
    assert_same(run("RMS_NORM", zeros, [1.0], format="circle"), zeros)
    assert_same(run("INSTANCE_NORM", zeros, [1.0], [2.0], format="circle"), zeros + 2)


def test_rms_norm_in_float_and_quantised():
    assert_same(
        run("RMS_NORM", floats([[1, -7]]), [5.0, 10.0], format="circle", epsilon=75.0), floats([[0.5, -7]])
    )
    inputs = [{"scale": 0.5}, {"scale": 5}]
    got = run(
        "RMS_NORM", np.int16([[2, -14]]), np.int16([1, 2]), inputs=inputs, format="circle", epsilon=75.0
    )
    assert got.tolist() == [[1, -14]]


@pytest.mark.parametrize(("mode", "turned"), [("GPT_NEOX", [-3, -4, 1, 2]), ("GPT_J", [-2, 1, -4, 3])])
def test_rope_uses_the_angle_of_each_position(mode, turned):
    x = floats([[[[1, 2, 3, 4], [1, 2, 3, 4]]]])
    sin = floats([[[[0] * 4, [1] * 4]]])
    assert run("ROPE", x, sin, 1 - sin, format="circle", mode=mode).tolist() == [[[[1, 2, 3, 4], turned]]]


@pytest.mark.parametrize(
    ("name", "want"),
    [("SUM", 0), ("MEAN", NAN), ("REDUCE_PROD", 1), ("REDUCE_MAX", np.finfo(np.float32).min)],
)
def test_reductions_of_nothing(name, want):
    assert_same(run_with_litert(name, np.zeros((2, 0), np.float32), [1]), floats([want, want]))

"""QUANTIZE and DEQUANTIZE on chosen values."""

import ml_dtypes
import numpy as np
import pytest

from tests.support.oracle import assert_same
from tests.support.pointwise import run_operator, run_with_litert
from tflparse import Builder, ir, serialize
from tflrun import load_model


def test_quantize_rounds_halves_away_from_zero_and_saturates():
    x = np.float32([0.5, -0.5, 1.5, 2.5, 0.49999997, 1e30, -np.inf, np.nan])
    assert run_operator("QUANTIZE", x, output={"type": "INT8", "scale": 1}).tolist() == [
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
    assert (
        run_operator("QUANTIZE", np.float32([-99, 1, 99]), output={"type": type, "scale": 1}).tolist() == want
    )


def test_quantize_per_channel():
    output = {"type": "INT8", "scale": [1, 0.5], "zero_point": [0, 3], "axis": 0}
    assert run_with_litert("QUANTIZE", np.float32([[1, 2], [1, 2]]), output=output).tolist() == [
        [1, 2],
        [5, 7],
    ]


@pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
)
def test_narrow_floats_convert_both_ways(dtype):
    x = np.float32([-1.5, 0, 0.25, 12])
    assert_same(run_operator("CAST", x, output={"type": dtype}), x.astype(dtype))
    for name in ("CAST", "DEQUANTIZE"):
        assert_same(run_operator(name, x.astype(dtype), output={"type": "FLOAT32"}), x)


@pytest.mark.parametrize(
    ("kind", "details", "want"),
    [
        ("BlockwiseQuantization", {"block_size": 2}, [[1, 2, 4, 6], [-3, -6, -8, -12]]),
        ("MultiAxisQuantization", {"quantized_dimensions": (1,)}, [[1, 2, 9, 20], [-1, -6, -9, -12]]),
    ],
)
def test_dequantize_with_a_tensor_of_scales(kind, details, want):
    builder = Builder()
    builder.constant([1, 2, 3, 4], "FLOAT16")  # the scales: a field that is left out is 0
    zero_points = builder.constant([0, 1, 0, -1], "INT8")
    weights = builder.constant([[1, 2, 3, 4], [-1, -2, -3, -4]], "INT4")
    builder.output(builder.add("DEQUANTIZE", weights, type="FLOAT32"))
    model = builder.build()
    details = {"zero_points": zero_points, **details}
    model.subgraphs[0].tensors[weights].quantization = ir.Quantization(details_type=kind, details=details)
    for source in (model, serialize(model)):
        assert load_model(source, backend="numpy").invoke()[0].tolist() == want
    model.subgraphs[0].tensors[weights].quantization = ir.Quantization(details=details | {"scales": 0})
    assert load_model(model, backend="numpy").invoke()[0].tolist() == want  # with no kind named

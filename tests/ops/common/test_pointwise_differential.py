"""Random models of element-wise operators and reductions, against the runtime of each target."""

import numpy as np
import pytest

from tests.support.oracle import (
    WITH_ORACLES,
    assert_calls_match_litert,
    assert_matches_litert,
    random_values,
    rounds,
)
from tests.support.pointwise import COMPARISONS, QUANTIZED, RECIPES, one_operator, random_model
from tflrun.targets import is_matched

# The types that LiteRT runs.
TYPES = {
    "ADD MUL MAXIMUM MINIMUM": "FLOAT32 FLOAT16 INT8 UINT8 INT16 INT32 INT64",
    "SUB SUM MEAN": "FLOAT32 INT8 UINT8 INT16 INT32 INT64",
    "DIV": "FLOAT32 INT8 UINT8 INT16 INT32",
    "FLOOR_DIV ABS": "FLOAT32 INT8 INT16 INT32",
    "FLOOR_MOD REDUCE_PROD": "FLOAT32 INT8 INT16 INT32 INT64",
    "SQUARED_DIFFERENCE": "FLOAT32 INT8 INT32",
    "POW ADD_N": "FLOAT32 INT32",
    "ATAN2": "FLOAT32 FLOAT16 FLOAT64",
    "BITWISE_XOR RIGHT_SHIFT": "INT8 UINT8 INT16 UINT16 INT32 UINT32",
    "LOGICAL_AND LOGICAL_OR LOGICAL_NOT REDUCE_ANY REDUCE_ALL REDUCE_PROD SUM EQUAL NOT_EQUAL": "BOOL",
    COMPARISONS: "FLOAT32 FLOAT16 INT8 UINT8 INT16 INT32 INT64",
    "RELU RELU6 LEAKY_RELU PRELU": "FLOAT32 INT8 UINT8 INT16",
    "RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH LOG_SOFTMAX L2_NORMALIZATION": "FLOAT32 INT8 UINT8",
    "LOGISTIC TANH SOFTMAX": "FLOAT32 FLOAT16 INT8 UINT8 INT16",
    "GELU": "FLOAT32 FLOAT16 INT8 UINT8 INT16",
    "ELU": "FLOAT32 INT8",
    "EXP LOG SQRT RSQRT": "FLOAT32 INT8 INT16",
    "NEG": "FLOAT32 FLOAT16 INT8 INT16 INT32 INT64",
    "SIGN": "FLOAT32 FLOAT64 INT32",
    "SIN COS FLOOR ROUND": "FLOAT32 FLOAT16",
    "SQUARE CEIL FAKE_QUANT": "FLOAT32",
    "REAL IMAG COMPLEX_ABS": "COMPLEX64 COMPLEX128",
    "MUL": "COMPLEX64",
    "REDUCE_MAX REDUCE_MIN": "FLOAT32 INT8 UINT8 INT16 INT32 INT64 BOOL",
    "ARG_MAX ARG_MIN": "FLOAT32 INT8 UINT8 INT32 BOOL",
    "CUMSUM": "FLOAT32 INT32 INT64",
    "QUANTIZE": "FLOAT32 FLOAT16 INT8 UINT8 INT16 INT32",
    "DEQUANTIZE": "FLOAT16 INT8 UINT8 INT16",
    "CAST": "FLOAT32 FLOAT16 FLOAT64 INT8 UINT8 INT16 UINT16 INT32 UINT32 INT64 BOOL COMPLEX64",
    "BITCAST": "FLOAT32 INT8 INT16 UINT32 INT64",
}
CASES = [(name, type) for names, types in TYPES.items() for name in names.split() for type in types.split()]
# Every claim that the table of targets makes about these operators.
CLAIMS = [
    (target, name, type)
    for target in WITH_ORACLES[1:]
    for name in RECIPES
    for type in (*QUANTIZED, "INT32", "FLOAT32")
    if is_matched(target, name, type)
]
BROADCASTS = [
    [(500, 31), (500, 31)],
    [(500, 31), (31,)],
    [(500, 1), (500, 31)],
    [(20, 1, 31), (25, 31)],
    [(9, 1, 9, 1), (9, 1, 19)],
]


@pytest.mark.parametrize(("name", "type"), CASES)
def test_the_reference_kernels(name, type):
    tolerance = 2e-3 if type == "FLOAT16" and name != "CAST" else 1e-5
    for rng in rounds((name, type)):
        assert_matches_litert(*random_model(rng, name, type), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("target", "name", "type"), CLAIMS)
def test_the_other_targets(target, name, type):
    for rng in rounds((target, name, type)):
        assert_matches_litert(*random_model(rng, name, type, target), rtol=0, atol=0, target=target)


@pytest.mark.parametrize("target", WITH_ORACLES[1:])
@pytest.mark.parametrize("name", ["SUB", "MUL", "DIV", "SQUARED_DIFFERENCE", "MAXIMUM", "LESS"])
def test_plain_integers_are_the_same_under_every_target(name, target):
    for rng in rounds((name, target)):
        assert_matches_litert(*random_model(rng, name, "INT32", target), target=target)


def test_xnnpack_declines_a_mean_over_axes_that_are_fed():
    x = random_values(np.random.default_rng(0), (4, 2, 2, 40), "INT8")
    assert_matches_litert(*one_operator("MEAN", x, np.int32([1]), inputs=[{"scale": 0.5}]), target="xnnpack")


@pytest.mark.parametrize("name", ["DEQUANTIZE", "LEAKY_RELU", "ADD"])
@pytest.mark.parametrize(("shape", "axis"), [((1, 1, 1, 1, 1, 8, 64), 0), ((8, 1, 64), 1)])
def test_xnnpack_declines_high_ranks_and_a_lone_scale_on_another_axis(name, shape, axis):
    x = random_values(np.random.default_rng(0), shape, "INT8")
    inputs = [{"scale": 0.03, "zero_point": 7, "axis": axis}] * 2
    output = {"type": "FLOAT32"} if name == "DEQUANTIZE" else {"scale": 0.1}
    operands, options = (
        [x, x[..., ::-1]][: 1 + (name == "ADD")],
        {"alpha": 0.3} if name == "LEAKY_RELU" else {},
    )
    model = one_operator(name, *operands, inputs=inputs, output=output, **options)
    assert_matches_litert(*model, rtol=0, atol=0, target="xnnpack")


@pytest.mark.parametrize(
    ("target", "name", "type"),
    [claim for claim in CLAIMS if claim[1] in ("ADD", "MUL") and claim[2] in QUANTIZED],
)
def test_ties_under_each_kind_of_broadcast(target, name, type):
    rng = np.random.default_rng(0)
    inputs, output = [{"scale": 0.03}, {"scale": 0.05}], {"scale": 0.1}
    for shapes in BROADCASTS:
        operands = [random_values(rng, shape, type) for shape in shapes]
        assert_matches_litert(*one_operator(name, *operands, inputs=inputs, output=output), target=target)


@pytest.mark.parametrize("name", ["ADD", "MUL", "DIV", "SQUARED_DIFFERENCE", "PRELU", "LESS"])
def test_results_stay_the_same_once_a_table_of_all_pairs_takes_over(name):
    for rng in rounds(name):
        model, *inputs = random_model(rng, name, "INT8")
        assert_calls_match_litert(model, [inputs] * 20)


@pytest.mark.parametrize("target", ["reference", "micro"])
@pytest.mark.parametrize("name", ["RELU", "ABS", "LEAKY_RELU", "ADD", "SUB", "MUL"])
def test_scales_are_divided_in_float64(name, target):
    # In float32, some of these results would be one off.
    x = np.arange(-32768, 32768).astype(np.int16)
    operands = [x, np.full_like(x, 101)] if name in ("ADD", "SUB", "MUL") else [x]
    options = {"alpha": 0.77} if name == "LEAKY_RELU" else {}
    inputs = [{"scale": 0.8184808}, {"scale": 0.00623}]
    model = one_operator(name, *operands, inputs=inputs, output={"scale": 0.6348934}, **options)
    assert_matches_litert(*model, target=target)

"""Element-wise operators on chosen values: known faults, and what LiteRT cannot run."""

import numpy as np
import pytest

import tflparse
from tests.support.cases import Case, Fed
from tests.support.oracle import assert_matches_litert, assert_same
from tests.support.pointwise import one_operator, run_operator, run_with_litert


def test_integer_floor_division_does_not_truncate():
    # https://github.com/onnx/tensorflow-onnx/issues/2174
    a, b = np.int32([-3, -7, -10]), np.int32([3])
    assert run_with_litert("FLOOR_DIV", a, b).tolist() == [-1, -3, -4]
    assert run_with_litert("DIV", a, b).tolist() == [-1, -2, -3]


@pytest.mark.parametrize("name", ["MAXIMUM", "MINIMUM"])
def test_only_the_second_operand_of_an_extremum_passes_nan_on(name):
    assert_same(
        run_with_litert(name, np.float32([np.nan, 1]), np.float32([2, np.nan])), np.float32([2, np.nan])
    )


def test_the_sign_of_nan_is_nan():
    assert_same(run_with_litert("SIGN", np.float32([np.nan, -3, -0.0, 2])), np.float32([np.nan, -1, 0, 1]))


def test_options_count_without_the_name_of_their_table():
    b = tflparse.Builder()
    x, y = (b.input([1], "INT16", scale=scale) for scale in (1.0, 0.5))
    b.output(b.add("ADD", x, y, pot_scale_int16=True))
    model = b.build()
    model.subgraphs[0].operators[0].options_type = ""
    # 2 - 0.5 is 1 where the half is rounded first.
    assert assert_matches_litert(model, np.int16([2]), np.int16([-1]))[0].tolist() == [1]


def test_a_scalar_constant_without_a_shape_broadcasts():
    model, x = one_operator("MUL", np.float32([1, 2]), 3.0)
    model.subgraphs[0].tensors[1].has_rank = False
    assert assert_matches_litert(model, x)[0].tolist() == [3, 6]


def test_nothing_is_clamped_without_an_activation():
    assert_same(
        run_operator("DIV", np.float32([0, 1, -1]), np.float32([0])), np.float32([np.nan, np.inf, -np.inf])
    )
    assert_same(run_operator("ADD", np.float32([3e38]), np.float32([3e38])), np.float32([np.inf]))


def test_quantised_comparisons_with_large_scales_compare_the_real_values():
    inputs = [{"scale": 2}, {"scale": 4, "zero_point": 1}]
    got = run_operator("LESS", np.int8([1, 2, 3]), np.int8([2]), inputs=inputs, output={"type": "BOOL"})
    assert got.tolist() == [True, False, False]


def test_a_tiny_quantised_quotient_is_zero():
    # LiteRT shifts by more than 31 bits here, and gives noise.
    inputs, output = [{"scale": 2**-12}] * 2, {"scale": 0.002}
    assert run_operator(
        "DIV", np.int16([-1, 5352]), np.int16([-5352]), inputs=inputs, output=output
    ).tolist() == [
        0,
        -500,
    ]


def test_strings_compare_by_content():
    a, b = np.array([b"a", b"a\0", b""], object), np.array([b"a"], object)
    assert run_operator("EQUAL", a, b, output={"type": "BOOL"}).tolist() == [True, False, False]


def test_the_output_of_an_unfused_lstm_cell_multiplies_to_8_bits():
    a, b = np.int16([16384, -32768, 1234]), np.int16([16384, -32768, -20000])
    output = {"type": "INT8", "scale": 1 / 128}
    assert run_with_litert("MUL", a, b, inputs=[{"scale": 2**-15}] * 2, output=output).tolist() == [
        32,
        127,
        -3,
    ]


def test_a_bitcast_takes_and_gives_truth_values():
    flags = Fed([[True, False], [True, True]])
    assert Case("BITCAST", flags, outputs=[{"type": "INT16"}]).assert_matches_litert()[0].tolist() == [1, 257]
    (result,) = Case("BITCAST", Fed(np.int16([2, -1])), outputs=[{"type": "BOOL"}]).run()
    assert result.view(np.uint8).tolist() == [[1, 0], [1, 1]]

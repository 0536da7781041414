import random
import re

import numpy as np
import pytest

import tflparse
from tests.support import corpus, mutations
from tests.support.oracle import LiteRT
from tflparse import Builder, InputError, TflError, ir
from tflparse.builder.operators import make_operator
from tflrun import check_model, inspect_model, load_model
from tflrun.tools.checking.runtimes import litert_table

INT8, FLOAT = corpus.FIXTURES / "digits_int8.tflite", corpus.FIXTURES / "digits_float.tflite"


def errors(model, runtime=None):
    report = check_model(model, runtime)
    found = [problem for problem in report.problems if problem.severity == "error"]
    assert report.ok == (not found)
    return found


@pytest.mark.parametrize("runtime", [None, "micro", "litert"])
@pytest.mark.parametrize("path", [INT8, FLOAT])
def test_a_sound_model_has_no_problems(path, runtime):
    assert check_model(path, runtime).problems == []


@pytest.mark.parametrize(
    ("tensor", "changes", "operator", "message"),
    [
        (2, {"scale": (1.0,) * 12}, 0, "but input scale x weight scale is .* 12 of 12 are wrong"),
        (2, {"zero_point": (3000,) * 12}, 0, "a bias must have the zero point 0, not 3000"),
        (1, {"zero_point": (1,) * 12}, 0, "INT8 weights must have the zero point 0"),
        (1, {"zero_point": (0, 0)}, 0, "12 scales, but 2 zero points"),
        (1, {"scale": (1.0,) * 5, "zero_point": (0,)}, 0, "5 scales along axis 0, but its shape is"),
        (4, {"quantized_dimension": 0}, 1, "12 scales along axis 0"),
        (4, {"quantized_dimension": 9}, 1, "12 scales along axis 9"),
        (0, {"zero_point": (128,)}, 0, "zero point 128 is outside INT8's range"),
        (0, {"scale": (0.0,)}, 0, "its scale is 0.* flatc"),
        (0, {"scale": (-1.0,)}, 0, "positive and finite"),
        (0, {"scale": (float("nan"),)}, 0, "positive and finite"),
        (13, {"scale": (0.0039,)}, 5, "must be 1/256 .* not 0.0039$"),
        (13, {"scale": (0.5,)}, 5, "must be 1/256 .* not 0.5$"),
        (13, {"zero_point": (0,)}, 5, "zero point must be -128, not 0"),
        (9, {"zero_point": (5,)}, 3, "does not rescale"),
    ],
)
def test_broken_quantization_is_told_once(tensor, changes, operator, message):
    model = tflparse.parse(INT8)
    for name, value in changes.items():
        setattr(model.subgraphs[0].tensors[tensor].quantization, name, value)
    (problem,) = errors(model)
    assert (problem.operator, problem.tensor) == (operator, tensor)
    assert problem.tensor_name == model.subgraphs[0].tensors[tensor].name
    assert re.search(message, problem.message)


def test_scales_cut_to_six_decimals():
    model = tflparse.parse(INT8)
    for tensor in model.subgraphs[0].tensors:
        if tensor.quantization:
            tensor.quantization.scale = tuple(
                float(np.float32(round(s, 6))) for s in tensor.quantization.scale
            )
    assert any("no scale has over six decimals" in each.message for each in check_model(model).problems)
    assert any(each.tensor == 13 and "flatc" in each.message for each in check_model(model).problems)


@pytest.mark.parametrize(
    ("tensor", "factor", "shift", "severity"),
    [
        *[(2, 1.01, 0, None), (2, 1.05, 0, "warning"), (2, 2, 0, "error"), (2, 1, 1, "warning")],  # a bias
        *[(13, 0.99994, 0, "warning"), (13, 1.1, 0, "error")],  # SOFTMAX's output
        *[(9, 1, 1, "warning"), (9, 1.002, 0, "warning"), (9, 1.1, 0, "error")],  # RESHAPE's input
    ],
)
def test_a_breach_of_the_specification_is_an_error_only_if_it_matters(tensor, factor, shift, severity):
    model = tflparse.parse(INT8)
    stored = model.subgraphs[0].tensors[tensor].quantization
    stored.scale = tuple(scale * factor for scale in stored.scale)
    stored.zero_point = tuple(point + shift for point in stored.zero_point)
    assert min((each.severity for each in check_model(model).problems), default=None) == severity


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_zero_point_that_litert_applies_is_no_error(is_stored):
    b, quantization = Builder(), {"scale": 1.0, "zero_point": -3}
    x, values = b.input([1, 2], "INT8", scale=1.0), np.int8([[0, 1]])
    key = b.constant(values, **quantization) if is_stored else b.input([1, 2], "INT8", **quantization)
    b.output(b.add("FULLY_CONNECTED", x, key, None, shape=[1, 1]))
    assert LiteRT(b.build()).invoke(np.int8([[1, 2]]), *[values][is_stored:]) == [11]
    assert [each.severity for each in check_model(b.build()).problems] == ["warning"] * is_stored


@pytest.mark.parametrize(("bias", "is_sound"), [(0, True), (1, False)])
def test_only_a_bias_of_zeros_suits_layers_of_different_scales(bias, is_sound):
    b = Builder()
    x = b.input([1, 1], "INT8", scale=0.5)
    shared = b.constant([bias], scale=0.5)
    b.output(*(b.add("FULLY_CONNECTED", x, b.constant([[1]], "INT8", scale=s), shared) for s in (1, 2)))
    assert check_model(b.build()).ok == is_sound


def test_every_problem_at_once():
    b = Builder()
    x = b.input([2, 3])
    y = b.add("ADD", x, np.ones(4, "f"), shape=[2, 3])
    y = b.add("CUSTOM:Mystery", y, 77, shape=[2, 3])
    y = b.add("RELU", y, type="INT32", shape=[2, 3])
    short = [b.tensor([9], data=b"1234") for _ in range(2)]
    b.output(y, b.add("MUL", *short), b.add("ABS", b.tensor([2])), 88)
    b.signature("main", {"x": 99}, {})
    other = b.subgraph()
    other.output(other.add("RESHAPE", other.input([4]), [5]))
    found = errors(b.build())
    wanted = [
        (0, None, "as tensor #99, which does not exist"),
        (0, None, "there is no tensor #88"),
        (0, 0, "do not broadcast"),
        (0, 1, "there is no tensor #77"),
        (0, 2, "INT32"),
        (0, 3, "its buffer has 4 bytes"),
        (0, 3, "its buffer has 4 bytes"),
        (0, 4, "it has no data"),
        (1, 0, "5"),
    ]
    assert [(each.subgraph, each.operator) for each in found] == [each[:2] for each in wanted]
    assert all(text in each.message for each, (*_, text) in zip(found, wanted, strict=True))


def test_a_called_subgraph_is_checked_on_the_shapes_of_the_call():
    b = Builder()
    callee = b.subgraph()
    callee.output(callee.add("ADD", callee.input([4]), np.ones(4, "f")))
    b.output(b.add("CALL", b.input([3]), subgraph=callee.index))
    assert [(each.subgraph, each.operator_name) for each in errors(b.build())] == [(1, "ADD")]


def test_endless_recursion_is_an_error():
    b = Builder()
    b.output(b.add("CALL", b.add("CALL", b.input([3]), subgraph=0), subgraph=0))
    assert {each.kind for each in errors(b.build())} == {"limit"}


@pytest.mark.parametrize(("shape", "is_sound"), [([-1, 4], True), ([-1, 7], False)])
def test_a_dynamic_size_is_blamed_only_if_other_sizes_fail_too(shape, is_sound):
    b = Builder()
    b.output(b.add("RESHAPE", b.input([1, -1]), shape))
    report = check_model(b.build())
    assert report.ok == is_sound and len(report.problems) == 1


def test_what_tflrun_tolerates_and_litert_does_not():
    b = Builder()
    x, between, y = b.input([2]), b.tensor([5]), b.tensor([2])
    b.operator("ABS", [between], [y])
    b.operator("NEG", [x], [between])
    b.output(y)
    model = b.build()
    model.subgraphs[0].tensors[y].buffer = 9
    report = check_model(model)
    assert report.ok and [each.operator for each in report.problems] == [0, 1]
    assert "declared [5], but its shape is [2]" in report.problems[1].message
    assert [each.tensor for each in errors(model, "litert")] == [y, between]
    assert any("infers no shapes" in each.message for each in errors(model, "micro"))


@pytest.mark.parametrize("type", ["INT8", "UINT8"])
def test_concatenation_that_rescales(type):
    b = Builder()
    b.output(b.add("CONCATENATION", b.input([1], type, scale=1), b.input([1], type, scale=2)))
    assert check_model(b.build()).ok
    assert [each.tensor for each in errors(b.build(), "litert")] == ([1] if type == "INT8" else [])


def test_litert_versions_and_missing_operators():
    model = tflparse.parse(INT8)
    assert check_model(model, "litert").versions["CONV_2D"] == 3
    operators = model.subgraphs[0].operators
    operators[0].version, operators[1].version = 1, 99
    operators[2].name, operators[2].custom_code = "CUSTOM", "FlexMaxPool"
    report = check_model(model, "litert")
    assert [(each.version, each.supported) for each in report.operators[:3]] == [
        (3, True),
        (99, False),
        (2, False),
    ]
    assert "came with version 3" in report.problems[0].message
    assert "Flex delegate" in report.operators[2].reason


def test_newest_versions_are_those_that_litert_resolves():
    def resolves(name, version):
        operator = make_operator(name, {}, "tflite")
        operator.version = version
        try:
            LiteRT(ir.Model(subgraphs=[ir.Subgraph(operators=[operator])], buffers=[b""]), "optimized")
        except (ValueError, RuntimeError) as error:
            return "Didn't find op" not in str(error)
        return True

    for name, newest in litert_table.NEWEST_VERSIONS.items():
        if not name.startswith("CUSTOM"):
            assert resolves(name, newest) and not resolves(name, newest + 1), name


def test_micro_resolver_and_refusals():
    b = Builder()
    x = b.input([1, 4], "UINT8", scale=1)
    y = b.add("DEQUANTIZE", b.add("RELU", x, shape=[1, 4]), type="FLOAT32", shape=[1, 4])
    y = b.add("FULLY_CONNECTED", y, b.constant(np.ones((4, 4), "i1"), scale=1), shape=[1, 4])
    b.output(b.add("CUMSUM", b.add("GELU", y, shape=[1, 4]), np.array(0, "i4"), shape=[1, 4]))
    report = check_model(b.build(), "micro")
    assert [each.name for each in report.operators if not each.supported] == [
        "RELU",
        "FULLY_CONNECTED",
        "GELU",
    ]
    assert report.resolver == [
        "tflite::MicroMutableOpResolver<4> resolver;",
        *(f"resolver.Add{name}();" for name in ("CumSum", "Dequantize", "FullyConnected", "Relu")),
    ]


def test_unknown_runtime():
    with pytest.raises(InputError, match="nnapi, micro, litert"):
        check_model(INT8, "coreml")


def test_real_networks_raise_no_false_alarm():
    for case in corpus.cases("models"):
        is_for_micro = case.name.startswith("tflm_") and "vela" not in case.name
        assert errors(case.model) == [], case.name
        assert not is_for_micro or errors(case.model, "micro") == [], case.name


def test_litert_takes_what_it_was_seen_to_run():
    for case in corpus.cases("ops"):
        assert errors(case.model, "litert") == [], case.name


def test_mutated_models_are_reviewed_and_none_that_fails_to_load_passes():
    rng = random.Random(5)
    for _ in range(150):
        try:
            model = tflparse.parse(mutations.mutated_model(rng, INT8.read_bytes()))
        except TflError:
            continue
        inspect_model(model)
        report = check_model(model, rng.choice([None, "nnapi", "micro", "litert", "gpu"]))
        try:
            load_model(model, backend="numpy")
        except tflparse.ValidationError:
            assert not report.ok
        except TflError:
            assert report.problems


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("cast_float32_to_int64", "the output must be"),
        ("conv_2d_i16w4", "INT16 input with INT4 weights"),
        ("fully_connected_i8w4", "cannot be per-channel"),
        ("fully_connected_sparse_1x4_f32", "no sparse tensors"),
        ("quantize_per_channel_i8", "cannot be per-channel"),
        ("add_int16", "must be quantised"),
        ("reshape_str", "no STRING tensors"),
        ("transpose_rank6_f32", "at most 5"),
        ("transpose_negative_axes_f32", "negative"),
        ("strided_slice_bounds_are_inputs_f32", "stored constant"),
        ("strided_slice_raw_ellipsis_f32", "ellipsis_mask"),
        ("unidirectional_sequence_lstm_projection_clip_f32", "projection"),
    ],
)
def test_what_micro_lacks_within_an_operator(name, reason):
    assert any(reason in each.message for each in errors(corpus.case("ops", name).model, "micro"))


def test_a_loaded_model_serves_as_a_source():
    model = load_model(INT8)
    assert check_model(model, "micro") == check_model(INT8, "micro")
    assert inspect_model(model).macs == inspect_model(INT8).macs

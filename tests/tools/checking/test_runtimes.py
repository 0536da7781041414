"""What LiteRT and TFLite Micro refuse, need or get wrong. benchmarks/verdicts.py asks them at large."""

import json
import re

import numpy as np
import pytest

import tflparse
from tests.support.oracle import LiteRT, Micro
from tflparse import Builder, ir
from tflrun import check_model
from tflrun.cli import main

STEPS = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
WIDE = ("INT32", "INT16")


def model_of(name, *operands, output=None, **options):
    """An operand is an input's (shape, type, quantisation), or a function that adds it, or a constant."""
    b = Builder()
    added = [
        b.input(x[0], x[1], **x[2]) if isinstance(x, tuple) else x(b) if callable(x) else x for x in operands
    ]
    b.output(b.add(name, *added, **(output or {}), **options))
    return b.build()


def given(type="FLOAT32", shape=(1, 1, 1, 2), **quantization):
    return shape, type, quantization


def stored(shape, type="INT8", **quantization):
    return lambda b: b.constant(np.ones(shape), type, **quantization)


def blockwise(type, scale_type="FLOAT16"):
    scales = stored((16, 2), scale_type)
    model = model_of("FULLY_CONNECTED", given(shape=(1, 64)), stored((16, 64), type), scales)
    operator = model.subgraphs[0].operators[0]
    details = {"scales": operator.inputs[2], "zero_points": -1, "block_size": 32}
    quantization = ir.Quantization(details_type="BlockwiseQuantization", details=details)
    model.subgraphs[0].tensors[operator.inputs[1]].quantization = quantization
    operator.inputs = operator.inputs[:2]
    return model


def convolution(x, weights, bias, **quantization):
    model = model_of("CONV_2D", x, weights, bias, shape=[1, 1, 1, 2], **STEPS)
    vars(model.subgraphs[0].tensors[2].quantization or ir.Quantization()).update(quantization)
    return model


def per_channel(**changes):
    """With changes to its bias's quantisation."""
    channels = {"scale": [1.0, 2.0], "axis": 0}
    weights, bias = stored((2, 1, 1, 2), **channels), stored(2, "INT32", **channels)
    return convolution(given("INT8", scale=1.0), weights, bias, **changes)


def dense(x, weights, scale=None, **options):
    output = {"shape": [1, 2]} | ({"scale": scale} if scale else {})
    return model_of("FULLY_CONNECTED", x, weights, None, output=output, **options)


def drifting_transpose():
    x = given("INT8", (1, 2), scale=0.1)
    return model_of("TRANSPOSE", x, np.int32([1, 0]), output={"shape": [2, 1], "scale": 0.100001})


def constant_in_buffer_zero():
    model = model_of("ADD", given(), np.float32([1, 2]))
    model.buffers.reverse()
    for tensor in model.subgraphs[0].tensors:
        tensor.buffer = len(model.buffers) - 1 - tensor.buffer
    return model


def comparison(scale):
    return model_of("LESS", *[given("INT8", scale=scale)] * 2, output={"type": "BOOL"})


def shifted_sum(*scales, shape=(2,), name="ADD", pot_scale_int16=True):
    a, b = given("INT16", (2,), scale=scales[0]), given("INT16", shape, scale=scales[1])
    return model_of(name, a, b, output={"scale": scales[2]}, pot_scale_int16=pot_scale_int16)


def padded(rank, type="FLOAT32"):
    return model_of("PAD", given(type, (1,) * rank), np.ones((rank, 2), "i"), output={"shape": [3] * rank})


def joined(count, x=((1, 2), "FLOAT32", {})):
    return model_of("CONCATENATION", *[x] * count, output={"shape": [count, *x[0][1:]]})


def reversal(*axes):
    return model_of("REVERSE_V2", given(), np.int32(axes), output={"shape": [1, 1, 1, 2]})


def edited(operator=None, **tensor):
    """A sum, with changes to its operator, and a tensor #3 that nothing reads."""
    model = model_of("ADD", given(shape=(2,)), np.float32([1, 2]), output={"shape": [2]})
    model.subgraphs[0].tensors.append(ir.Tensor(**tensor))
    vars(model.subgraphs[0].operators[0]).update(operator or {})
    return model


def variable_with_data():
    model = edited()
    model.subgraphs[0].tensors[1].is_variable = True
    return model


def assigned_in_a_branch(is_assigned_before):
    b = Builder()
    x, branch = b.input([2]), b.subgraph()
    operands = branch.input([], "RESOURCE"), branch.input([2])
    branch.operator("ASSIGN_VARIABLE", operands, [])
    branch.output(branch.add("ABS", operands[1], shape=[2]))
    handle = b.add("VAR_HANDLE", type="RESOURCE", shape=[], shared_name="v")
    if is_assigned_before:
        b.operator("ASSIGN_VARIABLE", [handle, x], [])
    calls = {"then_subgraph_index": 1, "else_subgraph_index": 1}
    b.output(b.add("IF", np.array([True]), handle, x, like=x, shape=[2], **calls))
    return b.build()


def redeclared(name, operand, shape):
    """The first operator's output, of 6 elements, has this shape in the file."""
    b = Builder()
    y = b.add(name, b.input([3, 2]), operand)
    b.output(b.add("SUM", y, [0, 1], keep_dims=True, shape=[1, 1]))
    model = b.build()
    model.subgraphs[0].tensors[y].shape = shape
    return model


def run_in_micro(model):
    peer, graph = Micro(tflparse.serialize(model)), model.subgraphs[0]
    inputs = [graph.tensors[index] for index in graph.inputs]
    return peer.invoke(*(np.ones(x.shape, x.type.lower()) for x in inputs))


def messages(model, runtime, severity="error"):
    return " ".join(
        each.message for each in check_model(model, runtime).problems if each.severity == severity
    )


def run(model, resolver):
    peer = LiteRT(model, resolver)
    return peer.invoke(*(np.ones(x["shape"], x["dtype"]) for x in peer.interpreter.get_input_details()))


def assert_needs(model, need, tmp_path, capsys):
    working, failing = ("xnnpack", "optimized") if need == "with" else ("optimized", "xnnpack")
    with pytest.raises(RuntimeError):
        run(model, failing)
    assert run(model, working)
    tflparse.save(model, tmp_path / "model.tflite")
    assert main(["check", str(tmp_path / "model.tflite"), "--for", "litert"]) == 0
    assert f"runs on LiteRT only {need} its default delegate, XNNPACK" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (per_channel(quantized_dimension=3), "axis 3, which it does not have"),
        (per_channel(zero_point=(0,)), "a zero point for each scale"),
        (shifted_sum(0.25, 0.125, 0.125), "larger of the inputs'"),
        (shifted_sum(0.125, 0.125, 0.25, name="SUB"), "larger of the inputs'"),
        (model_of("QUANTIZE", given("INT16", scale=1), output={"type": "UINT8", "scale": 1}), "to UINT8"),
        (variable_with_data(), "cannot have stored data"),
        (padded(6, "INT32"), "at most 5"),
        (model_of("RESHAPE", given(), np.int64([2])), "must be INT32"),
        (constant_in_buffer_zero(), "buffer 0"),
        (convolution(given(), stored((2, 1, 1, 1), scale=0.01), np.zeros(2, "f")), "groups.*XNNPACK"),
        (convolution(given(), stored((2, 1, 1, 2), "FLOAT32"), None), "must list a bias"),
        (blockwise("INT2"), "must be INT4"),
        (blockwise("INT4", "FLOAT32"), "scales must be FLOAT16"),
        (model_of("RELU", given("INT16", scale=0.5, zero_point=3)), "zero point 0"),
        (model_of("ABS", given("FLOAT64")), "not for FLOAT64"),
        (dense(given(), stored((2, 2), "FLOAT32"), fused_activation_function="TANH"), "activation TANH"),
        (model_of("STABLEHLO_ADD", given(), given(shape=(2,))), "does not broadcast"),
        (
            model_of("PACK", given("INT8", scale=1), given("INT8", scale=2), values_count=2),
            "does not rescale",
        ),
    ],
)
def test_what_litert_refuses(model, reason):
    with pytest.raises((RuntimeError, ValueError)):
        run(model, "optimized")
    assert re.search(reason, messages(model, "litert"))


@pytest.mark.parametrize(
    "model",
    [
        per_channel(),
        blockwise("INT4"),
        comparison(0.5),
        shifted_sum(0.25, 0.125, 0.25),
        shifted_sum(0.25, 0.125, 0.25, shape=(1,), name="SUB"),
        shifted_sum(0.25, 0.125, 0.125, shape=(1,), pot_scale_int16=False),
        shifted_sum(0.25, 0.1, 0.125, shape=(1,)),
    ],
)
def test_what_litert_takes(model):
    assert run(model, "optimized") and not messages(model, "litert")


def test_a_shifted_sum_aborts_litert_if_it_broadcasts():
    assert "aborts" in messages(shifted_sum(0.125, 0.125, 0.125, shape=(1,)), "litert")


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (reversal(0, 2), "next to each other"),
        (model_of("ADD_N", given(), output={"shape": [1, 1, 1, 2]}), "two inputs"),
        (model_of("MEAN", given(), np.int64([3]), output={"shape": [1, 1, 1]}), "must be INT32"),
        (joined(2, given("INT16", scale=0.5, zero_point=3)), "zero point 0"),
        (padded(7), "at most 5"),
        (
            model_of("SPACE_TO_BATCH_ND", given(shape=(1, 2)), [2], [[0, 0]], output={"shape": [2, 1]}),
            "must be 3 or 4",
        ),
    ],
)
def test_what_both_refuse_and_tflrun_runs(model, reason):
    for attempt in run_in_micro, lambda model: run(model, "xnnpack"):
        with pytest.raises(RuntimeError):
            attempt(model)
    assert check_model(model).ok
    assert reason in messages(model, "litert") and reason in messages(model, "micro")


def test_xnnpack_has_its_own_ranks(tmp_path, capsys):
    assert_needs(padded(6), "with", tmp_path, capsys)
    assert_needs(joined(2, given(shape=(1,) * 7)), "without", tmp_path, capsys)


def test_quantized_comparisons_abort_or_go_wrong():
    assert "aborts" in messages(comparison(1.0), "litert") and "aborts" in messages(comparison(2.0), "micro")
    report = check_model(comparison(2.0), "litert")
    assert report.ok and "results" in {each.kind for each in report.problems}


@pytest.mark.parametrize(
    "model",
    [
        model_of("EXP", given("FLOAT16")),
        model_of("SQUARED_DIFFERENCE", given("FLOAT16"), given("FLOAT16")),
        model_of("LOGISTIC", given("INT8", scale=0.1), output={"scale": 1 / 200, "zero_point": -128}),
        convolution(
            given("UINT8", scale=1), stored((2, 1, 1, 2), "UINT8", scale=1), stored(2, "INT32", scale=2)
        ),
    ],
)
def test_what_only_the_default_delegate_runs(model, tmp_path, capsys):
    assert_needs(model, "with", tmp_path, capsys)


@pytest.mark.parametrize(
    "model",
    [
        drifting_transpose(),
        dense(given(), stored((2, 2), scale=[0.0, 1.0], axis=0)),
        dense(given("INT8", scale=1), stored((2, 2), scale=1), scale=1 / 256),
        convolution(
            given("INT8", scale=1), stored((2, 1, 1, 2), scale=[1, 1], axis=0), stored(2, "INT32", scale=1)
        ),
        model_of("SOFTMAX", given(shape=(1,) * 7), beta=1.0),
    ],
)
def test_what_the_default_delegate_breaks(model, tmp_path, capsys):
    assert_needs(model, "without", tmp_path, capsys)


def test_a_model_cannot_have_the_default_delegate_both_on_and_off():
    b = Builder()
    b.output(b.add("EXP", b.input([2], "FLOAT16")), b.add("SOFTMAX", b.input([1] * 7), beta=1.0))
    for resolver in "optimized", "xnnpack":
        with pytest.raises(RuntimeError):
            run(b.build(), resolver)
    assert "other operators need the default delegate" in messages(b.build(), "litert")


def test_a_fused_tanh_is_ignored():
    model = model_of("ADD", given(), given(), fused_activation_function="TANH")
    assert run(model, "optimized")[0].max() == 2
    assert "ignores the fused activation TANH" in messages(model, "litert", "warning")
    assert "ignores the fused activation TANH" in messages(model, "micro")


@pytest.mark.parametrize(("scale", "aborts"), [(1 / 4096, True), (1 / 4000, False)])
def test_a_squared_difference_aborts_litert_at_a_small_output_scale(scale, aborts):
    model = model_of("SQUARED_DIFFERENCE", *[given("INT8", scale=1)] * 2, output={"scale": scale})
    assert ("aborts" in messages(model, "litert")) == aborts
    assert aborts or run(model, "optimized")


def test_litert_does_not_prepare_a_subgraph_that_nothing_calls():
    model = model_of("ABS", given())
    model.subgraphs += model_of("ADD", given(), given(shape=(3,))).subgraphs
    model.subgraphs += model_of("ABS", given("FLOAT64")).subgraphs
    assert run(model, "optimized") and check_model(model, "litert").ok and not check_model(model).ok
    model.subgraphs[2].operators[0].version = 99
    with pytest.raises(ValueError):
        run(model, "optimized")
    assert "version 99" in messages(model, "litert")


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (model_of("RELU6", given("INT8", scale=0.1), output={"scale": 0.05}), "does not rescale"),
        (model_of("GREATER", *[given("INT16", scale=0.5)] * 2, output={"type": "BOOL"}), "only for INT8"),
        (model_of("TANH", given("INT8", scale=0.1), output={"scale": 0.05}), "writes the output at"),
        (model_of("PAD", given(shape=(2,)), np.int64([[1, 1]]), output={"shape": [4]}), "must be INT32"),
        (model_of("ADD", *[given("INT32")] * 2, fused_activation_function="RELU"), "ignores the fused"),
        (
            model_of("SOFTMAX", given("INT8", scale=0.1), output={"scale": 0.003906, "zero_point": -128}),
            "must have scale 0.00390625",
        ),
        (model_of("ABS", given(shape=(0, 2)), output={"shape": [0, 2]}), "empty output"),
        (
            model_of("DEQUANTIZE", given("INT8", scale=[1, 2], axis=3), output={"type": "FLOAT32"}),
            "first scale",
        ),
    ],
)
def test_what_micro_refuses_or_gets_wrong(model, reason):
    assert reason in messages(model, "micro") and check_model(model, "litert").ok


@pytest.mark.parametrize(
    ("taken", "refused", "reason"),
    [
        (joined(10), joined(11), "up to 10 inputs"),
        (padded(5), padded(6), "at most 5"),
        (reversal(-1, 2), reversal(-1, 1), "next to each other"),
        (edited(type="UINT64"), edited(type="UINT4"), "no UINT4 tensors"),
        (edited(shape=(1, 4)), edited(shape=(-1, 4)), "cannot be negative"),
        (edited({"intermediates": (3,)}, shape=(0,)), edited({"intermediates": (3,)}), "must be empty"),
        (edited(), edited({"custom_options": b"x"}), "cannot have custom options"),
        (assigned_in_a_branch(True), assigned_in_a_branch(False), "'v' gets no memory"),
        (redeclared("RESHAPE", [2, 3], (-1, 3)), redeclared("RESHAPE", [2, 3], (1, 3)), "declared [2, 3]"),
        (redeclared("GATHER", [2, 1, 0], (1, 1)), redeclared("PAD", [[0, 0]] * 2, (1, 1)), "declared [3, 2]"),
        (
            *(model_of("FILL", [2], given(type, ()), output={"type": type, "shape": [2]}) for type in WIDE),
            "not for INT16",
        ),
    ],
)
def test_micros_limits_from_both_sides(taken, refused, reason):
    assert run_in_micro(taken) and not messages(taken, "micro")
    with pytest.raises(RuntimeError):
        run_in_micro(refused)
    assert reason in messages(refused, "micro")


def test_micro_starts_a_variable_at_zero():
    assert run_in_micro(variable_with_data())[0].tolist() == [1, 1]
    assert "ignores a variable's stored value" in messages(variable_with_data(), "micro")


def test_micro_is_doubted_past_six_dimensions():
    models = [model_of("ABS", given(shape=(1,) * rank), output={"shape": [1] * rank}) for rank in (6, 7)]
    assert ["6 dimensions" in messages(model, "micro", "warning") for model in models] == [False, True]


def test_micro_prepares_every_subgraph_whatever_the_signature():
    model = edited()
    model.subgraphs += model_of("POW", given(), given()).subgraphs
    model.signatures = [ir.Signature("main")]
    with pytest.raises(RuntimeError):
        run_in_micro(model)
    assert not check_model(model, "micro", signature="main").ok
    with pytest.raises(tflparse.TflError, match="main"):
        check_model(model, "micro", signature="other")


@pytest.mark.parametrize(
    ("name", "options"), [("RELU6", {}), ("MAX_POOL_2D", STEPS | {"filter_height": 1, "filter_width": 1})]
)
def test_micro_takes_scales_that_differ_by_rounding(name, options):
    output = {"shape": [1, 1, 1, 2], "scale": 0.0500001}
    model = model_of(name, given("INT8", scale=0.05), output=output, **options)
    assert check_model(model, "micro").ok


def test_micro_is_told_of_resource_variables_and_custom_operators(tmp_path, capsys):
    b = Builder()
    x = b.input([2])
    for name in "aba":
        b.operator("ASSIGN_VARIABLE", [b.add("VAR_HANDLE", type="RESOURCE", shared_name=name), x], [])
    b.output(b.add('CUSTOM:Mine"', b.add("CUSTOM:ethos-u", x, shape=[2]), shape=[2]))
    tflparse.save(b.build(), tmp_path / "model.tflite")
    main(["check", str(tmp_path / "model.tflite"), "--for", "micro"])
    text = capsys.readouterr().out
    for part in (
        "Resolver<4>",
        r'AddCustom("Mine\"",',
        "MicroResourceVariables::Create(allocator, 2)",
        "ethos_u",
    ):
        assert part in text
    main(["check", str(tmp_path / "model.tflite"), "--for", "micro", "--json"])
    assert all(line in text for line in json.loads(capsys.readouterr().out)["setup"])


def test_compressed_weights_are_for_micro_alone():
    b = Builder()
    weights = b.tensor([4, 4], data=bytes(4))  # two bits for each
    b.output(b.add("FULLY_CONNECTED", b.input([1, 4]), weights, None, shape=[1, 4]))
    assert not check_model(b.build(), "micro").ok
    b.metadata("COMPRESSION_METADATA", bytes(8))
    report = check_model(b.build(), "micro")
    assert report.ok and "USE_TFLM_COMPRESSION" in report.setup[0]
    assert not check_model(b.build(), "litert").ok


@pytest.mark.parametrize("count", [2, 3])
def test_an_offline_memory_plan_must_cover_the_tensors(count):
    b = Builder()
    b.output(b.add("ABS", b.input([2]), shape=[2]))
    b.metadata("OfflineMemoryAllocation", np.array([0, 0, count] + [-1] * count, "<i4").tobytes())
    assert check_model(b.build(), "micro").ok == (count == 2)

"""What LiteRT and TFLite Micro refuse, need or get wrong. benchmarks/verdicts.py asks them at large."""

import json
import re

import numpy as np
import pytest

import tflparse
from tests.support.oracle import LiteRT
from tflparse import Builder, ir
from tflrun import check_model
from tflrun.cli import main

STEPS = {"padding": "SAME", "stride_h": 1, "stride_w": 1}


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


@pytest.mark.parametrize("model", [per_channel(), blockwise("INT4"), comparison(0.5)])
def test_what_litert_takes(model):
    assert run(model, "optimized") and not messages(model, "litert")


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
        (model_of("TANH", given("INT8", scale=0.1), output={"scale": 0.05}), "writes the output at"),
        (model_of("PAD", given(shape=(2,)), np.int64([[1, 1]]), output={"shape": [4]}), "paddings as INT32"),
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

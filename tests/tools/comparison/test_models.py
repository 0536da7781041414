import copy

import numpy as np
import pytest

import tflparse
from tests.support import corpus
from tests.support.debugging import (
    DIGIT,
    DIGIT_INT8,
    FLOAT,
    INT8,
    load,
    mlperf,
    with_scale_times,
)
from tflparse import edit
from tflrun import compare

MLPERF = [(f"{task}_float", f"{task}_int8") for task in ("ad", "ic", "kws", "vww")]
MLPERF.append(("ad_float", "ad_int8_float_io"))


def renamed(model):
    """Generic names that point at the wrong tensors."""
    model = copy.deepcopy(model)
    tensors = model.subgraphs[0].tensors
    for tensor, name in zip(tensors, np.roll([tensor.name for tensor in tensors], 1).tolist(), strict=True):
        tensor.name = name
    return model


@pytest.mark.parametrize("twins", MLPERF)
def test_sound_twins_pass_and_pair_without_names(twins):
    reference, twin, x = mlperf(*twins)
    result = compare(reference, load(twin), x)
    assert result.passed
    assert not result.unpaired
    assert len(result.layers) == len(twin.subgraphs[0].operators) + 1
    assert compare(load(twin), reference, x) == result
    blind = compare(reference, load(renamed(twin)), x)
    assert [layer[6:7] + layer[8:] for layer in blind.layers] == [
        layer[6:7] + layer[8:] for layer in result.layers
    ]


@pytest.mark.parametrize("twins", MLPERF)
def test_a_damaged_scale_names_its_layer(twins):
    reference, twin, x = mlperf(*twins)
    operators = twin.subgraphs[0].operators
    for position in range(0, len(operators) - 1, 1 + len(operators) // 16):
        operator, factor = operators[position], (4, 0.5, 1.25)[position % 3]
        for index in (*operator.outputs, *operator.inputs[1:2] * (len(operator.inputs) == 3)):
            result = compare(reference, load(with_scale_times(twin, index, factor)), x)
            assert not result.passed
            assert (result.first.operator_index, result.worst.operator_index) == (position, position)


@pytest.mark.parametrize(
    ("index", "channels", "culprit", "fault"),
    [
        (4, slice(None), "depthwise", "its weights are 3 times the reference's"),
        (4, 5, "depthwise", "3 times its bias's in channel 5"),
        (5, slice(None), "depthwise", "0.333 times its bias's"),
        (3, slice(None), "conv", "3 times what the DEPTHWISE_CONV_2D after it counts on"),
        (0, slice(None), "image", "3 times what the CONV_2D after it counts on"),
    ],
)
def test_the_fault_is_explained(index, channels, culprit, fault):
    damaged = with_scale_times(tflparse.parse(INT8), index, 3, channels)
    result = compare(load(FLOAT), load(damaged), np.load(DIGIT))
    assert result.worst.name == culprit
    assert fault in result.worst.fault
    assert [layer.name for layer in result.layers if layer.fault] == [culprit]


def test_a_bias_of_zero_suits_any_scale():
    twins = tflparse.parse(FLOAT), with_scale_times(tflparse.parse(INT8), 5, 3)
    for model in twins:
        model.buffers[model.subgraphs[0].tensors[5].buffer] = bytes(48)
    assert compare(*map(load, twins), np.load(DIGIT)).passed


def test_a_fault_that_both_sides_have_is_no_difference():
    odd = with_scale_times(tflparse.parse(INT8), 5, 3)
    assert compare(load(odd), load(renamed(odd)), np.load(DIGIT)).worst is None


def test_isolation_clears_the_victims():
    damaged = tflparse.parse(INT8)
    weights = damaged.subgraphs[0].tensors[4].buffer
    damaged.buffers[weights] = bytes(damaged.buffers[weights])[::-1]
    result = compare(load(FLOAT), load(damaged), np.load(DIGIT_INT8))
    layers = {layer.name: layer for layer in result.layers}
    assert result.first is result.worst is layers["depthwise"]
    assert layers["dense"].accumulated.snr_db < 8 < 25 < layers["dense"].isolated.snr_db


def branches(order, fused, converted):
    """Two dense layers alike but for their weights, then added; nothing is named."""
    builder = tflparse.Builder()
    x = builder.input([1, 2], name="")
    if converted:
        x = builder.add("QUANTIZE", x, type="INT16", scale=2.0**-10, name="")
        x = builder.add("DEQUANTIZE", x, type="FLOAT32", name="")
    ends = []
    for weights in [[[1.0, -2.0], [3.0, 1.0]], [[-1.0, 0.5], [0.25, 4.0]]][::order]:
        activation = "RELU" if fused else "NONE"
        y = builder.add("FULLY_CONNECTED", x, weights, fused_activation_function=activation, name="")
        ends.append(y if fused else builder.add("RELU", y, name=""))
    builder.output(builder.add("ADD", *ends, name=""))
    return load(builder.build())


@pytest.mark.parametrize("fused", [True, False])
def test_pairing_by_structure(fused):
    result = compare(branches(1, not fused, False), branches(-1, fused, True), [[1.0, 1.0]], tolerance=0)
    assert result.passed
    middle = ["FULLY_CONNECTED" if fused else "RELU"] * 2
    assert [layer.operator for layer in result.layers] == ["input", "QUANTIZE", "DEQUANTIZE", *middle, "ADD"]


def test_twins_that_expect_other_scalings():
    x = np.load(DIGIT)
    with pytest.warns(UserWarning, match="may expect differently scaled inputs"):
        assert compare(load(FLOAT), load(INT8), x * 255).first.name == "image"
    original = tflparse.parse(FLOAT)
    weights = load(FLOAT).trace(x)["conv/weights"]
    original.buffers[original.subgraphs[0].tensors[1].buffer] = (weights / 255).tobytes()
    result = compare(load(original), load(INT8), x * 255, other_inputs=[x])
    assert result.passed
    assert result.layers[0].accumulated.snr_db > 40


def test_two_targets_and_the_tolerances():
    x = np.random.default_rng(0).integers(-128, 128, (8, 8, 8, 1), np.int8)
    reference = load(edit.set_batch_size(tflparse.parse(INT8), 8))
    other = load(reference.ir, target="xnnpack")
    result = compare(reference, other, x)
    assert not result.passed
    assert result.first.accumulated.max_steps == result.first.isolated.max_steps == 1
    largest = max(layer.accumulated.max_steps for layer in result.layers)
    assert compare(reference, other, x, tolerance=largest).passed
    assert not compare(reference, other, x, tolerance=largest - 0.5).passed
    assert compare(reference, other, x, min_snr=10).passed
    assert not compare(reference, other, x, min_snr=120).passed
    assert compare(reference, load(reference.ir), x)[2:4] == (None, None)


def test_state_is_the_same_for_each_run_and_is_kept():
    case = corpus.case("models", "mww_okay_nabu_v2")
    model, other = load(case.model), load(case.model)
    for side in (model, other):
        side.invoke(*case.runs[0].inputs)
    assert compare(model, other, *case.runs[1].inputs).worst is None
    np.testing.assert_array_equal(model.invoke(*case.runs[1].inputs), case.runs[1].outputs)


def test_a_model_need_not_be_loaded():
    x = np.load(DIGIT)
    want = compare(load(FLOAT), load(INT8), x).worst.name
    assert compare(FLOAT, INT8, x).worst.name == want
    assert compare(tflparse.parse(FLOAT), tflparse.parse(INT8), x).worst.name == want

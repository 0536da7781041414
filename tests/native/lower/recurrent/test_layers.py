"""Compiled recurrent layers."""

import numpy as np
import pytest

from tests.support.native import assert_native_matches_numpy, backends_used
from tests.support.oracle import rounds
from tests.support.recurrent import (
    BYTE_FEATURES,
    Sizes,
    basic_lstm_model,
    bidirectional_lstm_model,
    bidirectional_rnn_model,
    coin,
    gru_model,
    lstm_features,
    lstm_model,
    rnn_model,
    svdf_model,
)
from tflrun import load_model
from tflrun.native.cpu import available_cpus

SEQUENCE = "UNIDIRECTIONAL_SEQUENCE_LSTM"
KINDS = ["float", "hybrid"]


def check(b, calls=2, **options):
    """On one of the host's paths, by lot."""
    cpus = available_cpus()
    chosen = [cpus[b.rng.integers(len(cpus))]]
    assert_native_matches_numpy(
        b.build(), *b.calls(1)[0], calls=calls, cpus=chosen, rtol=1e-4, atol=2e-5, **options
    )


def sizes_for(rng):
    return Sizes.up_to(rng, 4, 3, 20, 24, 24)


@pytest.mark.parametrize("kind", [*KINDS, "int8"])
def test_lstm(kind):
    for rng in rounds(f"compiled LSTM {kind}"):
        name = SEQUENCE if coin(rng, 0.7) else "LSTM"
        check(lstm_model(rng, name, kind, lstm_features(rng), sizes=sizes_for(rng)))


@pytest.mark.parametrize(
    ("kind", "target"), [("int8", "micro"), ("int8", "micro_single_rounding"), ("int16", "reference")]
)
def test_micro_lstm(kind, target):
    for rng in rounds(f"compiled micro LSTM {kind}"):
        check(lstm_model(rng, SEQUENCE, kind, set()), target=target)


def test_lstm_with_byte_intermediates():
    for rng in rounds("compiled 8x8_8"):
        check(lstm_model(rng, "LSTM", "int8", BYTE_FEATURES, 12, sizes_for(rng)))


@pytest.mark.parametrize("type", ["FLOAT32", "UINT8"])
def test_basic_lstm(type):
    for rng in rounds(f"compiled basic {type}"):
        check(basic_lstm_model(rng, type, sizes_for(rng), variables=(coin(rng), coin(rng))))


@pytest.mark.parametrize(("batch", "backend"), [(1, "native"), (2, "numpy")])
def test_basic_lstm_keeps_the_rounding_of_arm(batch, backend):
    b = basic_lstm_model(np.random.default_rng(0), "UINT8", Sizes(1, batch, 9, 7, 7))
    ir, (inputs,) = b.build(), b.calls(1)
    model, reference = (load_model(ir, backend=x, target="optimized_arm64") for x in ("native", "numpy"))
    assert all(map(np.array_equal, model.invoke(*inputs), reference.invoke(*inputs)))
    assert backends_used(model, *inputs) == [backend]


def test_bidirectional_layers():
    for rng in rounds("compiled bidirectional"):
        kind, second = rng.choice(KINDS), rng.choice(["absent", "weighted", "backward"])
        options = {"time_major": coin(rng), "merge_outputs": coin(rng)}
        check(bidirectional_lstm_model(rng, kind, lstm_features(rng), second, sizes_for(rng), **options))
        check(bidirectional_rnn_model(rng, kind, second, sizes_for(rng), **options))


def test_rnn():
    for rng in rounds("compiled RNN"):
        options = {"time_major": coin(rng)} if coin(rng) else {}
        check(rnn_model(rng, rng.choice(KINDS), sizes_for(rng), **options))


def test_gru():
    for rng in rounds("compiled GRU"):
        check(gru_model(rng, sizes_for(rng)))


@pytest.mark.parametrize(
    ("kind", "target", "state"),
    [(kind, "reference", "INT16") for kind in (*KINDS, "int8")]
    + [("int8", "micro", "INT8"), ("int8", "micro_single_rounding", "INT16")],
)
def test_svdf(kind, target, state):
    for rng in rounds(f"compiled SVDF {kind} {state}"):
        check(svdf_model(rng, kind, state, sizes=Sizes.up_to(rng, 12, 3, 70, 40, 3)), 14, target=target)


@pytest.mark.parametrize("kind", KINDS)
def test_diagonal_recurrence(kind):
    check(lstm_model(np.random.default_rng(0), SEQUENCE, kind, {"diagonal"}, diagonal_recurrent_tensors=True))


@pytest.mark.parametrize("activation", ["NONE", "SIGN_BIT"])
def test_rare_activations(activation):
    check(lstm_model(np.random.default_rng(0), "LSTM", "float", set(), fused_activation_function=activation))


@pytest.mark.parametrize(("kind", "batch"), [("float", 13), ("int8", 101)])
def test_sequences_in_uneven_groups(kind, batch, monkeypatch):
    monkeypatch.setattr("tflrun.native.runtime.loaded._SHARED_CALL", 0)
    monkeypatch.setattr("tflrun.native.runtime.loaded._SHARED_RUN", 1)
    features, sizes = {"peephole", "projection"}, Sizes(3, batch, 5, 11, 7)
    check(
        lstm_model(np.random.default_rng(0), SEQUENCE, kind, features, sizes=sizes, time_major=True),
        threads=2,
    )


def with_constant(b, position, value):
    """The model, with one value throughout that operand of its operator."""
    ir = b.build()
    tensor = ir.subgraphs[0].tensors[ir.subgraphs[0].operators[0].inputs[position]]
    ir.buffers[tensor.buffer] = np.full(tensor.shape, value, tensor.type.lower()).tobytes()
    return ir


def test_int16_sums_outgrow_int32():
    b = lstm_model(np.random.default_rng(0), "LSTM", "int16", set(), sizes=Sizes(1, 1, 800, 4, 4))
    assert_native_matches_numpy(with_constant(b, 4, -128), np.full((1, 800), -32768, np.int16))


def test_integer_layer_norm_of_equal_sums():
    b = lstm_model(np.random.default_rng(0), "LSTM", "int8", {"norm"}, sizes=Sizes(1, 2, 3, 16, 16))
    ir = with_constant(b, 4, 0)
    assert_native_matches_numpy(ir, *b.calls(1)[0], cpus=available_cpus()[-1:])


@pytest.mark.parametrize(("sum_scale", "norm_scale"), [(1e-5, 1e-4), (1, 1e15), (1, 1e35)])
def test_float_layer_norm_out_of_range(sum_scale, norm_scale):
    """Equal sums have a variance that is zero or, once rounded, negative."""
    b = lstm_model(np.random.default_rng(0), "LSTM", "int8", BYTE_FEATURES, 12, Sizes(1, 40, 3, 21, 5))
    ir = with_constant(b, 2, 100)
    (graph,), (operator,) = ir.subgraphs, ir.subgraphs[0].operators
    graph.tensors[operator.intermediates[3]].quantization.scale = (sum_scale,)
    for index in operator.inputs[21:]:
        graph.tensors[index].quantization.scale = (norm_scale,)
    assert_native_matches_numpy(ir, *b.calls(1)[0], cpus=available_cpus()[-1:])


@pytest.mark.parametrize("kind", ["int8", "int16", "svdf"])
def test_integers_with_odd_scales_and_zero_points(kind):
    for rng in rounds(f"odd {kind}"):
        features = lstm_features(rng) if kind == "int8" else set()
        b = svdf_model(rng, "int8") if kind == "svdf" else lstm_model(rng, SEQUENCE, kind, features)
        ir = b.build()
        for tensor in ir.subgraphs[0].tensors:
            if coin(rng, 0.3):
                is_cell_state = tensor.is_variable and np.log2(tensor.quantization.scale[0]).is_integer()
                factor = 1 if is_cell_state else 2 ** rng.uniform(-9, 9)
                tensor.quantization.scale = (tensor.quantization.scale[0] * factor,)
                tensor.quantization.zero_point = (int(rng.integers(-128, 128)),)
        assert_native_matches_numpy(ir, *b.calls(1)[0], calls=3, cpus=available_cpus()[-1:])


def test_a_scale_out_of_range_is_left_to_numpy():
    b = lstm_model(np.random.default_rng(0), "LSTM", "int8", set())
    ir = b.build()
    ir.subgraphs[0].tensors[ir.subgraphs[0].inputs[0]].quantization.scale = (1e12,)
    assert backends_used(load_model(ir, backend="native"), *b.calls(1)[0]) == ["numpy"]

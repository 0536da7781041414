import numpy as np
import pytest

from tests.support.oracle import IN_LITERT, assert_calls_match_litert, assert_same, rounds
from tests.support.platforms import WINDOWS, require_optimized_kernels
from tests.support.recurrent import (
    BYTE_FEATURES,
    Sizes,
    basic_lstm_model,
    bidirectional_lstm_model,
    coin,
    lstm_features,
    lstm_model,
)
from tflparse import LimitError, UnsupportedError, ValidationError
from tflrun import load_model

SEQUENCE = "UNIDIRECTIONAL_SEQUENCE_LSTM"


def check(b, **keywords):
    assert_calls_match_litert(b.build(), b.calls(), rtol=1e-4, atol=2e-5, **keywords)


@pytest.mark.parametrize("kind", ["float", "hybrid", "int8"])
@pytest.mark.parametrize("name", ["LSTM", SEQUENCE])
def test_lstm_matches_litert(name, kind):
    for rng in rounds(f"{name} {kind}"):
        check(lstm_model(rng, name, kind, lstm_features(rng)))


@pytest.mark.parametrize("time_major", [False, True])
def test_int8_peephole_before_a_narrowing_projection_covers_what_litert_covers(time_major):
    for rng in rounds("peephole"):
        check(lstm_model(rng, SEQUENCE, "int8", {"peephole", "projection", "norm"}, time_major=time_major))


@pytest.mark.parametrize("kind", ["float", "hybrid"])
def test_diagonal_recurrence(kind):
    for rng in rounds(f"diagonal {kind}"):
        features = lstm_features(rng) - {"projection"} | {"diagonal"}
        check(lstm_model(rng, SEQUENCE, kind, features, diagonal_recurrent_tensors=True))


def test_lstm_with_byte_intermediates():
    for rng in rounds("8x8_8"):
        check(lstm_model(rng, "LSTM", "int8", BYTE_FEATURES, 12))


@pytest.mark.parametrize("kind", ["int8", "int16"])
def test_integer_lstm_matches_micro(kind):
    for rng in rounds(f"micro {kind}"):
        check(lstm_model(rng, SEQUENCE, kind, set()), target="micro")


@pytest.mark.parametrize("target", IN_LITERT[1:])
@pytest.mark.parametrize("name", ["LSTM", SEQUENCE])
def test_int8_lstm_is_the_same_under_each_resolver(name, target):
    for rng in rounds(f"{name} {target}"):
        check(lstm_model(rng, name, "int8", lstm_features(rng)), target=target)


@pytest.mark.parametrize("kind", ["float", "hybrid"])
@pytest.mark.parametrize("second", ["absent", "weighted", "backward"])
def test_bidirectional_lstm(kind, second):
    for rng in rounds(f"bidirectional {kind} {second}"):
        merged, features = coin(rng), lstm_features(rng)
        time_major = merged or coin(rng)  # LiteRT overruns the states of a merged batch-major layer
        sizes, options = Sizes.up_to(rng, 4, 3, 8, 8, 8), {"merge_outputs": merged, "time_major": time_major}
        if WINDOWS:  # where LiteRT writes past its arena if a projection widens
            sizes = sizes._replace(width=min(sizes.width, sizes.cells))
        check(bidirectional_lstm_model(rng, kind, features, second, sizes, **options))


@pytest.mark.parametrize(
    ("type", "target"), [("FLOAT32", "reference"), *(("UINT8", target) for target in IN_LITERT)]
)
def test_basic_kernel(type, target):
    if type == "UINT8":
        require_optimized_kernels()  # which every resolver uses for this
    for rng in rounds(f"basic {type}"):
        lowest = int(target == "optimized_arm64")  # a weight of 0 can overflow on older Arm cores
        b = basic_lstm_model(rng, type, Sizes.up_to(rng, 1, 3, 19, 19, 1), lowest_byte=lowest)
        assert_calls_match_litert(b.build(), b.calls(4), rtol=1e-4, atol=2e-5, target=target)


def plain_lstm(kind="float", features=()):
    return lstm_model(np.random.default_rng(1), SEQUENCE, kind, set(features), time_major=True)


def test_reset_restores_the_initial_state():
    b = plain_lstm("int8")
    model, (inputs,) = load_model(b.build(), backend="numpy"), b.calls(1)
    first, second = model.invoke(*inputs)[0], model.invoke(*inputs)[0]
    assert not np.array_equal(first, second)
    model.reset()
    assert_same(model.invoke(*inputs)[0], first)


def test_float16_state_carries_over():
    b = plain_lstm()
    ir, calls = b.build(), b.calls()
    half = b.build()
    for tensor in half.subgraphs[0].tensors:
        tensor.type = "FLOAT16"
    half.buffers = [np.frombuffer(data, np.float32).astype(np.float16).tobytes() for data in half.buffers]
    wide, narrow = load_model(ir, backend="numpy"), load_model(half, backend="numpy")
    for (x,) in calls:
        assert_same(narrow.invoke(x.astype(np.float16))[0], wide.invoke(x)[0].astype(np.float16), 0.02, 0.02)


@pytest.mark.parametrize(
    ("position", "message"),
    [(2, "forget gate has no weights"), (5, "input gate has no recurrent"), (10, "peephole"), (19, "state")],
)
def test_missing_operand_is_named(position, message):
    ir = plain_lstm(features=["peephole"]).build()
    operator = ir.subgraphs[0].operators[0]
    operator.inputs = (*operator.inputs[:position], -1, *operator.inputs[position + 1 :])
    with pytest.raises(ValidationError, match=message):
        load_model(ir, backend="numpy")


def test_cell_scale_must_be_a_power_of_two():
    ir = plain_lstm("int8").build()
    graph = ir.subgraphs[0]
    graph.tensors[graph.operators[0].inputs[19]].quantization.scale = (0.0003,)
    with pytest.raises(ValidationError, match="power of two"):
        load_model(ir, backend="numpy")


def test_int16_lstm_with_a_projection_is_unsupported():
    with pytest.raises(UnsupportedError, match="projection"):
        load_model(plain_lstm("int16", ["projection"]).build(), backend="numpy")


def test_endless_sequence_of_tiny_steps_is_refused():
    b = plain_lstm()
    (_, batch, depth), _ = b.feeds[0]
    with pytest.raises(LimitError):
        load_model(b.build(), backend="numpy").invoke(np.zeros((1_000_000, batch, depth), np.float32))

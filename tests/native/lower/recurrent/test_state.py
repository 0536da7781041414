"""Compiled resource variables and recurrent layers."""

import numpy as np
import pytest

from tests.support.native import assert_native_matches_numpy
from tests.support.oracle import random_values, rounds
from tests.support.recurrent import lstm_model, svdf_model
from tflparse import Builder


@pytest.mark.parametrize("name", ["LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"])
@pytest.mark.parametrize("kind", ["float", "hybrid"])
def test_lstm(name, kind):
    for rng in rounds(f"compiled {name} {kind}"):
        b = lstm_model(rng, name, kind, set(), fused_activation_function="TANH")
        assert_native_matches_numpy(b.build(), *b.calls(1)[0], calls=3)


@pytest.mark.parametrize("target", ["reference", "micro"])
def test_int8_lstm(target):
    for rng in rounds(f"compiled int8 LSTM {target}"):
        b = lstm_model(rng, "UNIDIRECTIONAL_SEQUENCE_LSTM", "int8", set())
        assert_native_matches_numpy(b.build(), *b.calls(1)[0], calls=3, target=target)


@pytest.mark.parametrize(("target", "state"), [("reference", "INT16"), ("micro", "INT16"), ("micro", "INT8")])
def test_int8_svdf(target, state):
    for rng in rounds(f"compiled svdf {target} {state}"):
        b = svdf_model(rng, "int8", state, largest=(3, 70, 40, 12, 3))
        assert_native_matches_numpy(b.build(), *b.calls(1)[0], calls=14, target=target)


def handle(b):
    return b.add("VAR_HANDLE", type="RESOURCE", shape=[], shared_name="history")


@pytest.mark.parametrize(("type", "width"), [("FLOAT32", 3), ("INT8", 67)])
def test_streaming_window(type, width):
    b = Builder()
    start = b.subgraph()
    start.operator("ASSIGN_VARIABLE", [handle(start), np.ones((4, width), type.lower())], [])
    b.operator("CALL_ONCE", [], [], init_subgraph_index=start.index)
    x, variable = b.input([1, width], type), handle(b)
    history = b.add("READ_VARIABLE", variable, like=x, shape=[4, width])
    window = b.add("CONCATENATION", history, x, axis=0)
    b.operator("ASSIGN_VARIABLE", [variable, b.add("SLICE", window, [1, 0], [4, width])], [])
    b.output(history, b.add("READ_VARIABLE", variable, like=x, shape=[4, width]))
    assert_native_matches_numpy(b.build(), random_values(np.random.default_rng(0), (1, width), type), calls=5)

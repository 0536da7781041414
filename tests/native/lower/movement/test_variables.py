"""Compiled resource variables."""

import numpy as np
import pytest

from tests.support.native import assert_native_matches_numpy
from tests.support.oracle import random_values
from tflparse import Builder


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

"""Compiled resource variables."""

import numpy as np
import pytest

from tests.support.control import handle, initialize
from tests.support.native import assert_native_matches_numpy
from tests.support.oracle import random_values
from tflparse import Builder


@pytest.mark.parametrize(("type", "width"), [("FLOAT32", 3), ("INT8", 67)])
def test_streaming_window(type, width):
    b = Builder()
    initialize(b, history=np.ones((4, width), type.lower()))
    x, variable = b.input([1, width], type), handle(b, "history")
    history = b.add("READ_VARIABLE", variable, like=x, shape=[4, width])
    window = b.add("CONCATENATION", history, x, axis=0)
    b.operator("ASSIGN_VARIABLE", [variable, b.add("SLICE", window, [1, 0], [4, width])], [])
    b.output(history, b.add("READ_VARIABLE", variable, like=x, shape=[4, width]))
    assert_native_matches_numpy(b.build(), random_values(np.random.default_rng(0), (1, width), type), calls=5)

"""Sharing the kernels that multiply no matrices among threads changes no bit."""

import numpy as np
import pytest

import tflrun
from tests.support.oracle import assert_same, random_values
from tflparse import Builder
from tflrun.native.runtime import run as native_run


@pytest.mark.parametrize("type", ["FLOAT32", "INT8"])
def test_threads_change_nothing(type, monkeypatch):
    monkeypatch.setattr(native_run, "_SHARED_CALL", 0)
    monkeypatch.setattr(native_run, "_SHARED_RUN", 0)
    b, shape = Builder(), (1, 13, 11, 21)
    steps, shares = ({"scale": 0.05}, {"scale": 1 / 256, "zero_point": -128}) if type == "INT8" else ({}, {})
    x = b.input(shape, type, **steps)
    b.output(
        b.add("ADD", x, b.add("GELU", x)),
        b.add("SOFTMAX", x, beta=1.0, **shares),
        b.add("MEAN", x, [1]),
        b.add("ARG_MAX", x, [3], type="INT32", output_type="INT32"),
        b.add("AVERAGE_POOL_2D", x, filter_height=3, filter_width=3, stride_h=2, stride_w=1),
        b.add("TRANSPOSE", x, [0, 3, 1, 2]),
        b.add("CONCATENATION", x, x, axis=3),
        b.add("PAD", x, [[0, 0], [1, 2], [0, 1], [3, 0]]),
        b.add("RESIZE_BILINEAR", x, [19, 7]),
        b.add("RESIZE_NEAREST_NEIGHBOR", x, [19, 7]),
    )
    values = random_values(np.random.default_rng(0), shape, type)
    alone, together = (
        list(tflrun.load_model(b.build(), backend="native", threads=count).invoke(values)) for count in (1, 3)
    )
    assert_same(together, alone)

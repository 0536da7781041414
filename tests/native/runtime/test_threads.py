"""Sharing kernels among threads changes no bit."""

import ctypes
import os
import threading
from unittest import mock

import numpy as np
import pytest

import tflrun
from tests.support.native import assert_native_matches_numpy, compiled_runs, fenced
from tests.support.oracle import assert_same, random_values
from tflparse import Builder
from tflrun.native.runtime import loaded, workers, workspace


class SharedCall:
    """Stands before a kernel. The first thread to take a share of it waits there for a second."""

    def __init__(self, address):
        self.kernel, self.threads, self.met = workspace.Kernel(address), set(), threading.Event()
        self.callback = workspace.Kernel(self)

    def __call__(self, *arguments):
        self.threads.add(threading.get_ident())
        if len(self.threads) > 1 or not self.met.wait(20):  # only a failing test waits that long
            self.met.set()
        self.kernel(*arguments)


@pytest.fixture
def shared_calls(monkeypatch):
    """Gains the calls that threads may share."""
    calls, start = [], workspace.Team.__init__

    def watch(team, run, job, table, scratch):
        for row in np.flatnonzero(table[:, 3] < table[:, 2]):
            calls.append(SharedCall(int(table[row, 0])))
            table[row, 0] = ctypes.cast(calls[-1].callback, ctypes.c_void_p).value
        start(team, run, job, table, scratch)

    monkeypatch.setattr(workspace.Team, "__init__", watch)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    return calls


@pytest.mark.parametrize("type", ["FLOAT32", "INT8"])
def test_kernels_that_multiply_no_matrices(type, shared_calls, monkeypatch):
    monkeypatch.setattr(loaded, "_SHARED_CALL", 0)
    monkeypatch.setattr(loaded, "_SHARED_RUN", 0)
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
    assert len(shared_calls) >= 10 and all(len(call.threads) > 1 for call in shared_calls)


def test_a_run_needs_no_thread_that_the_system_refuses(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(loaded, "_SHARED_CALL", 0)
    monkeypatch.setattr(loaded, "_SHARED_RUN", 0)
    monkeypatch.setattr(workers, "offer", (pool := workers._Workers()).offer)
    b = Builder()
    b.output(b.add("NEG", b.input([99])))
    model = tflrun.load_model(b.build(), backend="native", threads=2)
    with mock.patch("threading.Thread.start", side_effect=RuntimeError("can't start new thread")) as start:
        assert [model.invoke(np.ones(99))[0].sum() for _ in range(2)] == [-99, -99]
    assert start.call_count >= 2, "each call asks again"
    assert pool._jobs.empty()


def test_layers(shared_calls):
    rng = np.random.default_rng(0)
    b = Builder()
    x = b.input([1, 73, 41, 24])
    window = {"stride_w": 1, "stride_h": 1}
    for size in (3, 1):
        x = b.add("CONV_2D", x, rng.normal(0, 0.1, (24, size, size, 24)).astype(np.float32), **window)
        x = b.add(
            "TANH",
            b.add("DEPTHWISE_CONV_2D", x, rng.normal(0, 0.3, (1, 3, 3, 24)).astype(np.float32), **window),
        )
    b.output(b.add("SOFTMAX", x, beta=1.0))
    image = rng.normal(size=(1, 73, 41, 24)).astype(np.float32)
    want = list(tflrun.load_model(b.build(), backend="native").invoke(image))
    for threads in (2, 3, 7):
        with fenced(), compiled_runs() as runs:
            model = tflrun.load_model(b.build(), backend="native", threads=threads)
            for _ in range(5):
                assert_same(model.invoke(image), want)
        assert [run.threads for run in runs] == [threads]
    assert_native_matches_numpy(b.build(), image, threads=2)
    assert shared_calls and all(len(call.threads) > 1 for call in shared_calls)

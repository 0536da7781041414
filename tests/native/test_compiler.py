"""The compiler's interface: graphs in, runs out."""

import gc
import importlib
import pkgutil
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.graphs import compiler, convolve, prepared
from tests.support.native import fenced
from tflparse import Builder, ExecutionError
from tflrun import forms
from tflrun.forms.movement import Overwrite
from tflrun.native.lower.registry import lowering_of
from tflrun.native.runtime import loaded, workers
from tflrun.prepare import Form


def test_every_form_has_a_lowering_in_the_folder_named_after_its_file():
    parts = "FloatMath IntegerMath HybridMath Elementwise Link RowStep Layout Reading Scan"
    families = {module.name for module in pkgutil.iter_modules(forms.__path__)}
    for family in families - {"control"}:  # those forms are for the engine
        for name, form in vars(importlib.import_module(f"tflrun.forms.{family}")).items():
            is_own = isinstance(form, type) and form.__module__.endswith(family)
            if is_own and issubclass(form, Form) and name not in parts.split():
                lowering = lowering_of(SimpleNamespace(form=object.__new__(form)))
                assert lowering.lower.__module__.startswith(f"tflrun.native.lower.{family}.")


def test_an_output_may_be_repeated_or_be_an_input_or_a_constant():
    b = Builder()
    x, constant = b.input([2]), b.constant(np.float32([10, 20]))
    y = b.add("ADD", x, constant)
    with fenced():
        results = compiler().compile(prepared(b, y, x, constant, y)).call((np.float32([1, 2]),))
    assert np.array(results).tolist() == [[11, 22], [1, 2], [10, 20], [11, 22]]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_dropped_run_frees_everything_without_the_cycle_collector(threads, monkeypatch):
    monkeypatch.setattr(loaded, "_SHARED_RUN", 1)
    monkeypatch.setattr(loaded, "_SHARED_CALL", 0)
    b = Builder()
    graph = prepared(b, convolve(b, b.input([1, 30, 30, 16]), (16, 1, 1, 16)))
    gc.disable()
    try:
        run = compiler(threads).compile(graph)
        run.call((np.ones((1, 30, 30, 16), np.float32),))
        assert run.threads == threads
        arena = run._idle[0].outputs[0].base
        held = [weakref.ref(x) for x in (run, arena, run.executable, *run.shared)]
        # Once every worker has taken a later job, each is done with this run's.
        meeting = threading.Barrier(sum(x.name == "tflrun worker" for x in threading.enumerate()) + 1)
        workers.offer([meeting.wait] * (meeting.parties - 1))
        meeting.wait()
        del run, arena
        assert [reference() for reference in held] == [None] * len(held)
    finally:
        gc.enable()


def in_place(graph):
    updates = [node for node in graph.nodes if isinstance(node.form, Overwrite)]
    kernels = {node: node.kernel._replace(form=node.form.replace(in_place=True)) for node in updates}
    return graph.replace({node: [node.replace(kernel=kernel)] for node, kernel in kernels.items()})


def calls_on(run, size):
    return sum(any(buffer.size == size for buffer in call.buffers) for call in run.calls)


def test_an_update_in_place_touches_only_its_part_and_not_the_callers_array():
    b = Builder()
    graph = prepared(b, b.add("DYNAMIC_UPDATE_SLICE", b.input([100]), b.input([2]), b.input([1], "INT32")))
    copying, updating = (compiler().compile(g) for g in (graph, in_place(graph)))
    assert (calls_on(copying, 400), calls_on(updating, 400)) == (2, 1)
    x = np.zeros(100, np.float32)
    with fenced():
        for start in (7, 50):
            assert updating.call((x, [1, 2], [start]))[0].nonzero()[0].tolist() == [start, start + 1]
    assert not x.any()


def test_a_fault_reports_its_indices_before_an_update_overwrites_them():
    b = Builder()
    indices = b.input([2], "INT32")
    found = b.add("GATHER", np.float32([5, 6]), indices, type="FLOAT32")
    graph = prepared(b, found, b.add("DYNAMIC_UPDATE_SLICE", indices, [0], b.input([1], "INT32")))
    with pytest.raises(ExecutionError, match=r"GATHER.*index 9 is out of range"):
        compiler().compile(in_place(graph)).call(([1, 9], [1]))

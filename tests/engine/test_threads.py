"""Threads, forks and pickles that share a model's state."""

import copy
import os
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
import pytest

from tests.support.control import assign, initialize, read
from tests.support.platforms import windows_has_no
from tflparse import Builder, Limits
from tflrun import compare, load_model
from tflrun.engine.budget import Budget

SIZE, CALLS = 20_000, 400
ONES = np.ones(SIZE, np.float32)
on_both_backends = pytest.mark.parametrize("backend", ["numpy", "native"])


def with_tensor(step="NEG"):
    b = Builder()
    total, x = b.variable([SIZE], name="total"), b.input([SIZE])
    b.operator("SUB", [total, b.add(step, x, shape=[SIZE])], [total])
    b.output(total)
    b.signature("add", {"x": x}, {"total": total})
    return b.build()


def with_resource():
    """Two signatures add to one variable, which a third subgraph starts."""
    b = Builder()
    initialize(b, other := b.subgraph(), total=0 * ONES)
    for key, graph in ("add", b), ("also", other):
        x = graph.input([SIZE])
        assign(graph, "total", total := graph.add("ADD", read(graph, "total", [SIZE]), x))
        graph.output(total)
        graph.signature(key, {"x": x}, {"total": total})
    return b.build()


@pytest.fixture(autouse=True)
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def on_threads(*actions):
    """Each action's results. All are on threads of their own, or the barrier would break."""
    barrier = threading.Barrier(len(actions), timeout=60)

    def repeat(action):
        barrier.wait()
        return [action() for _ in range(CALLS // len(actions))]

    with ThreadPoolExecutor(len(actions)) as pool:
        return [result for results in pool.map(repeat, actions) for result in results]


def level(array):
    assert array.min() == array.max()
    return array[0]


@on_both_backends
@pytest.mark.parametrize("make", [with_tensor, with_resource])
def test_each_call_sees_all_those_before_it(make, backend):
    model = load_model(make(), backend=backend)
    last = list(model.signatures.values())[-1]
    calls = [lambda: level(model.invoke(ONES)[0]), lambda: level(last.invoke(ONES)[0])]
    assert sorted(on_threads(*calls * 2)) == list(range(1, CALLS + 1))


@on_both_backends
@pytest.mark.parametrize("make", [with_tensor, with_resource])
def test_the_state_is_read_and_set_between_calls(make, backend):
    model = load_model(make(), backend=backend)
    on_threads(
        lambda: level(model.invoke(ONES)[0]),
        lambda: level(model.trace(ONES)["total"]),
        lambda: level(model.state["total"]),
        lambda: level(copy.copy(model).state["total"]),
        lambda: model.state.update({"total": 7 * ONES}),
        lambda: setattr(model, "state", model.state),
        model.infer_shapes,
        model.reset,
    )


def test_a_comparison_undoes_only_its_own_calls():
    model, other = (load_model(with_tensor(), backend="numpy") for _ in range(2))
    on_threads(*[lambda: model.invoke(ONES)] * 3, lambda: compare(model, other, ONES))
    assert level(model.state["total"]) == CALLS * 3 / 4


def test_memory_that_two_threads_claim_at_once_counts_once():
    barrier, total, owner = threading.Barrier(2, timeout=60), [0], np.zeros(100, np.uint8)
    budget = Budget(Limits(), 0, lambda: None, {}, total)
    with mock.patch.object(Budget, "spend", lambda *_, **__: barrier.wait()):
        on_threads(*[partial(budget.hold, owner, 100)] * 2)
    assert total == [100]
    del owner
    assert total == [0]


def test_a_model_without_state_makes_no_thread_wait():
    barrier, b = threading.Barrier(2, timeout=60), Builder()
    b.output(b.add("CUSTOM:Meet", b.input([1])))
    model = load_model(b.build(), custom_ops={"Meet": lambda x: x * barrier.wait()})
    assert sum(on_threads(*[lambda: model.invoke([1.0])[0][0]] * 2)) == CALLS / 2


@windows_has_no("fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_a_call_can_call():
    parent, entered, forked = os.getpid(), threading.Event(), threading.Event()

    def wait(x):
        entered.set()
        assert os.getpid() != parent or forked.wait(60)
        return -x

    model = load_model(with_tensor("CUSTOM:Wait"), backend="numpy", custom_ops={"Wait": wait})
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(model.invoke, ONES)
        assert entered.wait(60)
        if not (child := os.fork()):
            try:
                signal.alarm(30)
                os._exit(int(model.invoke(ONES)[0][0]) + 10)
            finally:
                os._exit(1)
        forked.set()
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 11
        assert level(call.result()[0]) == 1


def test_what_is_pickled_together_shares_its_state():
    model = load_model(with_resource())
    model.invoke(ONES)
    twin, signatures = pickle.loads(pickle.dumps((model, model.signatures)))
    alone = pickle.loads(pickle.dumps(model.signatures["also"]))
    entries = signatures["add"], signatures["also"], twin, alone, copy.copy(model), model
    assert [level(entry.invoke(ONES)[0]) for entry in entries] == [2, 3, 4, 2, 2, 2]

"""A call that is like the last takes one short way, however it is made, and nothing else does."""

from unittest import mock

import numpy as np
import pytest

import tflparse
from tflparse import Builder, InputError, LimitError, Limits
from tflrun import Interpreter, load_model
from tflrun.engine.budget import Budget
from tflrun.engine.runtime import Runtime

X, Y = np.float32([[1, 2, 3]]), np.float32([[10, 20, 30]])


def difference(outputs=1, in_numpy=False):
    b = Builder()
    x, y = b.input([-1, 3]), b.input([-1, 3])
    result = b.add("SUB", x, y)
    if in_numpy:
        result = b.add("FLOOR_DIV", result, np.float32(1))
    b.output(*[result] * outputs)
    b.signature("main", {"x": x, "y": y}, {"difference": result})
    return b.build()


def the_long_way():
    return mock.patch.object(Runtime, "run", autospec=True, side_effect=Runtime.run)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("shape", [{}, {"outputs": 2}, {"in_numpy": True}])
def test_every_way_to_give_the_inputs(backend, shape):
    model = load_model(difference(**shape), backend=backend)
    model.invoke(X, Y)
    strided = np.repeat(Y, 2, axis=1)[:, ::2]
    ways = [
        (X, Y),
        ({"x": X, "y": Y},),
        ({"y": Y, "x": X},),
        ({1: Y, 0: X},),
        (X[0], Y.tolist()),
        (X, strided),
    ]
    with the_long_way() as run:
        for inputs in [*ways, (X.astype(np.float64), Y)]:
            for _ in range(2):
                first, *others = model.invoke(*inputs)
                assert first.tolist() == (X - Y).tolist()
                assert all(x.tolist() == first.tolist() and not np.shares_memory(x, first) for x in others)
                first.fill(0)
        assert not run.called
        assert model.invoke(np.vstack([X, Y]), Y)[0].shape == (2, 3)
        assert run.called


def test_what_only_looks_like_the_last_call_is_refused():
    model = load_model(difference())
    model.invoke({"x": X, "y": Y})
    for inputs in [
        ({"x": X, "z": Y},),
        ({"x": X, "y": Y, "z": Y},),
        ({"x": X},),
        (X,),
        (X, Y, Y),
        (X, 1j * Y),
    ]:
        with pytest.raises(InputError):
            model.invoke(*inputs)
    model.close()
    with pytest.raises(InputError, match="closed"):
        model.invoke({"x": X, "y": Y})


def test_values_that_need_checking_are_checked_each_time():
    b = Builder()
    b.output(b.add("DEQUANTIZE", b.input([2], "INT4", scale=0.5), type="FLOAT32"))
    model = load_model(b.build())
    assert model.invoke(np.int8([7, -8]))[0].tolist() == [3.5, -4]
    with pytest.raises(InputError, match="do not fit"):
        model.invoke(np.int8([8, 0]))


def test_numpy_neither_warns_nor_goes_unlimited_in_a_repeated_call():
    b = Builder()
    size = b.input([1], "INT32")
    b.output(b.add("DIV", b.add("FILL", size, np.float32(1), type="FLOAT32"), np.float32(0)))
    model = load_model(b.build(), backend="numpy", limits=Limits(work=10**6))
    with np.errstate(all="raise"):
        for _ in range(3):
            assert model.invoke(np.int32([2]))[0].tolist() == [np.inf] * 2
    with pytest.raises(LimitError, match="work"):
        model.invoke(np.int32([10**7]))


def test_interrupts_do_not_add_up_to_the_limit_on_depth():
    model = load_model(difference(), backend="numpy", limits=Limits(subgraph_depth=2))
    model.invoke(X, Y)
    with mock.patch.object(Budget, "__exit__", side_effect=KeyboardInterrupt):
        for _ in range(5):
            with pytest.raises(KeyboardInterrupt):
                model.invoke(X, Y)
    assert model.invoke(X, Y)[0].tolist() == (X - Y).tolist()


def test_the_drop_in_and_its_runner():
    interpreter = Interpreter(model_content=tflparse.serialize(difference()))
    runner = interpreter.get_signature_runner()
    runner(x=X, y=Y)
    with the_long_way() as run:
        assert runner(y=X, x=Y)["difference"].tolist() == (Y - X).tolist()
        interpreter.set_tensor(0, 2 * X)
        interpreter.invoke()
        assert interpreter.get_tensor(2).tolist() == X.tolist()
        assert not run.called
    assert runner(x=np.vstack([X, Y]), y=Y)["difference"].tolist() == [(X - Y)[0].tolist(), [0, 0, 0]]
    assert runner(x=X, y=Y)["difference"].shape == (1, 3)

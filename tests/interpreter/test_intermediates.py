"""What the drop-in `Interpreter` does beyond LiteRT's."""

import pickle
import traceback

import numpy as np
import pytest

import tflparse
import tflrun
from tests.support.control import handle, initialize
from tests.support.corpus import FIXTURES
from tflparse import Builder, InputError, UnsupportedError
from tflrun.entry import EntryPoint
from tflrun.native.cpu import available_cpus

BACKENDS = ["numpy", "native"] if available_cpus() else ["numpy"]


def load(builder, **options):
    return tflrun.Interpreter(model_content=tflparse.serialize(builder.build()), **options)


def allocated(builder, **options):
    interpreter = load(builder, **options)
    interpreter.allocate_tensors()
    return interpreter


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("preserve", [False, True])
@pytest.mark.parametrize("overwrite", ["set_tensor", "view", "the caller's array"])
def test_every_tensor_is_that_of_the_last_call(backend, preserve, overwrite):
    path, image = FIXTURES / "digits_int8.tflite", np.load(FIXTURES / "digit_int8.npy")
    wanted = dict(tflrun.load_model(path, backend="numpy").trace(image))
    interpreter = tflrun.Interpreter(path, experimental_preserve_all_tensors=preserve, backend=backend)
    interpreter.allocate_tensors()
    for value in (~image, image):
        interpreter.set_tensor(0, value)
        interpreter.invoke()
    if overwrite == "set_tensor":
        interpreter.set_tensor(0, ~image)
    else:
        (interpreter.tensor(0)() if overwrite == "view" else image).fill(3)
    del wanted[0, 0]
    for (_, index), value in wanted.items():
        np.testing.assert_array_equal(interpreter.get_tensor(index), value, strict=True)


def test_only_asking_for_an_intermediate_traces_and_only_once(monkeypatch):
    traces, trace = [], EntryPoint.trace
    monkeypatch.setattr(EntryPoint, "trace", lambda *arguments: traces.append(1) or trace(*arguments))
    interpreter = tflrun.Interpreter(FIXTURES / "digits_int8.tflite")
    interpreter.allocate_tensors()
    interpreter.invoke()
    interpreter.get_tensor_details()
    for index in (0, 1, 13):  # the input, a constant and the output
        interpreter.get_tensor(index)
    assert not traces
    for index in range(14):
        interpreter.get_tensor(index)
    assert traces == [1]


def running_total():
    b = Builder()
    initialize(b, total=np.float32([100]))
    x, variable = b.input([1]), handle(b, "total")
    before = b.add("READ_VARIABLE", variable, like=x, shape=[1])
    b.operator("ASSIGN_VARIABLE", [variable, after := b.add("ADD", before, x)], [])
    b.output(y := b.add("NEG", after))
    return b, x, before, y


@pytest.mark.parametrize("backend", BACKENDS)
def test_looking_back_neither_misses_nor_disturbs_the_state(backend):
    b, x, before, y = running_total()
    interpreter = allocated(b, backend=backend)
    for step in range(5):
        interpreter.set_tensor(x, np.float32([1]))
        interpreter.invoke()
        interpreter.reset_all_variables()  # which, as in LiteRT, leaves resource variables alone
        if step != 2:
            assert interpreter.get_tensor(before) == [100 + step]
        assert interpreter.get_tensor(y) == [-101 - step]


@pytest.mark.parametrize("calls", [2, 31, 32, 33, 70])
def test_looking_back_after_many_calls(calls):
    b, x, before, y = running_total()
    interpreter = allocated(b)
    for step in range(calls):
        interpreter.set_tensor(x, np.float32([step]))
        interpreter.invoke()
    assert interpreter.get_tensor(before) == 100 + sum(range(calls - 1))
    interpreter.invoke()
    assert interpreter.get_tensor(y) == -100 - sum(range(calls)) - step


@pytest.mark.parametrize("change", ["set_tensor", "view", "reset"])
def test_looking_back_after_the_user_has_changed_the_state(change):
    b, one = Builder(), np.float32([[1]])
    x, state = b.input([1, 1]), b.variable([1, 1])
    b.output(b.add("NEG", total := b.add("RNN", x, one, one, np.float32([1]), state)))
    interpreter = allocated(b)
    for step in range(5):
        if step == 3 and change == "set_tensor":
            interpreter.set_tensor(state, 0 * one)
        elif step == 3:
            interpreter.tensor(state)().fill(0) if change == "view" else interpreter.reset_all_variables()
        interpreter.invoke()
    assert interpreter.get_tensor(total) == 2


def test_a_reset_does_not_change_the_last_call():
    b, one = Builder(), np.float32([[1]])
    x, state = b.input([1, 1]), b.variable([1, 1])
    b.output(b.add("NEG", total := b.add("RNN", x, one, one, np.float32([1]), state)))
    interpreter = allocated(b)
    for _ in range(3):
        interpreter.invoke()
    interpreter.reset_all_variables()
    view = interpreter.tensor(state)()
    assert interpreter.get_tensor(total) == 3
    view += 7
    assert interpreter.get_tensor(state) == 7


def test_unseeded_random_values_are_those_that_were_used():
    b = Builder()
    b.output(y := b.add("NEG", noise := b.add("RANDOM_UNIFORM", [50], type="FLOAT32")))
    interpreter = allocated(b)
    interpreter.invoke()
    np.testing.assert_array_equal(interpreter.get_tensor(noise), -interpreter.get_tensor(y))


@pytest.mark.skipif("native" not in BACKENDS, reason="this host runs no compiled code")
def test_looking_back_keeps_the_backend_that_ran():
    b = Builder()
    x = b.input([1000])
    b.output(y := b.add("NEG", squashed := b.add("TANH", x)))
    interpreter, seen = load(b), set()
    for size in (1000, 1001, 1000):  # compiled, and not
        interpreter.resize_tensor_input(x, [size])
        interpreter.allocate_tensors()
        interpreter.set_tensor(x, np.linspace(-3, 3, 1001, dtype=np.float32)[:size])
        interpreter.invoke()
        np.testing.assert_array_equal(interpreter.get_tensor(squashed), -interpreter.get_tensor(y))
        seen.add(interpreter.get_tensor(y)[:1000].tobytes())
    assert len(seen) == 2, "the two backends must differ for this test to show anything"


def test_tensors_of_a_branch():
    b = Builder()
    branch = b.subgraph()
    branch.output(branch.add("NEG", inner := branch.add("ABS", branch.input([2]))))
    x = b.input([2])
    indices = {"then_subgraph_index": branch.index, "else_subgraph_index": branch.index}
    b.output(b.add("IF", b.input([1], "BOOL"), x, like=x, **indices))
    interpreter = allocated(b)
    interpreter.set_tensor(x, np.float32([-4, 5]))
    interpreter.invoke()
    assert interpreter.get_tensor(inner, branch.index).tolist() == [4, 5]


def test_a_view_held_over_a_signature_call():
    b = Builder()
    x = b.input([1])
    b.output(y := b.add("NEG", middle := b.add("ABS", x)))
    b.signature("main", {"self": x}, {"y": y, "middle": middle})
    interpreter = allocated(b)
    view = interpreter.tensor(x)()
    assert interpreter.get_signature_runner()(self=np.float32([-2])) == {"middle": 2, "y": -2}
    assert view == -2


def test_a_declared_shape_that_cannot_run_may_be_resized_first():
    b = Builder()
    b.output(y := b.add("TRANSPOSE", x := b.input([]), [1, 0]))
    interpreter = load(b)
    with pytest.raises(RuntimeError, match="TRANSPOSE"):
        interpreter.allocate_tensors()
    interpreter.resize_tensor_input(x, [2, 3])
    interpreter.allocate_tensors()
    interpreter.invoke()
    assert interpreter.get_tensor(y).shape == (3, 2)


def test_a_constant_may_be_set_only_if_it_is_an_input():
    b = Builder()
    x, given, fixed = b.input([1]), b.constant(np.float32([10])), b.constant(np.float32([100]))
    b.output(y := b.add("ADD", b.add("ADD", x, given), fixed))
    model = b.build()
    model.subgraphs[0].inputs += (given,)
    interpreter = tflrun.Interpreter(model_content=tflparse.serialize(model))
    interpreter.allocate_tensors()
    interpreter.invoke()
    assert interpreter.get_tensor(y) == 110
    interpreter.set_tensor(given, np.float32([20]))
    interpreter.invoke()
    assert interpreter.get_tensor(y) == 120
    with pytest.raises(ValueError, match="is a constant"):
        interpreter.set_tensor(fixed, np.float32([0]))


def test_an_unused_tensor_of_absurd_size_is_refused():
    b = Builder()
    unused = b.tensor([2**31 - 1] * 3)
    b.output(b.add("NEG", b.input([1])))
    with pytest.raises(ValueError, match="tensor_bytes"):
        allocated(b).get_tensor(unused)


@pytest.mark.parametrize("kind", [ValueError, OSError, UnsupportedError])
def test_a_delegate_fails_as_callers_expect(kind):
    with pytest.raises(kind, match="Failed to load delegate from libedgetpu"):
        tflrun.load_delegate("libedgetpu.so.1", {"device": "usb"})


def test_errors_cross_processes():
    with pytest.raises(ValueError) as caught:
        tflrun.Interpreter()
    error = pickle.loads(pickle.dumps(caught.value))
    assert (type(error), str(error)) == (caught.type, str(caught.value))
    assert isinstance(error, InputError)


def test_errors_give_their_place_and_cause():
    b = Builder()
    b.output(b.add("CUSTOM:Fail", b.add("NEG", b.input([1])), shape=[1]))
    with pytest.raises(RuntimeError) as caught:
        allocated(b, custom_ops={"Fail": lambda x: 1 / 0}).invoke()
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert (error.subgraph, error.operator) == (0, 1)
    assert "1 / 0" in "".join(traceback.format_exception(caught.value))


def test_a_function_with_state_is_called_once_if_tensors_are_preserved():
    b, calls = Builder(), iter(range(9))
    b.output(b.add("NEG", counted := b.add("CUSTOM:Count", b.input([1]), shape=[1])))
    custom_ops = {"Count": lambda x: x + next(calls)}
    interpreter = allocated(b, custom_ops=custom_ops, experimental_preserve_all_tensors=True)
    for step in range(3):
        interpreter.invoke()
        interpreter.get_tensor_details()
        assert interpreter.get_tensor(counted) == step

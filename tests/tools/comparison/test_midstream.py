import numpy as np
import pytest

from tests.support.control import handle, initialize
from tests.support.debugging import load
from tflparse import Builder
from tflrun import compare

pytestmark = pytest.mark.filterwarnings("ignore")
STREAM = np.random.default_rng(0).normal(size=(4, 1, 8)).astype(np.float32)


def running_total():
    b = Builder()
    initialize(b, total=0 * STREAM[0])
    x, total = b.input([1, 8], name="x"), handle(b, "total")
    state = b.add("READ_VARIABLE", total, type="FLOAT32", shape=[1, 8], name="state")
    summed = b.add("ADD", state, x, name="recurrent")
    b.operator("ASSIGN_VARIABLE", [total, summed], [])
    b.output(b.add("TANH", summed, name="y"))
    return b.build()


def svdf():
    b, rng = Builder(), np.random.default_rng(1)
    features, times = (rng.normal(0, 0.3, shape).astype(np.float32) for shape in ((8, 8), (8, 3)))
    x, state = b.input([1, 8], name="x"), b.variable([1, 24], name="state")
    recurrent = b.add("SVDF", x, features, times, None, state, rank=1, shape=(1, 8), name="recurrent")
    b.output(b.add("TANH", recurrent, name="y"))
    return b.build()


def outcome(tmp_path, source, names, wrong=None):
    device = load(source)
    *_, trace = map(device.trace, STREAM)
    dump = {name: trace[name] + np.float32(name == wrong) for name in names}
    if wrong == "recurrent":
        dump["y"] = np.tanh(dump["recurrent"])
    np.savez(tmp_path / "dump.npz", **dump)
    result = compare(load(source), tmp_path / "dump.npz")
    return result.first.name if result.outcome == "failed" else result.outcome


@pytest.mark.parametrize("source", [running_total(), svdf()], ids=["resource", "variable"])
@pytest.mark.parametrize(
    ("names", "wrong", "expected"),
    [
        ("x state recurrent y", None, "passed"),
        ("x state recurrent y", "recurrent", "recurrent"),
        ("x state recurrent y", "y", "y"),
        ("x recurrent y", None, "undecided"),
        ("x recurrent y", "y", "y"),
        ("x y", None, "undecided"),
        ("x y", "y", "undecided"),
    ],
)
def test_a_dump_from_the_middle_of_a_stream(tmp_path, source, names, wrong, expected):
    assert outcome(tmp_path, source, names.split(), wrong) == expected


def test_state_from_memory_that_was_reused_fails_no_device(tmp_path):
    *_, trace = map(load(running_total()).trace, STREAM)
    np.savez(tmp_path / "dump.npz", x=trace["x"], state=STREAM[0], recurrent=trace["y"], y=trace["y"])
    result = compare(load(running_total()), tmp_path / "dump.npz")
    assert result.outcome == "undecided" and "reused" in result.reasons[0]


def test_a_wrong_recurrent_layer_is_not_taken_for_state(tmp_path):
    model = load(svdf())
    wrong = np.ones((1, 8), np.float32)
    np.savez(tmp_path / "dump.npz", x=STREAM[0], recurrent=wrong, y=np.tanh(wrong))
    assert compare(model, tmp_path / "dump.npz").outcome == "undecided"


@pytest.mark.parametrize("source", [running_total(), svdf()], ids=["resource", "variable"])
def test_a_log_from_the_first_call_on_needs_no_state(tmp_path, source):
    device, model = load(source), load(source)
    calls = (f"x: {x.tolist()}\ny: {device.invoke(x)[0].tolist()}\n" for x in STREAM)
    (tmp_path / "serial.log").write_text("".join(calls))
    assert compare(model, tmp_path / "serial.log").passed
    assert np.array_equal(model.invoke(STREAM[0]), load(source).invoke(STREAM[0]))

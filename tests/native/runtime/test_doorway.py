"""The generated function that takes a call's arrays from Python."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from tests.support.corpus import FIXTURES
from tests.support.graphs import compiler, prepared
from tflparse import Builder
from tflrun.native.lower.status import DONE
from tflrun.native.runtime.workspace import Workspace

SQUARE = np.arange(9, dtype=np.float32).reshape(3, 3)
ONE = np.array(1, np.float32)


@pytest.fixture(scope="module")
def run():
    b = Builder()
    graph = prepared(b, b.add("ADD", b.input([3, 3]), b.input([])))
    yield compiler().compile(graph)


def test_it_takes_arrays_like_its_own_wherever_they_lie(run):
    unaligned = np.frombuffer(b"?" + SQUARE.tobytes(), np.float32, offset=1).reshape(3, 3)
    for x in (SQUARE, unaligned, np.vstack([SQUARE, SQUARE])[3:]):
        workspace = Workspace(run)
        assert workspace.enter((x, ONE)) == DONE
        assert workspace.outputs[0].tolist() == (SQUARE + 1).tolist()


@pytest.mark.parametrize(
    "x",
    [
        *(None, 1.0, b"", object(), SQUARE.tolist(), np.float32(1)),
        *(np.ma.array(SQUARE), SQUARE.view(np.int32), SQUARE.astype(">f4"), SQUARE.astype(object)),
        *(SQUARE[:2], SQUARE.reshape(9), SQUARE.reshape(1, 9), SQUARE[..., None], ONE),
    ],
)
def test_it_declines_all_else(run, x):
    assert run.call((x, ONE), False) is None


def test_it_looks_at_every_array_and_keeps_none(run):
    for arrays in [(), (SQUARE,), (SQUARE, ONE, ONE), (SQUARE, ONE[None]), (SQUARE, np.float32(1))]:
        assert run.call(arrays, False) is None
    references = sys.getrefcount(SQUARE)
    for _ in range(100):
        run.call((SQUARE, ONE), False)
    assert sys.getrefcount(SQUARE) == references


@pytest.mark.parametrize("are_checked", [False, True])
def test_python_takes_other_layouts_and_equal_types(run, are_checked):
    for x in (SQUARE.T, SQUARE[::-1], np.broadcast_to(ONE, (3, 3)), pickle.loads(pickle.dumps(SQUARE))):
        assert run.call((x, ONE), are_checked)[0].tolist() == (x + 1).tolist()


def test_python_exits_while_a_thread_is_in_a_call():
    script = """if True:
        import sys, threading, numpy as np, tflrun
        model, x = tflrun.load_model(sys.argv[1], backend="native"), np.load(sys.argv[2])
        def work():
            while model.invoke(x):
                started.set()
        started = threading.Event()
        threading.Thread(target=work, daemon=True).start()
        started.wait()
    """
    files = FIXTURES / "digits_int8.tflite", FIXTURES / "digit_int8.npy"
    finished = subprocess.run([sys.executable, "-c", script, *files], capture_output=True, timeout=100)
    assert (finished.returncode, finished.stderr) == (0, b"")

"""SIGTERM and SIGHUP leave nothing behind."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tflparse
from tests.support.debugging import INT8
from tests.support.feeding import identity, saved
from tests.support.platforms import WINDOWS, windows_has_no
from tflparse.files import atomic_write
from tflrun.cli import main

HANG_UP = "SIGBREAK" if WINDOWS else "SIGHUP"

# Runs a command, and sends itself a signal after each call of one function.
SIGNALLED = """import os, pathlib, signal, sys
from tflrun.cli import main
signal.signal(signal.{hang_up}, signal.SIG_DFL)
{before}
def signalling(*arguments, real={function}):
    real(*arguments)
    signal.raise_signal(signal.{name})
{function} = signalling
sys.exit(main())"""


def status_after(name):
    return 3 if WINDOWS else -getattr(signal, name)


def signalled(folder, function, name, *arguments, before=""):
    script = SIGNALLED.format(function=function, name=name, before=before, hang_up=HANG_UP)
    ended = subprocess.run([sys.executable, "-c", script, *arguments], cwd=folder, stderr=subprocess.PIPE)
    assert not ended.stderr
    return ended.returncode


@pytest.mark.parametrize(
    ("function", "name", "arguments"),
    [
        ("os.fsync", "SIGTERM", ["convert", INT8, "old.cc"]),
        ("os.fsync", HANG_UP, ["inspect", INT8, "--html", "new.html"]),
        ("pathlib.Path.write_bytes", "SIGTERM", ["trace", INT8, "--random", "-o", "new"]),
        ("pathlib.Path.write_bytes", HANG_UP, ["trace", INT8, "--random", "-o", "."]),
    ],
)
def test_a_write_is_undone(tmp_path, function, name, arguments):
    (tmp_path / "old.cc").write_text("old")
    assert signalled(tmp_path, function, name, *arguments) == status_after(name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_mapped_model_is_never_left_under_another_name(tmp_path):
    """Windows replaces it with two renames."""
    model = identity([1])
    model.buffers.append(bytes(9 << 20))
    saved(model, tmp_path / "m.tflite")
    rename = "os.rename" if WINDOWS else "os.replace"
    assert signalled(tmp_path, rename, HANG_UP, "convert", "m.tflite", "m.tflite") == status_after(HANG_UP)
    assert os.listdir(tmp_path) == ["m.tflite"]
    assert len(tflparse.parse(tmp_path / "m.tflite").buffers[-1]) == 9 << 20


def test_a_trace_that_is_being_moved_in_leaves_the_earlier_one(tmp_path):
    arguments = ["trace", INT8, "--random", "--backend", "numpy", "-o", str(tmp_path)]
    assert main(arguments) == 0
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status = signalled(tmp_path, "os.replace", "SIGTERM", *arguments, "--no-constants")
    assert status == status_after("SIGTERM")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "before",
    [
        f"signal.signal(signal.{HANG_UP}, signal.SIG_IGN)",
        f"signal.signal(signal.{HANG_UP}, lambda *_: None)",
        pytest.param(
            "import faulthandler; faulthandler.register(signal.SIGHUP, sys.stdout)",  # a handler in C
            marks=windows_has_no("faulthandler.register"),
        ),
    ],
)
def test_a_signal_that_is_ignored_or_handled_stays_so(tmp_path, before):
    assert signalled(tmp_path, "os.fsync", HANG_UP, "convert", INT8, "m.json", before=before) == 0
    assert os.listdir(tmp_path) == ["m.json"]


def test_a_write_leaves_the_handlers_as_they_were(tmp_path):
    def handlers():
        return signal.getsignal(signal.SIGTERM), signal.getsignal(getattr(signal, HANG_UP))

    before = handlers()
    with pytest.raises(KeyError), atomic_write(tmp_path / "outer"):
        tflparse.save(identity([1]), tmp_path / "inner")
        raise KeyError
    with ThreadPoolExecutor(1) as thread:
        thread.submit(tflparse.save, identity([1]), tmp_path / "threaded").result()
    assert handlers() == before and sorted(os.listdir(tmp_path)) == ["inner", "threaded"]


@pytest.mark.parametrize(
    ("name", "send"), [("SIGTERM", "kill"), pytest.param("SIGHUP", "killpg", marks=windows_has_no("killpg"))]
)
def test_busy_workers_end_with_the_evaluation(tmp_path, name, send):
    b = tflparse.Builder()
    b.output(b.add("CUSTOM:Wait", b.input([1, 2]), shape=[1, 2]))
    saved(b.build(), tmp_path / "m.tflite")
    np.save(tmp_path / "x.npy", np.zeros((500, 2), np.float32))
    (tmp_path / "ops.py").write_text("import os, time\ndef Wait(x): os.write(1, b'.'), time.sleep(60)")
    before = set(os.listdir(tmp_path))
    arguments = ["m.tflite", "x.npy", "--plugin", "ops.py", "-j", "2", "-o", "p.csv", "--backend", "numpy"]
    with subprocess.Popen(
        [sys.executable, "-m", "tflrun", "eval", *arguments],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=None if WINDOWS else lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        assert process.stdout.read(2) == b".."
        getattr(os, send)(process.pid, getattr(signal, name))
        _, errors = process.communicate(timeout=30)  # the pipes end only when every worker has
    assert (process.returncode, errors) == (getattr(signal, name) * (1 if WINDOWS else -1), b"")
    # Windows ends a process that is killed at once, with no chance to clean up.
    assert {name for name in os.listdir(tmp_path) if not (WINDOWS and name.endswith(".partial"))} == before

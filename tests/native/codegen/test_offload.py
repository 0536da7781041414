"""Whatever the compiler's child process does, the code that is kept answers its own request."""

import os
import sys
import venv
from unittest import mock

import numpy as np
import pytest

from tests.support.corpus import FIXTURES
from tests.support.oracle import assert_same
from tests.support.platforms import WINDOWS
from tflrun import load_model
from tflrun.native.codegen import code, offload, toolchain
from tflrun.native.codegen.emit import Function
from tflrun.native.cpu import host_cpu

DIGITS, DIGIT = FIXTURES / "digits_int8.tflite", np.load(FIXTURES / "digit_int8.npy")
CHILD = sys.modules[offload.start_child.__module__]


def text_of(number):
    f = Function(host_cpu())
    f.argument("i64").store(f.index(number))
    return f.text()


TEXTS = [text_of(number) for number in range(3)]
CODES = [toolchain.compile_text(text, host_cpu()) for text in TEXTS]


def answers():
    with offload.child_compiler() as compile_text:
        return [compile_text(text, host_cpu()) for text in TEXTS]


@pytest.fixture
def wrapper(tmp_path, monkeypatch):
    """Puts a shell script in Python's place. Its third argument is the socket."""

    if WINDOWS:
        pytest.skip("Windows has no shell scripts")

    def install(script):
        path = tmp_path / "python"
        path.write_text(f"#!/bin/bash\nPYTHON='{sys.executable}'\n{script}\n")
        path.chmod(0o700)
        monkeypatch.setattr(sys, "executable", str(path))

    return install


def test_a_model_is_compiled_without_loading_llvm(folder, monkeypatch):
    monkeypatch.setattr(code, "_OFFLOADED_FROM", 1)
    monkeypatch.delitem(sys.modules, toolchain.__name__)
    got, want = (load_model(DIGITS, backend=name).invoke(DIGIT)[0] for name in ("native", "numpy"))
    assert_same(got, want)
    assert toolchain.__name__ not in sys.modules


def test_printing_disturbs_nothing(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "def shout(*_): os.write(1, b'ok\\n' * 30_000), os.write(2, b'Welcome\\n')\n"
        "shout(), sys.stdin.read(), sys.addaudithook(lambda event, _: event == 'marshal.loads' and shout())"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert answers() == CODES


def test_a_script_may_stand_before_python(wrapper):
    wrapper('echo ok; echo warning >&2; "$PYTHON" "$@"')
    assert answers() == CODES


@pytest.mark.parametrize(
    ("change", "answered"),
    [
        ("import llvmlite; llvmlite.__version__ += '.1'", 0),
        ("cache._sources = lambda _: [b'another tflrun']", 0),
        ("Channel.send = lambda c, m: send(c, m if b'define' in m else m[::-1])", 0),
        (
            "Channel.send = lambda c, m: send(c, m) if b'define' in m else "
            "sys.exit(c._end.send(b'9\\0\\0\\0a'))",
            0,
        ),
        ("Channel.receive = functools.cache(Channel.receive)", 1),
    ],
    ids=["other llvmlite", "other tflrun", "damaged code", "dies half way", "repeats itself"],
)
def test_a_child_that_errs_is_given_up(monkeypatch, change, answered):
    imports = (
        f"import functools; from tflrun.native.codegen import cache; from {CHILD.__name__} import Channel"
    )
    start, call = offload._SCRIPT.rsplit("; ", 1)
    monkeypatch.setattr(offload, "_SCRIPT", "; ".join([start, imports, "send = Channel.send", change, call]))
    assert answers() == CODES[:answered] + [None] * (3 - answered)


def test_a_silent_child_is_given_up_before_it_has_read_the_request(monkeypatch):
    monkeypatch.setattr(offload, "_PATIENCE", 0.2)
    monkeypatch.setattr(offload, "_SCRIPT", "import time; time.sleep(600)")
    with offload.child_compiler() as compile_text:
        assert compile_text(" " * 4_000_000, host_cpu()) is None


def test_a_virtual_environment_passes_the_channel_on(tmp_path, monkeypatch):
    """On Windows its Python is a launcher, which starts the real one."""
    venv.create(tmp_path, symlinks=not WINDOWS)
    monkeypatch.setattr(
        sys, "executable", str(tmp_path / ("Scripts/python.exe" if WINDOWS else "bin/python"))
    )
    assert answers() == CODES


@pytest.mark.parametrize(
    "script",
    ["echo usage", "exec sleep 600", 'exec cat <&"$3" >&"$3"', 'echo Welcome >&"$3"; exec "$PYTHON" "$@"'],
    ids=["ends", "is silent", "echoes", "writes to the socket"],
)
def test_a_program_that_is_no_python_is_given_up(wrapper, monkeypatch, script):
    monkeypatch.setattr(offload, "_PATIENCE", 0.2)
    wrapper(script)
    assert answers() == [None] * 3


@pytest.mark.parametrize("executable", ["/missing/python", "", None])
def test_a_model_compiles_without_a_child(folder, monkeypatch, executable):
    monkeypatch.setattr(code, "_OFFLOADED_FROM", 1)
    monkeypatch.setattr(sys, "executable", executable)
    monkeypatch.setattr("tflrun.native.codegen.toolchain", toolchain)
    monkeypatch.delitem(sys.modules, toolchain.__name__)
    got, want = (load_model(DIGITS, backend=name).invoke(DIGIT)[0] for name in ("native", "numpy"))
    assert_same(got, want)
    assert toolchain.__name__ in sys.modules


def test_a_child_that_cannot_be_timed_is_given_up():
    with mock.patch.object(CHILD.Channel, "send", side_effect=RuntimeError("can't start new thread")):
        assert answers() == [None] * 3


def test_the_answer_to_an_interrupted_request_serves_no_other():
    with offload.child_compiler() as compile_text:
        with (
            mock.patch.object(CHILD.Channel, "receive", side_effect=KeyboardInterrupt),
            pytest.raises(KeyboardInterrupt),
        ):
            compile_text(TEXTS[0], host_cpu())
        assert compile_text(TEXTS[1], host_cpu()) is None

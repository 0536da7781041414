"""Which backend runs what."""

import numpy as np
import pytest

from tests.support.corpus import FIXTURES
from tests.support.native import backends_used
from tflparse import Builder, InputError, UnsupportedError
from tflrun import load_model

DIGITS, DIGIT = FIXTURES / "digits_int8.tflite", np.load(FIXTURES / "digit_int8.npy")
SCORES = list(load_model(DIGITS, backend="numpy").invoke(DIGIT))


def test_a_whole_network_is_one_call():
    assert backends_used(load_model(DIGITS, backend="native"), DIGIT) == ["native"]


def test_other_operators_run_in_numpy_between_compiled_runs():
    b = Builder()
    x = b.input([3])
    doubled = b.add("ADD", x, x)
    b.output(b.add("MUL", b.add("CUMSUM", doubled, b.constant(0)), doubled))
    model = load_model(b.build(), backend="native")
    assert backends_used(model, [1, 2, 3]) == ["native", "numpy", "native"]
    assert model.invoke([1, 2, 3])[0].tolist() == [4, 24, 72]


def test_auto_uses_numpy_where_executable_memory_is_forbidden(monkeypatch):
    load_model(DIGITS, backend="native").invoke(DIGIT)
    monkeypatch.setattr("tflrun.native.runtime.memory.allows_executable_memory", lambda: False)
    assert set(backends_used(load_model(DIGITS), DIGIT)) == {"numpy"}
    with pytest.raises(UnsupportedError, match="executable memory"):
        load_model(DIGITS, backend="native")


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("TFLRUN_ISA", "mmx")
    with pytest.raises(InputError, match="portable, avx2"):
        load_model(DIGITS, backend="native")

import os
import sys
from unittest import mock

import numpy as np
import pytest

from tests.support.corpus import FIXTURES
from tests.support.native import assert_native_matches_numpy, backends_used, fenced
from tests.support.oracle import assert_same, rounds
from tflparse import Builder, InputError, UnsupportedError
from tflrun import load_model
from tflrun.native.codegen import cache, code, toolchain
from tflrun.native.cpu import host_cpu
from tflrun.native.lower.program import Buffer, KernelCall
from tflrun.native.runtime.arena import Arena

DIGITS, DIGIT = FIXTURES / "digits_int8.tflite", np.load(FIXTURES / "digit_int8.npy")
SCORES = list(load_model(DIGITS, backend="numpy").invoke(DIGIT))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TFLRUN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def compilations():
    """How many functions LLVM compiles to run the digit classifier."""
    with mock.patch.object(toolchain, "compile_text", wraps=toolchain.compile_text) as compile_text:
        assert_same(load_model(DIGITS, backend="native").invoke(DIGIT), SCORES)
    return compile_text.call_count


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


def test_the_cache_serves_a_second_load_and_survives_damage(folder):
    first = compilations()
    assert (first > 0, compilations()) == (True, 0)
    for position, file in enumerate(folder.iterdir()):
        data = file.read_bytes()
        file.write_bytes([b"", data[:-1], data[:-1] + bytes([data[-1] ^ 1])][position % 3])
    assert (compilations(), compilations()) == (first, 0)


def test_the_cache_is_keyed_by_the_generators_and_the_cpu(folder, monkeypatch):
    first = compilations()
    monkeypatch.setattr(cache, "_generator_version", lambda: b"newer")
    assert compilations() == first
    if host_cpu().name != "portable":
        monkeypatch.setenv("TFLRUN_ISA", "portable")
        assert compilations() > 0


@pytest.mark.parametrize(
    ("executable", "offloads"), [(sys.executable, True), ("/missing/python", False), ("", False)]
)
def test_a_child_process_compiles_where_it_can(folder, monkeypatch, executable, offloads):
    monkeypatch.setattr(code, "_OFFLOADED_FROM", 1)
    monkeypatch.setattr(sys, "executable", executable)
    monkeypatch.setattr("tflrun.native.codegen.toolchain", toolchain)
    monkeypatch.delitem(sys.modules, toolchain.__name__)
    assert_same(load_model(DIGITS, backend="native").invoke(DIGIT), SCORES)
    assert (toolchain.__name__ not in sys.modules) == offloads


def test_an_unwritable_cache_costs_only_time(folder):
    folder.write_text("a file is in the way")
    assert compilations() == compilations() > 0


def test_the_cache_is_bounded_and_spares_other_files(folder, monkeypatch):
    monkeypatch.setattr(cache, "CAPACITY", 200_000)
    monkeypatch.setattr(cache.CodeCache, "_room", 0)
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    for number in range(100):
        cache.CodeCache().put(str(number), bytes(10_000))
        assert sum(file.stat().st_size for file in folder.iterdir()) <= 200_000
    assert cache.CodeCache().get("99") == bytes(10_000)
    assert (folder / "notes.txt").exists()


def test_auto_compiles_only_what_is_called_often_and_then_remembers(folder):
    model = load_model(DIGITS)
    assert set(backends_used(model, DIGIT)) == {"numpy"}
    for batch in range(2, 30):
        assert set(backends_used(model, np.repeat(DIGIT, batch, axis=0))) == {"numpy"}
    assert not folder.exists()
    assert any(backends_used(model, DIGIT) == ["native"] for _ in range(10_000))
    assert backends_used(load_model(DIGITS), DIGIT) == ["native"]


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


def test_threads_never_change_a_result(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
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
    want = list(load_model(b.build(), backend="native").invoke(image))
    for threads in (2, 3, 7):
        with fenced():
            model = load_model(b.build(), backend="native", threads=threads)
            for _ in range(5):
                assert_same(model.invoke(image), want)
        assert model._shortcut[0].threads == threads
    assert_native_matches_numpy(b.build(), image, threads=2)


def test_buffers_that_are_alive_together_never_overlap():
    for rng in rounds("arena"):
        buffers = [Buffer(int(size)) for size in rng.integers(1, 999, 60)]
        uses = [(buffers[rng.integers(max(0, n - 4), n)], buffers[n]) for n in range(1, 60)]
        arena = Arena([KernelCall(None, None, pair, 1, 0, 0) for pair in uses], buffers[:1], buffers[-1:])
        for moment in range(len(uses)):
            alive = {b for pair in uses[: moment + 1] for b in pair} & {
                b for pair in uses[moment:] for b in pair
            }
            edges = [
                edge
                for b in sorted(alive, key=arena.offsets.get)
                for edge in (arena.offsets[b], arena.offsets[b] + b.size)
            ]
            assert edges == sorted(edges)
        assert arena.size < sum(buffer.size for buffer in buffers) / 3

"""The code cache."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import tflparse
import tflrun
from tests.support.corpus import FIXTURES
from tests.support.oracle import assert_same
from tflrun import load_model
from tflrun.native.codegen import cache, toolchain
from tflrun.native.cpu import host_cpu

DIGITS, DIGIT = FIXTURES / "digits_int8.tflite", np.load(FIXTURES / "digit_int8.npy")
SCORES = list(load_model(DIGITS, backend="numpy").invoke(DIGIT))


def compilations():
    """How many functions LLVM compiles to run the digit classifier."""
    with mock.patch.object(toolchain, "compile_text", wraps=toolchain.compile_text) as compile_text:
        assert_same(load_model(DIGITS, backend="native").invoke(DIGIT), SCORES)
    return compile_text.call_count


def test_the_cache_serves_a_second_load_and_survives_damage(folder):
    first = compilations()
    assert (first > 0, compilations()) == (True, 0)
    for position, file in enumerate(folder.iterdir()):
        data = file.read_bytes()
        file.write_bytes([b"", data[:-1], data[:-1] + bytes([data[-1] ^ 1])][position % 3])
    assert (compilations(), compilations()) == (first, 0)


def test_the_cache_is_keyed_by_the_generators_and_the_cpu(folder, monkeypatch):
    first = compilations()
    monkeypatch.setattr(cache, "generator_version", lambda: b"newer")
    assert compilations() == first
    if host_cpu().name != "portable":
        monkeypatch.setenv("TFLRUN_ISA", "portable")
        assert compilations() > 0


@pytest.mark.parametrize("name", ["ALIGNMENT", "SLACK"])
def test_the_cache_is_keyed_by_the_layout_of_memory(name, monkeypatch):
    """Packed weights and scratch memory are laid out by these, which lie outside the generators' sources."""
    before = cache.generator_version.__wrapped__()
    monkeypatch.setattr(cache, name, 512)
    assert cache.generator_version.__wrapped__() != before


def test_without_sources_the_cache_is_keyed_by_the_program(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_sources", lambda _: ())
    monkeypatch.setattr(sys, "executable", str(program := tmp_path / "frozen"))
    version = cache.generator_version.__wrapped__
    assert version() != version()
    program.write_text("first")
    assert (first := version()) == version()
    program.write_text("second")
    assert version() != first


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


def test_code_compiled_from_a_zip_is_keyed_by_its_sources(folder, tmp_path):
    script = """if True:
        import sys, numpy, tflrun
        assert ".zip" in tflrun.__file__
        print(tflrun.load_model(sys.argv[1], backend="native").invoke(numpy.load(sys.argv[2]))[0].tolist())
    """
    entries = []
    for edit in ("", "", "# newer"):
        archive = tmp_path / f"packages{len(edit)}.zip"
        if not archive.exists():
            with zipfile.ZipFile(archive, "w") as zipped:
                for root in (Path(package.__file__).parent for package in (tflparse, tflrun)):
                    for file in root.rglob("*.py"):
                        text = file.read_text() + (edit if file.name == "gemm.py" else "")
                        zipped.writestr(str(file.relative_to(root.parent)), text)
        command = [sys.executable, "-c", script, DIGITS, FIXTURES / "digit_int8.npy"]
        printed = subprocess.check_output(
            command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(archive)}
        )
        assert printed.decode().strip() == str(SCORES[0].tolist())
        entries.append(len(list(folder.iterdir())))
    assert entries == [entries[0], entries[0], 2 * entries[0]]

"""The rules of each system for generated code, also those that neither Linux nor Wine enforces."""

import ctypes
import mmap
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import llvmlite.binding as llvm
import numpy as np
import pytest

from tests.support.corpus import FIXTURES
from tests.support.native import backends_used
from tests.support.platforms import WINDOWS, windows_has_no
from tflparse import UnsupportedError
from tflrun import load_model
from tflrun.native.codegen import cache, toolchain
from tflrun.native.codegen.emit import Function
from tflrun.native.cpu import CPUS
from tflrun.native.runtime import memory

DIGITS, DIGIT = FIXTURES / "digits_int8.tflite", np.load(FIXTURES / "digit_int8.npy")


def assembly(cpu, vectors):
    """Of a function that holds so many vectors at once."""
    f = Function(cpu)
    data = f.argument("float")
    held = [(data + cpu.lanes * i).load(cpu.lanes) for i in range(vectors)]
    with f.loop(f.begin, 9, carry=held):
        held[:] = [x * y for x, y in zip(held, [*held[1:], held[0]], strict=True)]
    for i, x in enumerate(held):
        (data + cpu.lanes * i).store(x)
    machine = toolchain._target_machine(cpu.architecture, cpu.features)
    return machine.emit_assembly(llvm.parse_assembly(f.text()))


def test_windows_finds_its_vector_registers_as_they_were():
    text = assembly(CPUS[1]._replace(convention="win64cc"), 16)
    for number in range(6, 16):
        (place,) = re.findall(rf"vmovaps\t%xmm{number}, (\S+)", text)
        assert f"vmovaps\t{place}, %xmm{number}" in text


def test_nothing_is_kept_below_the_stack_pointer():
    text = assembly(CPUS[0]._replace(convention="ccc"), 18)
    assert "(%rsp)" in text and not re.search(r"-\d+\(%rsp\)", text)


@pytest.mark.parametrize(
    ("cpu", "growth", "touch"),
    [
        (CPUS[0]._replace(convention="win64cc"), r"subq\t\$(\d+), %rsp", "movq\t$0, (%rsp)"),
        (CPUS[-1], r"sub\tsp, sp, #(\d+)\n", "xzr, [sp]"),
    ],
    ids=["x86_64", "aarch64"],
)
def test_a_large_frame_touches_each_page_in_turn(cpu, growth, touch):
    text = assembly(cpu, 330)
    steps = list(map(int, re.findall(growth, text)))
    assert max(steps) <= 2048 and sum(steps) > 4096 and text.count(touch) >= len(steps) - 1


def test_aarch64_code_leaves_x18_alone_and_keeps_a_frame_record():
    assert all("+reserve-x18" in cpu.features for cpu in CPUS if cpu.architecture == "aarch64")
    assert re.search(r"(mov|add)\tx29, sp", assembly(CPUS[-1], 4))


@windows_has_no("mprotect")
@pytest.mark.parametrize(
    ("is_apple_silicon", "calls"),
    [
        (True, ["protect 0", "protect 1", "invalidate"]),
        (False, ["mprotect", "invalidate"]),
        (None, ["mprotect", "invalidate"]),  # macOS 10, which cannot be asked
    ],
)
def test_macos_is_asked_in_apples_order(is_apple_silicon, calls, monkeypatch):
    """With a stand-in for its C library, which notes whether the code is in place."""
    from tflrun.native.host import macos, posix

    made, mapping = [], mmap.mmap(-1, 4)

    def note(call):
        made.append((call, mapping[:] == b"code"))

    libc = mock.Mock(
        pthread_jit_write_protect_supported_np=lambda: is_apple_silicon,
        pthread_jit_write_protect_np=lambda on: note(f"protect {on}"),
        mprotect=lambda *_: note("mprotect"),
        sys_icache_invalidate=lambda *_: note("invalidate"),
    )
    if is_apple_silicon is None:
        del libc.pthread_jit_write_protect_supported_np
    monkeypatch.setattr(posix, "libc", libc)
    with mock.patch("mmap.mmap", return_value=mapping) as map_pages:
        pages = macos.CodePages(b"code")
    assert map_pages.call_args.kwargs["flags"] == mmap.MAP_PRIVATE | 0x800
    assert made == [(call, call != "protect 0") for call in calls]
    assert ctypes.string_at(pages.address, 4) == b"code"


def test_memory_that_is_refused_later_leaves_auto_to_numpy(monkeypatch):
    assert memory.allows_executable_memory()
    monkeypatch.setattr(memory, "CodePages", mock.Mock(side_effect=OSError(12, "Cannot allocate memory")))
    assert set(backends_used(load_model(DIGITS), DIGIT)) == {"numpy"}
    with pytest.raises(UnsupportedError, match=r"refuses executable memory \(Cannot allocate"):
        load_model(DIGITS, backend="native").invoke(DIGIT)


def test_the_cache_lies_where_the_system_keeps_them(tmp_path, monkeypatch):
    monkeypatch.delenv("TFLRUN_CACHE")
    monkeypatch.setenv("LOCALAPPDATA" if WINDOWS else "XDG_CACHE_HOME", str(tmp_path))
    home = Path.home() / "Library/Caches" if sys.platform == "darwin" else tmp_path
    assert Path(cache.CodeCache().folder) == home / "tflrun"


def test_a_tilde_that_no_shell_has_expanded_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("USERPROFILE" if WINDOWS else "HOME", str(tmp_path))
    monkeypatch.setenv("TFLRUN_CACHE", "~/code")
    assert Path(cache.CodeCache().folder) == tmp_path / "code"


def test_a_user_without_a_home_folder_has_no_cache(tmp_path, monkeypatch):
    for name in ("TFLRUN_CACHE", "XDG_CACHE_HOME", "LOCALAPPDATA", "HOME", "USERPROFILE", "HOMEPATH"):
        monkeypatch.delenv(name, raising=False)
    if not WINDOWS:
        monkeypatch.setattr("pwd.getpwuid", mock.Mock(side_effect=KeyError))
    monkeypatch.chdir(tmp_path)
    cache.CodeCache().put("key", b"code")
    assert (cache.CodeCache().get("key"), os.listdir()) == (None, [])


def test_only_trusted_entries_are_read(folder, monkeypatch):
    cache.CodeCache().put("key", b"code")
    assert cache.CodeCache().get("key") == b"code"
    monkeypatch.setattr(cache, "is_trusted", lambda _: False)
    assert cache.CodeCache().get("key") is None


def test_an_entry_is_written_while_it_is_read(folder):
    def use(_):
        cache.CodeCache().put("key", b"code" * 999)
        return cache.CodeCache().get("key")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(use, range(40))) - {None} == {b"code" * 999}
    assert len(os.listdir(folder)) == 1

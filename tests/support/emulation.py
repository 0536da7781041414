"""Has the compiled backend generate code for another CPU, and runs that code in an emulator."""

import platform
import shutil
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np
import pytest

from tests.support import native
from tests.support.emulators import IMAGE, PROGRAMS, compile_for_bochs, emulate
from tests.support.platforms import WINDOWS
from tflrun.native.codegen import toolchain
from tflrun.native.codegen.linker import CODE_ALIGNMENT
from tflrun.native.cpu import CPUS
from tflrun.native.runtime import dispatch, doorway
from tflrun.native.runtime import run as native_run
from tflrun.prepare.memory import ALIGNMENT, SLACK

# The oldest CPUs that each path is chosen on, so that a newer instruction faults.
MODELS = {
    "x86_64-avx512": "corei7_skylake_x",
    "x86_64-vnni": "corei7_icelake_u",
    "aarch64-portable": "cortex-a53",
    "aarch64-dotprod": "cortex-a76",
}
_PAGE = 4096


def cpu_named(path):
    return next(cpu for cpu in CPUS if f"{cpu.architecture}-{cpu.name}" == path)


class Image:
    """The emulated memory. Poison follows each piece."""

    def __init__(self):
        self.data = bytearray(ALIGNMENT)

    def place(self, content, alignment=ALIGNMENT):
        self.data += _poison(-len(self.data) % alignment)
        address = IMAGE + len(self.data)
        self.data += content + _poison(SLACK)
        return address

    def place_words(self, words):
        return self.place(np.array(words, np.uint64).tobytes())

    def finish(self, function, *arguments):
        self.data[:48] = np.array([function, *arguments, IMAGE + len(self.data)], np.uint64).tobytes()
        return bytes(self.data)


def _poison(size):
    return bytes([native.POISON]) * size


def _run(workspace, run, architecture, model):
    """Stands in for a workspace's native call. Of a team of threads, the leader does every share."""
    arrays = workspace._memory
    image = Image()
    codes = dict.fromkeys([run.dispatchers[0], *run.functions])
    addresses = {run.addresses[code]: image.place(code, CODE_ALIGNMENT[architecture]) for code in codes}
    image.place(b"", _PAGE)  # emulators slow down when a page of code is written to
    # By identity, since several buffers may stand for one variable.
    places = {key: image.place(array.tobytes()) for key, array in {id(x): x for x in arrays.values()}.items()}
    rows = []
    for call, (function, *_), (usual, *_) in zip(
        run.calls, workspace._table.tolist(), workspace._rows, strict=True
    ):
        buffers = call.buffers if function == usual else [run.status]  # it halts for a variable
        arguments = image.place_words([places[id(arrays[buffer])] for buffer in buffers])
        rows.append((addresses[function], arguments, call.parts, -(-call.parts // 3)))
    log_bytes = 8 * dispatch.ENTRY * len(rows)
    log, scratch = image.place(bytes(log_bytes)), image.place(_poison(run.scratch))
    status = places[id(arrays[run.status])]
    job = image.place_words([image.place_words(rows), status, scratch, log, len(rows), 0])
    before = image.finish(addresses[run.addresses[run.dispatchers[0]]], job, 0, 0, 0)
    after = np.frombuffer(emulate(architecture, model, before), np.uint8)

    changed = np.frombuffer(before, np.uint8) != after
    changed[log - IMAGE :][:log_bytes] = changed[scratch - IMAGE :][: run.scratch] = False
    for buffer, array in arrays.items():
        if buffer.data is None:
            span = slice(start := places[id(array)] - IMAGE, start + array.nbytes)
            array.reshape(-1).view(np.uint8)[:] = after[span]
            changed[span] = False
    assert not changed.any(), "wrote outside a buffer"


def require_emulator(architecture):
    """Without it the test is skipped, except in CI, where it fails."""
    if architecture == "x86_64" and platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("LLVM assembles the firmware only on its own architecture")
    if not shutil.which(program := PROGRAMS[architecture][0]) or WINDOWS:  # the firmware calls as Linux does
        pytest.skip(f"{program} is not installed for Linux")


@contextmanager
def emulated(path, model=None):
    """Within this, models compile for the path and run emulated. It yields a list of the runs in use."""
    cpu, runs = cpu_named(path), []
    require_emulator(cpu.architecture)

    class Workspace(native_run.Workspace):
        def __init__(self, run):
            super().__init__(run)
            self.enter = doorway.closed
            runs.extend([run] if any(call.origin.nodes for call in run.calls) else [])
            self.run = partial(_run, self, run, cpu.architecture, model or MODELS[path])

    compile_text = compile_for_bochs if cpu.architecture == "x86_64" else toolchain.compile_text
    with (
        mock.patch.object(toolchain, "compile_text", compile_text),
        native.on_cpu(cpu),
        mock.patch.object(native, "available_cpus", lambda: [cpu]),
        mock.patch.object(native_run, "Workspace", Workspace),
        native.fenced(),  # so that no two buffers share memory
    ):
        yield runs

"""Holds the compiled backend equal to NumPy, with every buffer fenced in."""

import ctypes
import mmap
import sys
from contextlib import contextmanager
from unittest import mock

import numpy as np

import tflrun
from tests.support.oracle import assert_same
from tflrun.engine.plan import Plan
from tflrun.forms.control import Compiled
from tflrun.native.compiler import Compiler
from tflrun.native.cpu import available_cpus
from tflrun.native.runtime import workspace
from tflrun.native.runtime.arena import Arena
from tflrun.prepare.memory import ALIGNMENT, SLACK

POISON = 0xFF  # NaN as a float


def _forbid_page(address):
    page = ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        no_access = 1
        assert ctypes.windll.kernel32.VirtualProtect(*page, no_access, ctypes.byref(ctypes.c_uint32()))
    else:
        assert ctypes.pythonapi.mprotect(*page, 0) == 0


class Fences:
    """Gives each buffer pages of its own: poison around it, and a page that faults on either side of that."""

    def __init__(self):
        self.fenced = []

    def allocate(self, size):
        span = -(-(size + SLACK + ALIGNMENT) // mmap.PAGESIZE) * mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, span + 2 * mmap.PAGESIZE), np.uint8)
        for guard in (0, span + mmap.PAGESIZE):
            _forbid_page(pages.ctypes.data + guard)
        usable = pages[mmap.PAGESIZE : -mmap.PAGESIZE]
        usable[:] = POISON
        start = (span - size - SLACK) // ALIGNMENT * ALIGNMENT
        self.fenced.append((usable[:start], usable[start + size :]))
        return usable[start : start + size]

    def allocate_arena(self, arena):
        memory = {buffer: self.allocate(buffer.size) for buffer in [*arena.offsets, *arena.constants]}
        for buffer, data in arena.constants.items():
            memory[buffer][:] = data.reshape(-1).view(np.uint8)
        return memory

    def check(self):
        assert all((side == POISON).all() for sides in self.fenced for side in sides), (
            "wrote outside a buffer"
        )


@contextmanager
def fenced():
    fences = Fences()
    with (
        mock.patch.object(Arena, "allocate", lambda arena: fences.allocate_arena(arena)),
        mock.patch.object(workspace, "aligned_zeros", lambda size, _: fences.allocate(size)),
    ):
        yield
    fences.check()


@contextmanager
def compiled_runs():
    """Yields a list that gains each run as it is compiled."""
    runs, compile = [], Compiler.compile

    def record(compiler, graph):
        runs.append(compile(compiler, graph))
        return runs[-1]

    with mock.patch.object(Compiler, "compile", record):
        yield runs


def on_cpu(cpu):
    return mock.patch("tflrun.native.cpu.host_cpu", lambda: cpu)


def plan_used(model, *inputs):
    with mock.patch.object(Plan, "run", autospec=True, side_effect=Plan.run) as run:
        model.observe(inputs, None)
    return next(
        call.args[0] for call in run.call_args_list if call.args[0].subgraph == model.signature.subgraph
    )


def backends_used(model, *inputs):
    """The backend of each step of the plan for these inputs."""
    return [
        "native" if isinstance(node.form, Compiled) else "numpy" for node in plan_used(model, *inputs).nodes
    ]


def assert_native_matches_numpy(ir, *inputs, rtol=1e-5, atol=1e-5, cpus=None, calls=1, **options):
    """On each CPU path, all is compiled, within its buffers, and equal to NumPy; a trace changes no bit."""
    reference = tflrun.load_model(ir, backend="numpy", **options)
    expected = [reference.invoke(*inputs) for _ in range(calls)]
    for cpu in cpus or available_cpus():
        with on_cpu(cpu), fenced():
            model = tflrun.load_model(ir, backend="native", **options)
            results = [model.invoke(*inputs) for _ in range(calls)]
            for got, want in zip(results, expected, strict=True):
                for got_output, want_output in zip(got, want, strict=True):
                    assert_same(got_output, want_output, rtol, atol)
            assert set(backends_used(model, *inputs)) == {"native"}
            if len(ir.subgraphs[0].operators) > 1:
                model.reset()
                trace = model.trace(*inputs)
                for output, untraced in zip(model.outputs, results[0], strict=True):
                    assert_same(trace[output.index], untraced, 0, 0)

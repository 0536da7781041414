"""A lowered program, loaded and callable."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial

import numpy as np

from tflparse import ExecutionError
from tflrun.native.codegen.code import CodeSource
from tflrun.native.codegen.emit import Generator
from tflrun.native.codegen.linker import CODE_ALIGNMENT
from tflrun.native.host import give_way_address
from tflrun.native.lower.program import Buffer, KernelCall, Program, VariableRef
from tflrun.native.runtime import dispatch
from tflrun.native.runtime.arena import Arena
from tflrun.native.runtime.memory import Executable
from tflrun.prepare import Array, Operand
from tflrun.prepare.memory import aligned_zeros
from tflrun.prepare.state import State

_Kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
_Job = ctypes.c_void_p * 3

# Rough cycles below which sharing does not pay: threads meet after each call, and must be woken for each run.
_SHARED_CALL = 20_000
_SHARED_RUN = 500_000
_SHARES_PER_THREAD = 2


class CompiledRun:
    """Copies inputs into an arena, makes one call, and copies outputs out. Each caller gets its own arena."""

    def __init__(
        self,
        program: Program,
        inputs: Iterable[tuple[Buffer, Operand]],
        outputs: Iterable[tuple[Buffer, Operand]],
        code: CodeSource,
        state: State,
    ) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.calls = program.calls
        self.faults = [program.fault] if program.checks else []
        self.checks = program.checks
        kept = [*self.faults, *dict(self.outputs), *(buffer for _, buffer, _ in self.checks)]
        self.arena = Arena(self.calls, [*self.faults, *dict(self.inputs)], kept)
        self.state = state
        shared_cycles = sum(call.cycles for call in self.calls if _is_shared(call))
        self.threads = program.threads if shared_cycles >= _SHARED_RUN else 1
        self.scratch = max((call.scratch for call in self.calls), default=0)
        self.shared = [buffer for buffer in self.arena.constants if buffer.is_shared]
        tables = sum(buffer.size for buffer in self.arena.constants if not buffer.is_shared)
        self.bytes = self.arena.size + tables + self.scratch * self.threads  # what it holds alone

        loops: list[tuple[Generator, Hashable]] = [(dispatch.run_alone, None)]
        if self.threads > 1:
            from tflrun.native.runtime.workers import offer  # now, while forks wait

            self.offer = offer
            loops = [(dispatch.run_together, leads) for leads in (True, False)]
        codes = code.codes([*loops, *((call.generator, call.spec) for call in self.calls)])
        self.dispatchers, self.functions = codes[: len(loops)], codes[len(loops) :]
        distinct = list(dict.fromkeys(codes))
        self.executable = Executable(distinct, CODE_ALIGNMENT[code.cpu.architecture])
        self.addresses = dict(zip(distinct, self.executable.addresses, strict=True))
        self._idle: list[_Workspace] = []

    def _filled(self, arrays: Sequence[Array]) -> _Workspace:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = _Workspace(self)
        if workspace.epoch != self.state.epoch:
            workspace.bind_variables(self.state)
        for position, view in workspace.inputs:
            view[...] = arrays[position]
        return workspace

    def __call__(self, *arrays: Array) -> list[Array]:
        workspace = self._filled(arrays)
        workspace.run()
        if workspace.fault[0]:
            self._raise_fault(workspace)
        results = []
        for view in workspace.outputs:  # a comprehension costs a call, which shows on the smallest models
            results.append(view.copy())
        self._idle.append(workspace)
        return results

    def _raise_fault(self, workspace: _Workspace) -> None:
        """The first kernel to object is the one that would have stopped NumPy. The workspace is dropped."""
        for node, buffer, checked in self.checks:
            arrays = [
                workspace.view(buffer, x) if x.id == checked.id else np.zeros(x.shape, x.dtype)
                for x in node.operands
            ]
            try:
                with np.errstate(all="ignore"):
                    node.kernel.run(*arrays)
            except ExecutionError as error:
                raise node.explain(error) from None
        raise RuntimeError("a bug in tflrun: compiled code refused values that NumPy takes")


class CompiledLoop(CompiledRun):
    """One round of a WHILE, whose values stay in the arena. Its outputs are its inputs, then a verdict."""

    def repeat(self, arrays: Sequence[Array], rounds: int) -> tuple[list[Array], int, bool]:
        """The condition holds for the arrays. Gives the values, the rounds taken, and whether it holds."""
        workspace = self._filled(arrays)
        *values, verdict = workspace.outputs
        run, fault, holds = workspace.run, workspace.fault, verdict.reshape(1).data
        taken, holds[0] = 0, True
        while holds[0] and taken < rounds:
            run()
            if fault[0]:
                self._raise_fault(workspace)
            taken += 1
        results = [view.copy() for view in values], taken, bool(holds[0])
        self._idle.append(workspace)
        return results


def _is_shared(call: KernelCall) -> bool:
    return call.parts > 1 and call.cycles >= _SHARED_CALL


class _Workspace:
    """An arena, and the table of calls that points into it."""

    def __init__(self, run: CompiledRun) -> None:
        self._executable = run.executable
        self._memory = run.arena.allocate()
        self._scratch = [aligned_zeros(run.scratch, np.uint8) for _ in range(run.threads)]
        self.inputs = list(enumerate(self.view(*pair) for pair in run.inputs))
        self.outputs = [self.view(*pair) for pair in run.outputs]
        self.fault = (self._memory[run.faults[0]] if run.faults else np.empty(1, np.uint8)).data
        self.fault[0] = 0
        self.epoch = -1

        buffers = [buffer for call in run.calls for buffer in call.buffers]
        addresses = {buffer: array.ctypes.data for buffer, array in self._memory.items()}
        self._arguments = np.array([addresses.get(buffer, 0) for buffer in buffers], np.uint64)
        self._variables = [(slot, buffer.variable) for slot, buffer in enumerate(buffers) if buffer.variable]
        self._bound: list[Array] = []
        rows, arguments = [], self._arguments.ctypes.data
        for call, function in zip(run.calls, run.functions, strict=True):
            shares = run.threads * _SHARES_PER_THREAD if _is_shared(call) else 1
            rows.append((run.addresses[function], arguments, call.parts, -(-call.parts // shares)))
            arguments += 8 * len(call.buffers)
        self._table = np.array(rows, np.uint64)

        self.run: Callable[[], object] = lambda: None
        if run.threads > 1:
            self.run = _Team(run, self._table, self._scratch)
        elif rows:
            # Arguments that are C values already need no prototype, and cost least to pass without one.
            alone = ctypes.CFUNCTYPE(None)(run.addresses[run.dispatchers[0]])
            table = ctypes.byref(ctypes.c_void_p(self._table.ctypes.data))
            extent = ctypes.c_int64(0), ctypes.c_int64(len(rows))
            self.run = partial(alone, table, *extent, ctypes.c_void_p(self._scratch[0].ctypes.data))

    def view(self, buffer: Buffer, tensor: Operand) -> Array:
        data = self._memory[buffer].reshape(-1).view(np.uint8)
        return data[: tensor.size * tensor.dtype.itemsize].view(tensor.dtype).reshape(tensor.shape)

    def bind_variables(self, state: State) -> None:
        self._bound = [_storage(variable, state) for _, variable in self._variables]
        for (slot, _), array in zip(self._variables, self._bound, strict=True):
            self._arguments[slot] = array.ctypes.data
        self.epoch = state.epoch


def _storage(variable: VariableRef, state: State) -> Array:
    key, tensor, must_exist = variable
    array = state.variables.get(key)
    if array is not None and (array.shape, array.dtype) == (tensor.shape, tensor.dtype):
        return array
    if must_exist:
        raise state.unreadable(key, tensor)
    return state.create(key, tensor.shape, tensor.dtype)


class _Team:
    """Runs a table on several threads."""

    def __init__(self, run: CompiledRun, table: Array, scratch: list[Array]) -> None:
        self._offer = run.offer
        self._lead, self._follow = (_Kernel(run.addresses[code]) for code in run.dispatchers)
        self._kept = table, scratch, run.executable  # a worker may start after its model is gone
        self._table = table.ctypes.data
        self._scratch = [array.ctypes.data for array in scratch]
        self._calls = len(table)
        self._shared_calls = int(np.flatnonzero(table[:, 3] < table[:, 2])[-1]) + 1
        self._give_way = give_way_address()

    def __call__(self) -> None:
        # Fresh counters, since a late worker may still be reading the last run's.
        counters = np.zeros(self._calls * dispatch.COUNTERS, np.int64)
        job = _Job(self._table, counters.ctypes.data, self._give_way)
        self._offer([partial(self._help, job, counters, scratch) for scratch in self._scratch[1:]])
        self._lead(job, 0, self._calls, self._scratch[0])

    def _help(self, job: object, _counters: object, scratch: int) -> None:
        self._follow(job, 0, self._shared_calls, scratch)

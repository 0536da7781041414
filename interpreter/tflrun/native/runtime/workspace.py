"""The memory in which one caller runs a program."""

import ctypes
from collections.abc import Callable
from functools import partial

import numpy as np

from tflrun.native.codegen.loops import ceil_div
from tflrun.native.host import give_way_address
from tflrun.native.lower.program import Buffer
from tflrun.native.runtime import dispatch
from tflrun.native.runtime.doorway import Doorway, closed, open_doorway
from tflrun.native.runtime.loaded import LoadedProgram
from tflrun.prepare import Array, Operand
from tflrun.prepare.memory import aligned_zeros
from tflrun.prepare.state import State

Kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
_Job = ctypes.c_void_p * 6  # the arguments of `dispatch.lead`
_SHARES_PER_THREAD = 2
_LOGGED_CALLS = 1024  # where loops may repeat them. The run pauses about as often, and starts a new log


class Workspace:
    """An arena, and the table of calls that points into it.

    `run` goes on until a call stops it. `enter` fills the `inputs` first, or declines.
    """

    def __init__(self, run: LoadedProgram) -> None:
        self._executable = run.executable
        self._memory = run.arena.allocate()
        self._scratch = [aligned_zeros(run.scratch, np.uint8) for _ in range(run.threads)]
        self.inputs = [self.view(*pair) for pair in run.inputs]
        self.outputs = [self.view(*pair) for pair in run.outputs]
        self._kinds = [(view.shape, view.dtype) for view in self.inputs]
        self._memory[run.status][:] = 0
        self.status = self._memory[run.status].view(np.int64).data
        self.epoch = -1  # of the state, when the variables were bound

        addresses = {buffer: array.ctypes.data for buffer, array in self._memory.items()}
        buffers = [buffer for call in run.calls for buffer in call.buffers]
        self._arguments = np.array([addresses.get(buffer, 0) for buffer in buffers], np.uint64)
        self._variables: dict[int, list[tuple[int, Buffer]]] = {}  # by call: the slots among the arguments
        self._rows, first, arguments = [], 0, self._arguments.ctypes.data
        for position, (call, function) in enumerate(zip(run.calls, run.functions, strict=True)):
            shares = run.threads * _SHARES_PER_THREAD if position in run.shared_calls else 1
            share = ceil_div(call.parts, shares)
            self._rows.append((run.addresses[function], arguments + 8 * first, call.parts, share))
            if variables := [pair for pair in enumerate(call.buffers, first) if pair[1].variable]:
                self._variables[position] = variables
            first += len(call.buffers)
        self._table = np.array(self._rows, np.uint64)

        job = self._table.ctypes.data, addresses[run.status], self._scratch[0].ctypes.data
        self.run: Callable[[], object]
        if run.threads > 1:
            self.run = Team(run, job, self._table, self._scratch)
            self.enter: Doorway = closed
        else:
            self._job = _Job(*job)
            lead, doorway = (run.addresses[code] for code in run.dispatchers)
            self.run = partial(Kernel(lead), self._job, 0, 0, None)
            self.enter = open_doorway(
                doorway, lead, ctypes.addressof(self._job), addresses[run.status], self.inputs
            )

    def takes(self, arrays: tuple[object, ...]) -> bool:
        """Unlike `enter`, in any layout, and with a dtype that is only equal, as an unpickled array's is."""
        return self._kinds == [(x.shape, x.dtype) if type(x) is np.ndarray else None for x in arrays]

    def view(self, buffer: Buffer, tensor: Operand) -> Array:
        data = self._memory[buffer].reshape(-1).view(np.uint8)
        return data[: tensor.size * tensor.dtype.itemsize].view(tensor.dtype).reshape(tensor.shape)

    def bind_variables(self, state: State) -> None:
        for position in self._variables:
            self.bind(position, state)
        self.epoch = state.epoch

    def bind(self, position: int, state: State) -> Buffer | None:
        """Point a call at its variables. If one is missing, give that, and have the run halt at the call."""
        for slot, buffer in self._variables[position]:
            assert buffer.variable
            key, tensor, _ = buffer.variable
            array = state.variables.get(key)
            if array is None or (array.shape, array.dtype) != (tensor.shape, tensor.dtype):
                self._table[position, :2] = self._rows[-1][:2]
                return buffer
            self._memory[buffer], self._arguments[slot] = array, array.ctypes.data
        self._table[position] = self._rows[position]
        return None


class Team:
    """Runs a table on several threads."""

    def __init__(self, run: LoadedProgram, job: tuple[int, ...], table: Array, scratch: list[Array]) -> None:
        self._offer = run.offer
        self._lead, self._follow = (Kernel(run.addresses[code]) for code in run.dispatchers)
        self._kept = table, scratch, run.executable  # a worker may start after its model is gone
        self._job, self._give_way = job, give_way_address()
        self._scratch = [array.ctypes.data for array in scratch[1:]]
        self._entries = max(len(run.shared_calls), _LOGGED_CALLS * run.jumps)

    def __call__(self) -> None:
        # A fresh log, since a late worker may still be reading the last run's.
        log = np.zeros(self._entries * dispatch.ENTRY + 1, np.int64)
        job = _Job(*self._job, log.ctypes.data, self._entries, self._give_way)
        try:
            self._offer([partial(self._help, job, log, scratch) for scratch in self._scratch])
            self._lead(job, 0, 0, None)
        finally:
            log[-1] = 1

    def _help(self, job: object, _log: Array, scratch: int) -> None:
        self._follow(job, 0, 0, scratch)

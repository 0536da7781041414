"""Calls a loaded program, and does for it what compiled code cannot."""

from collections.abc import Callable
from typing import Any

from tflparse import TflError
from tflrun.native.codegen.code import CodeSource
from tflrun.native.lower.program import Origin, Program
from tflrun.native.lower.status import DONE, FAULT, HALT, NEXT, STOP, WORK
from tflrun.native.runtime.doorway import DECLINED
from tflrun.native.runtime.loaded import Ends, LoadedProgram
from tflrun.native.runtime.workspace import Workspace
from tflrun.prepare import Array
from tflrun.prepare.state import State


class CompiledRun(LoadedProgram):
    """Copies inputs into an arena, makes one call, and copies outputs out. Each caller gets its own arena."""

    def __init__(
        self,
        program: Program,
        inputs: Ends,
        outputs: Ends,
        code: CodeSource,
        state: State,
        spend: Callable[[int], None],
    ) -> None:
        """`spend` is given the work of the branches and rounds that a call takes."""
        super().__init__(program, inputs, outputs, code)
        self.state, self._spend = state, spend
        self._idle: list[Workspace] = []

    def call(self, arrays: tuple[Any, ...], are_checked: bool = True) -> list[Array] | None:
        """It gives None for unchecked arrays of another type or shape. A failed call drops its workspace."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self)
        if workspace.epoch != self.state.epoch:
            workspace.bind_variables(self.state)
        if (stop := workspace.enter(arrays)) != DONE or self.jumps:
            if stop == DECLINED:
                if not (are_checked or workspace.takes(arrays)):
                    self._idle.append(workspace)
                    return None
                for view, array in zip(workspace.inputs, arrays, strict=True):
                    view[...] = array
                workspace.run()
            self._finish(workspace)
        results = []
        for view in workspace.outputs:  # a comprehension would show in the time of small models
            results.append(view.copy())
        self._idle.append(workspace)
        return results

    def _finish(self, workspace: Workspace) -> None:
        """Do what the run has stopped for, and let it go on, until it has reached its end."""
        status = workspace.status
        while True:
            work, status[WORK] = status[WORK], 0
            if status[STOP] == DONE:
                return self._spend(work)
            position = status[NEXT] - (status[STOP] in (FAULT, HALT))
            origin = self.calls[position].origin
            try:
                self._spend(work)
                if status[STOP] == FAULT:
                    origin.raise_fault(workspace.view)
                    raise RuntimeError("a bug in tflrun: compiled code refused values that NumPy takes")
                if status[STOP] == HALT:
                    self._provide_variables(workspace, position, origin)
            except TflError as error:
                raise origin.explain(error) from None
            status[NEXT] = position
            workspace.run()

    def _provide_variables(self, workspace: Workspace, position: int, origin: Origin) -> None:
        """Only now that a call needs them, so that a fault or a branch before it leaves them unassigned."""
        state = self.state
        while (missing := workspace.bind(position, state)) and missing.variable:
            key, tensor, must_exist = missing.variable
            is_replaced = key in state.variables
            if tensor.is_variable and not is_replaced:
                origin.nodes[0].op.runtime.create_variables(origin.nodes[0].op.place[0])
            elif must_exist:
                raise state.unreadable(key, tensor)
            else:
                state.create(key, tensor.shape, tensor.dtype)
            if is_replaced:
                workspace.bind_variables(state)

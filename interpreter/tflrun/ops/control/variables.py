"""Resource variables. A handle is an object array that holds the variable's name."""

import numpy as np

from tflparse import ExecutionError
from tflrun.forms.movement import AssignVariable, ReadVariable
from tflrun.prepare import Array, Kernel, Op, Operand, Shape, operator

HANDLES = ("RESOURCE", "INT32")  # early converters numbered their variables


def _key(handle: Array) -> str:
    if handle.size != 1:
        raise ExecutionError(f"a variable's handle must be one value, not shape {list(handle.shape)}")
    return str(handle.item())


def known_key(handle: Operand) -> str | None:
    return _key(handle.value) if handle.is_constant and handle.size == 1 else None


def _trusted_shape(op: Op, key: str | None) -> Shape | None:
    return None if key in op.key.unsteady else op.runtime.state.usual_shapes.get(key)


@operator("VAR_HANDLE")
def var_handle(op: Op) -> Kernel:
    op.output.require_type("RESOURCE")
    name = "/".join(filter(None, [op.options.container, op.options.shared_name]))
    return op.result(lambda: np.array(name, object), ())


@operator("READ_VARIABLE", types=HANDLES, stateful=True)
def read_variable(op: Op, handle: Operand) -> Kernel:
    state, output, key = op.runtime.state, op.output, known_key(handle)
    shape = _trusted_shape(op, key)

    def run(handle: Array) -> Array:
        value = state.variables.get(_key(handle))
        if value is None or value.dtype != output.dtype or shape not in (None, value.shape):
            raise state.unreadable(_key(handle), output)
        return value.copy()

    return op.result(run, shape, form=ReadVariable(key))


@operator("ASSIGN_VARIABLE", types=HANDLES, outputs=0, stateful=True)
def assign_variable(op: Op, handle: Operand, value: Operand) -> Kernel:
    state, key = op.runtime.state, known_key(handle)

    def run(handle: Array, value: Array) -> list[Array]:
        state.assign(_key(handle), value)
        return []

    # Left to NumPy in ASSIGN_VARIABLE READ_VARIABLE: a variable whose shape changes, or is not yet known.
    is_steady = _trusted_shape(op, key) == value.shape
    return op.results(run, [], form=AssignVariable(key) if is_steady else None)

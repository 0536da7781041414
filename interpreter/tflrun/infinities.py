"""Tells a NaN or infinity that an operator made from a mask or padding that it only carried along.

An infinity is carried if the operator gives a finite value there once its operands' masks are replaced by
ordinary numbers. The check stops at the first that is made, so any in an operand was put there on purpose.
"""

import copy
from collections.abc import Iterable

import numpy as np

from tflparse import ExecutionError, TflError
from tflrun.engine.observers import Event
from tflrun.engine.operators import checked_results, prepare_node
from tflrun.prepare import Array, Operand
from tflrun.prepare.operand import Constant

# Finite masks, as shares of a type's lowest number: PyTorch's, and that of LiteRT-LM and Gemma.
_FINITE_MASKS = 1.0, 0.7
_SLACK = 0.005  # covers -3.4e38, and bfloat16's lowest


def check_finite(event: Event, position: int, is_fed_infinity: bool) -> None:
    """Raise if the operator made a NaN or infinity in this output."""
    value = event.outputs[position]
    if not (made := _not_finite(value)).any():
        return
    if value.dtype.kind != "c":
        for infinity in (-np.inf,) if is_fed_infinity else (-np.inf, np.inf):
            if (found := value == infinity).any():
                made = made & ~(found & _carried(event, position, with_finite_masks=infinity < 0))
    if made.any():
        raise _error(event, event.node.outputs[position], value, made)


def has_plus_infinity(values: Iterable[Array]) -> bool:
    """No mask that a caller feeds has one."""
    return any(_is_real(value) and (value == np.inf).any() for value in values)


def _is_real(value: Array) -> bool:
    return value.dtype.kind not in "iubOc"


def _not_finite(value: Array) -> Array:
    return np.zeros((), bool) if value.dtype.kind in "iubO" else np.asarray(~np.isfinite(value))


def _carried(event: Event, position: int, with_finite_masks: bool) -> Array | bool:
    node = event.node
    if node.kernel.macs:  # no mask survives a matrix product: this is a weight that overflowed
        return False
    reals = {at: x for at, x in enumerate(event.inputs) if x is not None and _is_real(x)}
    masks = {at: found for at, x in reals.items() if (found := _masked(x, with_finite_masks)).any()}
    if node.kernel.callees or node.op.definition.stateful:
        # These cannot run twice. A subgraph is checked inside, and a variable is only read.
        return bool(node.kernel.callees or masks or not reals)
    if not masks:
        return False
    if node.kernel.in_place:  # an update only moves values, and a splice's operands are not its operator's
        return True
    arrays = list(event.inputs)
    for at, found in masks.items():
        arrays[at] = np.where(found, np.sign(reals[at]), reals[at])
    # Prepared anew, since a kernel may have its constants built in.
    operands = [_holding(x, array) for x, array in zip(node.inputs, arrays, strict=True)]
    try:
        again = prepare_node(copy.copy(node.op), operands, [node.op.tensor(x.index) for x in node.outputs])
        result = checked_results(again, arrays)[position]
    except TflError:
        return False
    return result.shape == event.outputs[position].shape and np.isfinite(result)


def _masked(value: Array, with_finite_masks: bool) -> Array:
    found = np.asarray(np.isinf(value))
    if with_finite_masks:
        share = value.astype(np.float64) / np.finfo(value.dtype if value.dtype.kind == "f" else "f").min
        for mask in _FINITE_MASKS:
            found = found | (abs(share - mask) < _SLACK)
    return found


def _holding(operand: Operand | None, value: Array | None) -> Operand | None:
    return operand.bound(value.shape, Constant(lambda: value)) if operand and value is not None else operand


def _error(event: Event, tensor: Operand, value: Array, made: Array) -> TflError:
    first = [int(index) for index in np.unravel_index(made.argmax(), made.shape)]
    lines = [
        f"{event.node.op} is the first to give a NaN or inf: {int(made.sum())} of {made.size} values in "
        f"tensor {tensor}, starting with {value[tuple(first)]} at {first}"
    ]
    for position, (operand, array) in enumerate(zip(event.node.inputs, event.inputs, strict=True)):
        if operand and array is not None and array.size and array.dtype.kind not in "Oc":
            state = "is not finite already" if _not_finite(array).any() else f"{array.min()} to {array.max()}"
            lines.append(f"  input {position}: {operand} {state}")
    return ExecutionError("\n".join(lines)).at(*event.node.op.place, tensor.index)

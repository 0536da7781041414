"""Comparisons, Boolean logic, choosing by a condition, and operations on the bits of integers."""

import numpy as np

from tflrun.forms.pointwise import Compare, Formula, IntegerMap, Select
from tflrun.ops.common.elementwise import binary_shape
from tflrun.ops.common.quantization import is_quantized
from tflrun.ops.common.quantized_kernels import paired
from tflrun.prepare import Kernel, Op, Operand, operator
from tflrun.prepare.checks import broadcast_shape, require, same_type
from tflrun.prepare.target import multiplication
from tflrun.prepare.types import ANY, COMPLEX, INTEGERS, NUMBERS

_EQUALITIES = {"EQUAL": np.equal, "NOT_EQUAL": np.not_equal}
_ORDERINGS = {
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
}


@operator(*_EQUALITIES, types=(*NUMBERS, *COMPLEX, "BOOL", "STRING"), widens=True)
@operator(*_ORDERINGS, types=(*NUMBERS, "BOOL"), widens=True)
def comparison(op: Op, a: Operand, b: Operand) -> Kernel:
    same_type(a, b)
    op.output.require_type("BOOL")
    compare, shape = (_EQUALITIES | _ORDERINGS)[op.name], broadcast_shape(a.shape, b.shape)
    ignores_scales = a.type == "INT16" and op.name in _ORDERINGS  # as LiteRT does
    if ignores_scales or not (is_quantized(a) and is_quantized(b)):
        return op.result(compare, shape, form=Compare(op.name))
    # LiteRT compares the real values in steps of 1/256, so closer ones than that may be equal.
    a_scale, b_scale, rescale = a.scale, b.scale, multiplication(op).rescale
    if max(a_scale, b_scale) >= 1:  # where its result is undefined
        return paired(op, a, b, shape, lambda a, b: compare(a * float(a_scale), b * float(b_scale)))
    return paired(op, a, b, shape, lambda a, b: compare(rescale(a << 8, a_scale), rescale(b << 8, b_scale)))


@operator("LOGICAL_NOT", types=("BOOL",))
def logical_not(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    return op.result(np.logical_not, x.shape, form=IntegerMap(op.name))


@operator("LOGICAL_AND", "LOGICAL_OR", types=("BOOL",))
def connective(op: Op, a: Operand, b: Operand) -> Kernel:
    connect = np.logical_and if op.name == "LOGICAL_AND" else np.logical_or
    return op.result(connect, binary_shape(op, a, b), form=IntegerMap(op.name))


@operator("BITWISE_XOR", types=(*INTEGERS, "BOOL"))
def bitwise_xor(op: Op, a: Operand, b: Operand) -> Kernel:
    return op.result(np.bitwise_xor, binary_shape(op, a, b), form=IntegerMap(op.name))


@operator("RIGHT_SHIFT", types=INTEGERS)
def right_shift(op: Op, x: Operand, distance: Operand) -> Kernel:
    furthest = 8 * x.dtype.itemsize - 1
    form = Formula(lambda x, distance: x >> distance.clip(0, furthest))
    return op.result(form.function, binary_shape(op, x, distance), form=form)


@operator("SELECT", "SELECT_V2", "STABLEHLO_SELECT", types=ANY, typed=1)
def select(op: Op, condition: Operand, x: Operand, y: Operand) -> Kernel:
    condition.require_type("BOOL")
    same_type(x, y, op.output)
    mask = condition.shape
    # Converters mix scalars with one-element tensors, and LiteRT lets even SELECT take those.
    if op.name == "SELECT" and not condition.size == x.size == y.size == 1:
        y.require_shape(*x.shape)
        allowed = mask in ((), x.shape[:1], x.shape)
        require(
            allowed, f"a condition of shape {list(mask)} picks neither rows nor elements of {list(x.shape)}"
        )
        mask += (1,) * (x.rank - len(mask))
    shape = broadcast_shape(mask, x.shape, y.shape)
    # Left to NumPy in SELECT: a condition that picks rows.
    form = Select() if mask == condition.shape else None
    return op.result(lambda condition, x, y: np.where(condition.reshape(mask), x, y), shape, form=form)

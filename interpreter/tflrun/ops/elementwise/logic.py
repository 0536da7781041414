"""Boolean logic, and operations on the bits of integers."""

import numpy as np

from tflrun.forms.pointwise import IntegerMap
from tflrun.ops.common.elementwise import binary_shape
from tflrun.prepare import Kernel, Op, Operand, operator
from tflrun.prepare.checks import same_type
from tflrun.prepare.types import INTEGERS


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
    return op.result(np.bitwise_xor, binary_shape(op, a, b))


@operator("RIGHT_SHIFT", types=INTEGERS)
def right_shift(op: Op, x: Operand, distance: Operand) -> Kernel:
    furthest = 8 * x.dtype.itemsize - 1
    return op.result(lambda x, distance: x >> distance.clip(0, furthest), binary_shape(op, x, distance))

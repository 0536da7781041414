"""What element-wise operators on plain numbers share."""

import math
from collections.abc import Callable

import numpy as np

from tflparse import ExecutionError
from tflparse.dtypes import integer_range
from tflrun.forms.pointwise import FloatMap, Formula, Guarded, IntegerMap
from tflrun.numerics.activation import BOUNDS, activation_function
from tflrun.prepare import Array, Form, Kernel, Op, Operand, Shape
from tflrun.prepare.checks import broadcast_shape, require, same_type
from tflrun.prepare.types import INDICES, QUANTIZED

_BLOCK = 1 << 15  # elements: a few temporaries of this size stay in the cache


def binary_shape(op: Op, a: Operand, b: Operand) -> Shape:
    same_type(a, b, op.output)
    return broadcast_shape(a.shape, b.shape)


def mapped(op: Op, function: Callable[..., Array], shape: Shape, form: FloatMap | None = None) -> Kernel:
    """The kernel of a function of plain numbers. Its form is the operator's name, unless one is given."""
    if op.output.type in INDICES and form is None:
        return op.result(function, shape, form=IntegerMap(op.name))
    if op.output.type in QUANTIZED:
        return op.result(function, shape, form=Formula(function))
    form = form or FloatMap(op.name)
    return op.result(function, shape, form=form if op.output.type == "FLOAT32" else None)


def activated(op: Op, function: Callable[..., Array], shape: Shape) -> Kernel:
    """The same, followed by the fused activation."""
    name = op.options.fused_activation_function
    if name == "NONE":
        return mapped(op, function, shape)
    allowed = {"f": True, "i": name in BOUNDS, "u": name in ("RELU", "RELU6")}.get(op.output.dtype.kind)
    require(allowed, f"the fused activation {name} does not apply to {op.output.type}")
    activation = activation_function(name)

    def run(*arrays: Array) -> Array:
        return activation(function(*arrays))

    # Left to NumPy in ADD SUB MUL DIV: a fused TANH or SIGN_BIT; any fused activation of int32 or int64.
    if name in BOUNDS:
        return mapped(op, run, shape, FloatMap(op.name, *BOUNDS[name]))
    return op.result(run, shape)


def refusing_zero(division: Kernel, divisor: Operand, zero: int = 0) -> Kernel:
    def run(a: Array, b: Array) -> Array:
        if (b == zero).any():
            raise ExecutionError("integer division by zero")
        return division.run(a, b)

    return division._replace(run=run, form=guarded(division.form, divisor, 1, zero, zero))


def guarded(form: Form | None, x: Operand, position: int, low: int, high: int) -> Form | None:
    """The form of a kernel that refuses the values of `x` from `low` to `high`."""
    lowest, highest = integer_range(x.type)
    if form is None or high < lowest or low > highest:
        return form
    if x.is_constant:
        return None if ((low <= x.value) & (x.value <= high)).any() else form
    return Guarded(form, position, max(low, lowest), min(high, highest))


def in_blocks(function: Callable[[Array], Array], shape: Shape) -> Callable[[Array], Array]:
    """An element-wise function of many passes, applied to a large tensor piece by piece."""
    if math.prod(shape) <= 2 * _BLOCK:
        return function

    def run(x: Array) -> Array:
        flat, result = x.reshape(-1), np.empty(x.size, x.dtype)
        for start in range(0, x.size, _BLOCK):
            result[start : start + _BLOCK] = function(flat[start : start + _BLOCK])
        return result.reshape(shape)

    return run


def with_remainder_cost(kernel: Kernel, x: Operand) -> Kernel:
    """The remainder of floats takes a step for every few bits that their exponents differ by."""
    steps = np.finfo(x.dtype).maxexp // 8 if x.dtype.kind == "f" else 0
    return kernel._replace(work=steps * math.prod(kernel.shapes[0] or ()))

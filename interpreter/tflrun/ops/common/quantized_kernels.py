"""What element-wise operators on quantised tensors share: requantisation, tables, a way through floats."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tflrun.forms.pointwise import Formula, Lookup
from tflrun.numerics import affine, interpolation
from tflrun.numerics.activation import quantized_bounds
from tflrun.numerics.fixed_point import round_half_away
from tflrun.numerics.float_functions import MultiplyAdd, multiply_add
from tflrun.numerics.requantize import Requantization
from tflrun.ops.common.quantization import channel_parameters
from tflrun.prepare import Array, Form, Kernel, Op, Operand, Shape
from tflrun.prepare.checks import require
from tflrun.prepare.target import multiplication, overridable
from tflrun.prepare.types import BYTES

Function = Callable[[Array], Array]
_PAIR_TABLE_COST = 1 << 14  # in results computed directly; a call's overhead counts as 1,000 of them


def require_quantization(x: Operand, scale: float, zero_point: int, tolerance: float = 0.0) -> None:
    """For outputs whose range the operator fixes."""
    if abs(float(x.scale) / scale - 1) > tolerance:
        cut_short = abs(float(x.scale) / scale - 1) < 0.05
        hint = "; were its digits cut short, as flatc does when it writes JSON?" if cut_short else ""
        require(False, f"tensor {x} must have the scale 1/{1 / scale:.0f} = {scale}, not {x.scale!s}{hint}")
    require(
        x.zero_point == zero_point, f"tensor {x} must have the zero point {zero_point}, not {x.zero_point}"
    )


def scale_ratio(x: Operand, output: Operand, factor: Any = 1.0) -> Any:
    """Steps of the output for one step of `x`, times `factor`. The width decides a multiplier's last bits."""
    return np.float64(x.scale) * factor / output.scale


def requantization(op: Op, scale: Any, activation: str = "NONE") -> Requantization:
    """From an accumulator whose unit is `scale` steps of the output."""
    output, rounding = op.output, multiplication(op).rounding
    low, high = quantized_bounds(activation, output.type, output.scale, output.zero_point)
    return Requantization.of(rounding, scale, output.zero_point, low, high, output.dtype)


def total_requantization(op: Op, x: Operand) -> Function:
    """TFLite Micro's last step after adding up values of one scale, which it holds with 19 more bits."""
    finish = requantization(op, scale_ratio(x, op.output, 2**-19))
    start = initial_total(op, x)
    return lambda total: finish(np.ravel(total + start) << 19).reshape(total.shape)


@overridable
def initial_total(op: Op, x: Operand) -> int:
    return 0


@overridable
def float_multiply_add(op: Op, x: Operand) -> MultiplyAdd:
    """The runtime's float32 `a * b + c`, where the last bit can decide an integer."""
    return multiply_add


def wide_cost(size: int) -> dict[str, Any]:
    """The facts of a kernel that works on narrow integers through a few 64-bit copies."""
    return {"work": 4 * size, "scratch_bytes": 40 * size}


def every_value(x: Operand) -> Array:
    """All values of an 8- or 16-bit type as int64, in the order of their unsigned bit patterns."""
    width = x.dtype.itemsize
    return np.arange(1 << 8 * width, dtype=f"u{width}").view(x.dtype).astype(np.int64)


def _translate(table: Array, x: Array) -> Array:
    if table.nbytes == 256 and x.size:  # twice as fast as `take`, which first widens each index
        return np.ndarray(x.shape, table.dtype, bytearray(x.ravel().data).translate(table.data))
    return table.take(x.view(f"u{x.itemsize}"))


def tabulated(op: Op, x: Operand, function: Function, is_short: bool = False) -> Kernel:
    """The kernel of any function of one quantised operand.

    `function` gets int64 values less the zero point, and gives stored values, which are then saturated.
    If it `is_short`, compiled code computes int16 results sooner than it would find them in a table.
    """
    formula = saturated(op, x, function)
    # Shapes can decide whether a target overrides the function, so the key tells which it is.
    table = op.precompute(lambda: formula.function(every_value(x)), key=function.__code__)
    form = formula if is_short and x.type not in BYTES else Lookup(table)
    return op.result(lambda x: _translate(table(), x), x.shape, form=form, scratch_bytes=8 * x.size)


def sampled(op: Op, x: Operand, function: Function) -> Kernel:
    """LUTPopulate: the kernel of a float32 function, sampled at every 8-bit or every 128th int16 value."""
    scale, output_scale, output_zero_point = x.scale, op.output.scale, op.output.zero_point
    add_product = float_multiply_add(op, x)

    def at_each(steps: Array) -> Array:
        real = function(steps.astype(np.float32) * scale)
        return round_half_away(np.clip(real * (1 / output_scale), -(2**20), 2**20)) + output_zero_point

    def interpolated(steps: Array) -> Array:
        samples = interpolation.sample(function, scale, x.zero_point, output_scale, add_product)
        return interpolation.interpolate(samples, steps + x.zero_point) + output_zero_point

    return tabulated(op, x, at_each if x.type in BYTES else interpolated)


def less_zero_points(function: Callable[..., Array], *operands: Operand) -> Formula:
    """The formula that hands `function` int64 values less their zero points."""
    zero_points = [x.zero_point for x in operands]
    return Formula(lambda *arrays: function(*map(partial(np.subtract, dtype=np.int64), arrays, zero_points)))


def saturated(op: Op, x: Operand, function: Function) -> Formula:
    """The same for one operand, with the results saturated to the output's type."""
    type = op.output.type
    return less_zero_points(lambda steps: affine.to_integers(function(steps), type), x)


def paired(
    op: Op, a: Operand, b: Operand, shape: Shape, function: Callable[..., Array], form: Form | None = None
) -> Kernel:
    """The kernel of any function of two quantised operands.

    `function` gets int64 values less their zero points, and gives the output's array.
    `form` is a quicker way to the same results, for 8-bit operands only.
    """
    formula = less_zero_points(function, a, b)

    def compute(a: Array, b: Array) -> Array:
        return formula.function(a[None], b[None])[0]  # the extra axis keeps scalars arrays

    if not (a.type in BYTES and b.type in BYTES):
        return op.result(compute, shape, form=formula, **wide_cost(math.prod(shape)))
    table = op.precompute(
        lambda: compute(every_value(a)[:, None], every_value(b)).ravel(), key=function.__code__
    )
    spent = itertools.count(step=math.prod(shape) + 1000, start=math.prod(shape))

    def run(a: Array, b: Array) -> Array:
        if next(spent) < _PAIR_TABLE_COST:  # the table of all pairs is made only once it pays
            return compute(a, b)
        return table().take(np.left_shift(a.view(np.uint8), 8, dtype=np.uint16) | b.view(np.uint8))

    if b.is_constant and b.size == 1:
        form = Lookup(lambda: compute(every_value(a), b.value.ravel()))
    elif a.is_constant and a.size == 1:
        form = Lookup(lambda: compute(a.value.ravel(), every_value(b)), position=1)
    return op.result(run, shape, form=form or formula, scratch_bytes=12 * math.prod(shape))


def through_floats(op: Op, function: Callable[..., Array], shape: Shape, *operands: Operand) -> Kernel:
    """The kernel of a float function. It serves quantised tensors too, where no runtime has a kernel."""
    output = op.output
    quantized = [channel_parameters(x, x.shape) if x.dtype.kind in "iu" else None for x in operands]
    if not any(quantized):
        return op.result(function, shape)
    scale, zero_point = output.scale, output.zero_point

    def run(*arrays: Array) -> Array:
        pairs = zip(arrays, quantized, strict=True)
        real = function(*(affine.dequantize(x, *parameters) if parameters else x for x, parameters in pairs))
        return affine.quantize(real, scale, zero_point, output.type)

    return op.result(run, shape, **wide_cost(math.prod(shape)))

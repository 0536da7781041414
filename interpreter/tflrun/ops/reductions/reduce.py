"""Sums, running sums, means, extremes and their positions, products and quantifiers along axes."""

import functools
import math
from collections.abc import Callable

import numpy as np

from tflparse.dtypes import integer_range
from tflrun.forms.pointwise import ArgExtreme, Fold, Formula, Reduce, RunningSum
from tflrun.numerics.affine import to_integers
from tflrun.numerics.fixed_point import truncating_divide
from tflrun.numerics.requantize import Requantization, round_narrow
from tflrun.ops.common.quantization import is_quantized, same_quantization
from tflrun.ops.common.quantized_kernels import (
    requantization,
    scale_ratio,
    through_floats,
    total_requantization,
    wide_cost,
)
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import normalize_axis, require, same_type
from tflrun.prepare.target import overridable
from tflrun.prepare.types import BYTES, COMPLEX, INDICES, NUMBERS, QUANTIZED

_ORDERED = ("FLOAT32", *QUANTIZED, *INDICES, "BOOL")  # the types whose extremes have forms
_STEP_WORK = 2000  # of one pass through a loop of a dozen NumPy calls


class Reduction:
    """The axes that are reduced, and the output's shape."""

    def __init__(self, op: Op, x: Operand, axes: Operand) -> None:
        same_type(x, op.output)
        given = axes.integers()
        chosen = {normalize_axis(axis, x.rank) for axis in given if x.rank}  # a scalar ignores them
        if op.options.keep_dims:
            self.shape = tuple(1 if axis in chosen else size for axis, size in enumerate(x.shape))
        else:
            self.shape = tuple(size for axis, size in enumerate(x.shape) if axis not in chosen)
        self.axes = tuple(sorted(chosen))
        self.terms = math.prod(x.shape[axis] for axis in chosen)  # elements that each result stands for


def summation(x: Operand, over: Reduction) -> Callable[[Array], Array]:
    """Sums in the output's shape: narrow integers in int64, and all else in its own type."""
    axes, shape, terms = over.axes, over.shape, over.terms
    dtype = np.dtype(np.int64) if x.dtype.kind in "iu" and x.dtype.itemsize < 8 else x.dtype
    fits_float32 = x.type == "FLOAT32" or (x.dtype.itemsize == 1 and terms <= 1 << 16)
    are_adjacent = bool(axes) and axes[-1] - axes[0] == len(axes) - 1
    if not (fits_float32 and are_adjacent and 0 < terms <= 1 << 16 and x.size > terms):
        return lambda x: np.add.reduce(x, axes, dtype).reshape(shape)

    # NumPy's reductions are slow where the innermost run is short; a product with ones is not.
    ones = functools.cache(lambda: np.ones(terms, np.float32))
    inner = math.prod(x.shape[axes[-1] + 1 :])

    def total(x: Array) -> Array:
        x = x.astype(np.float32, copy=False)
        sums = x.reshape(-1, terms) @ ones() if inner == 1 else ones() @ x.reshape(-1, terms, inner)
        return sums.astype(dtype, copy=False).reshape(shape)

    return total


@operator("SUM", types=(*NUMBERS, *COMPLEX, "BOOL"), widens=True)
@operator("MEAN", types=(*NUMBERS, *COMPLEX), widens=True)
def sum_or_mean(op: Op, x: Operand, axes: Operand) -> Kernel:
    over, dtype = Reduction(op, x, axes), x.dtype
    if x.size == 0:  # as in LiteRT, integers get a stored 0 whatever their zero point
        nothing = np.nan if op.name == "MEAN" and dtype.kind in "fc" else 0
        return op.result(lambda *_: np.full(over.shape, nothing, dtype), over.shape)
    if is_quantized(x):
        return quantized_reduction(op, x, over)
    total, terms = summation(x, over), over.terms
    has_form = x.type == "FLOAT32" or (x.type in INDICES and op.name == "SUM")
    form = Reduce(op.name.lower(), over.axes) if has_form else None
    if op.name == "SUM":
        return op.result(lambda x, _: total(x).astype(dtype, copy=False), over.shape, form=form)
    if dtype.kind in "fc":
        return op.result(lambda x, _: total(x) / terms, over.shape, form=form)
    return op.result(lambda x, _: truncating_divide(total(x), terms).astype(dtype), over.shape)


@overridable
def quantized_reduction(op: Op, x: Operand, over: Reduction) -> Kernel:
    finish = requantization(op, scale_ratio(x, op.output))
    if op.name == "MEAN":
        finish = _divided(finish, over.terms)
    offset = x.zero_point * over.terms
    return from_sums(op, x, over, lambda sums: finish(sums - offset))


def from_sums(op: Op, x: Operand, over: Reduction, finish: Callable[[Array], Array]) -> Kernel:
    """The kernel of an element-wise function of the int64 sums of the stored values."""
    total, form = summation(x, over), Reduce("sum", over.axes, Formula(finish))
    cost = wide_cost(x.size // over.terms)
    return op.result(lambda x, _: finish(total(x).ravel()).reshape(over.shape), over.shape, form=form, **cost)


def _divided(by: Requantization, count: int) -> Requantization:
    """LiteRT divides the multiplier itself, truncating, and does not normalise it again."""
    extra = min(count.bit_length() - 1, 32, 31 + int(by.shift[0]))
    multiplier, shift = np.array([(int(by.multiplier[0]) << extra) // count]), by.shift - extra
    return by._replace(scale=np.ldexp(multiplier, shift - 31), multiplier=multiplier, shift=shift)


@operator("REDUCE_MAX", "REDUCE_MIN", types=(*NUMBERS, "BOOL"), widens=True)
def extreme(op: Op, x: Operand, axes: Operand) -> Kernel:
    over, is_max = Reduction(op, x, axes), op.name == "REDUCE_MAX"
    if is_quantized(x):
        same_quantization(op, x, op.output)
    pick = np.fmax if is_max else np.fmin  # as in LiteRT, a NaN never wins
    if x.dtype.kind == "f":
        lowest, highest = np.finfo(x.dtype).min, np.finfo(x.dtype).max
    else:
        lowest, highest = (False, True) if x.type == "BOOL" else integer_range(x.type)
    # LiteRT starts from the last finite number, except when it reduces a whole tensor.
    start = None if x.size and len(over.axes) == x.rank else lowest if is_max else highest
    has_form = x.size and x.type in _ORDERED
    form = Reduce("max" if is_max else "min", over.axes) if has_form else None
    return op.result(
        lambda x, _: pick.reduce(x, over.axes, initial=start).reshape(over.shape), over.shape, form=form
    )


@operator("REDUCE_PROD", types=(*NUMBERS, *COMPLEX, "BOOL"), widens=True)
def reduce_prod(op: Op, x: Operand, axes: Operand) -> Kernel:
    over, dtype = Reduction(op, x, axes), x.dtype
    if not is_quantized(x):
        return op.result(lambda x, _: np.multiply.reduce(x, over.axes, dtype).reshape(over.shape), over.shape)
    output_scale, zero_point = float(op.output.scale), op.output.zero_point
    x_zero, type = x.zero_point, x.type
    if x.size == 0:
        one = to_integers(np.rint(1 / output_scale) + zero_point, type)
        return op.result(lambda *_: np.full(over.shape, one), over.shape)
    # Each factor takes an equal share of the rescaling, which keeps the product within 32 bits.
    share = Requantization.of(round_narrow, float(x.scale) / output_scale ** (1 / over.terms), 0, 0, 0, dtype)

    def rescaled(product: Array) -> Array:
        return round_narrow(product, share).astype(np.int32)

    form = Fold(
        over.axes,
        Formula(lambda x: np.subtract(x, x_zero, dtype=np.int32)),
        Formula(lambda product, x: rescaled(product * np.subtract(x, x_zero, dtype=np.int64))),
        Formula(lambda product: to_integers(np.add(rescaled(product), zero_point, dtype=np.int64), type)),
    )

    def run(x: Array, _: Array) -> Array:
        factors = np.moveaxis(x, over.axes, range(len(over.axes))).reshape(over.terms, math.prod(over.shape))
        product = functools.reduce(form.next.function, factors[1:], form.first.function(factors[0]))
        return form.finish.function(product).reshape(over.shape)

    work = over.terms * _STEP_WORK + 4 * x.size
    return op.result(run, over.shape, form=form, work=work, scratch_bytes=40 * x.size)


@operator("REDUCE_ALL", "REDUCE_ANY", types=("BOOL",))
def quantifier(op: Op, x: Operand, axes: Operand) -> Kernel:
    over, holds = Reduction(op, x, axes), np.all if op.name == "REDUCE_ALL" else np.any
    form = Reduce("min" if op.name == "REDUCE_ALL" else "max", over.axes) if x.size else None
    return op.result(lambda x, _: holds(x, over.axes).reshape(over.shape), over.shape, form=form)


@operator("ARG_MAX", "ARG_MIN", types=(*NUMBERS, "BOOL"), widens=True)
def arg_extreme(op: Op, x: Operand, axis: Operand) -> Kernel:
    op.output.require_type(*INDICES)
    along, dtype, is_max = normalize_axis(axis.integer(), x.rank), op.output.dtype, op.name == "ARG_MAX"
    shape = x.shape[:along] + x.shape[along + 1 :]
    require(x.shape[along] or 0 in shape, f"axis {along} is empty, so it has no extreme")
    if x.size == 0:
        return op.result(lambda *_: np.zeros(shape, dtype), shape)
    position, extreme = (np.argmax, np.fmax) if is_max else (np.argmin, np.fmin)

    def run(x: Array, _: Array) -> Array:
        if x.dtype.kind == "f" and np.isnan(x).any():  # NumPy would pick a NaN; LiteRT passes over it
            return np.argmax(x == extreme.reduce(x, along, keepdims=True), along).astype(dtype)
        return position(x, along).astype(dtype)

    form = ArgExtreme("max" if is_max else "min", along) if x.type in _ORDERED else None
    return op.result(run, shape, form=form)


@operator("CUMSUM", types=(*NUMBERS, *COMPLEX), widens=True)
def cumsum(op: Op, x: Operand, axis: Operand) -> Kernel:
    same_type(x, op.output)
    along, exclusive = normalize_axis(axis.integer(), x.rank), op.options.exclusive
    direction = -1 if op.options.reverse else 1

    def running(x: Array, _: Array | None = None) -> Array:
        result = np.zeros(x.shape, x.dtype)
        terms, sums = (array.swapaxes(0, along)[::direction] for array in (x, result))
        np.cumsum(terms[:-1] if exclusive else terms, 0, x.dtype, sums[1:] if exclusive else sums)
        return result

    if not is_quantized(x):
        form = RunningSum(along, exclusive, op.options.reverse) if x.type in ("FLOAT32", *INDICES) else None
        return op.result(running, x.shape, form=form)
    if x.type not in BYTES:
        kernel = through_floats(op, running, x.shape, x)
        return kernel._replace(run=lambda x, _: kernel.run(x))
    finish, zero_point = total_requantization(op, x), x.zero_point
    return op.result(
        lambda x, _: finish(running(np.subtract(x, zero_point, dtype=np.int64))), x.shape, **wide_cost(x.size)
    )

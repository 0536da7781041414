"""Tensors made from a few values, or by repeating one tensor."""

import math
from itertools import chain

import numpy as np

from tflrun.forms.movement import View, Views
from tflrun.ops.common.quantization import same_quantization
from tflrun.ops.common.views import broadcast_view, per_axis, require_single, sizes_in, zero_of
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import broadcast_shape, require, same_type
from tflrun.prepare.types import ANY, INDICES, INTEGERS, NUMBERS


@operator("ZEROS_LIKE", types=ANY)
def zeros_like(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    zero = zero_of(op.output)
    return op.result(lambda _: np.full(x.shape, zero, x.dtype), x.shape, ignores_values=True)


@operator("FILL", types=ANY, typed=1)
def fill(op: Op, dims: Operand, value: Operand) -> Kernel:
    same_type(value, op.output)
    same_quantization(op, value, op.output)
    require_single(value)
    shape = sizes_in(dims)
    form = Views(1, (View(0, (math.prod(shape),), (0,)),))
    return op.result(lambda _, value: np.full(shape, value.reshape(())), shape, form=form)


@operator("RANGE", types=NUMBERS, widens=True)
def range_(op: Op, start: Operand, limit: Operand, delta: Operand) -> Kernel:
    same_type(start, limit, delta, op.output)
    require_single(start, limit, delta)
    first, last, step = (operand.value.flat[0] for operand in (start, limit, delta))
    reaches = first <= last if step > 0 else step < 0 and first >= last
    require(reaches, f"steps of {step} never lead from {first} to {last}")
    if start.type in INTEGERS:
        count = -((int(first) - int(last)) // int(step))
    else:
        steps = (last - first) / step
        require(np.isfinite(steps), f"steps of {step} from {first} to {last} never end")
        count = math.ceil(steps)

    def run(*_: Array) -> Array:
        # A running sum, whose rounding errors build up as they do in LiteRT.
        result = np.full(count, step)
        result[:1] = first
        return np.cumsum(result, out=result)

    return op.result(run, [count])


@operator("BROADCAST_TO", types=ANY)
def broadcast_to(op: Op, x: Operand, shape: Operand) -> Kernel:
    same_type(x, op.output)
    target = sizes_in(shape)
    require(len(target) <= 64, f"tensor {shape} has {len(target)} sizes, too many for a shape")
    require(
        broadcast_shape(x.shape, target) == target, f"{list(x.shape)} does not broadcast to {list(target)}"
    )
    view = broadcast_view((1,) * (len(target) - x.rank) + x.shape, target)
    return op.result(lambda x, _: np.broadcast_to(x, target), target, form=Views(0, (view,)))


@operator("BROADCAST_ARGS", types=INDICES)
def broadcast_args(op: Op, first: Operand, second: Operand) -> Kernel:
    same_type(first, second, op.output)
    shape = broadcast_shape(sizes_in(first), sizes_in(second))
    return op.result(lambda *_: np.array(shape, first.dtype), [len(shape)])


@operator("TILE", types=ANY)
def tile(op: Op, x: Operand, multiples: Operand) -> Kernel:
    same_type(x, op.output)
    counts = per_axis(multiples, x.rank)
    require(min(counts, default=0) >= 0, f"the multiples {counts} must not be negative")
    axes = list(zip(counts, x.shape, strict=True))
    shape = [count * size for count, size in axes]
    if 0 in shape:
        return op.result(lambda *_: np.empty(shape, x.dtype), shape)
    view = broadcast_view(tuple(chain(*((1, size) for size in x.shape))), tuple(chain(*axes)))
    return op.result(lambda x, _: np.tile(x, counts), shape, form=Views(0, (view,)))

"""Running sums and products along axes."""

from __future__ import annotations

import math

import numpy as np

from tflrun.numerics.affine import to_integers
from tflrun.numerics.fixed_point import wrap_int32
from tflrun.numerics.requantize import ROUNDINGS, Requantization
from tflrun.ops._quantization import is_quantized
from tflrun.ops.pointwise._axes import Reduction
from tflrun.ops.pointwise._quantized import through_floats, total_requantization, wide_cost
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import normalize_axis, same_type
from tflrun.prepare.types import BYTES, COMPLEX, NUMBERS

_STEP_WORK = 2000  # of one pass through a loop of a dozen NumPy calls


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
        return op.result(running, x.shape)
    if x.type not in BYTES:
        kernel = through_floats(op, running, x.shape, x)
        return kernel._replace(run=lambda x, _: kernel.run(x))
    finish, zero_point = total_requantization(op, x), x.zero_point
    return op.result(
        lambda x, _: finish(running(np.subtract(x, zero_point, dtype=np.int64))), x.shape, **wide_cost(x.size)
    )


@operator("REDUCE_PROD", types=(*NUMBERS, *COMPLEX, "BOOL"), widens=True)
def reduce_prod(op: Op, x: Operand, axes: Operand) -> Kernel:
    over, dtype = Reduction.of(op, x, axes), x.dtype
    if not is_quantized(x):
        return op.result(lambda x, _: np.multiply.reduce(x, over.axes, dtype).reshape(over.shape), over.shape)
    output_scale, zero_point = float(op.output.scale), op.output.zero_point
    x_zero, type = x.zero_point, x.type
    if x.size == 0:
        one = to_integers(np.rint(1 / output_scale) + zero_point, type)
        return op.result(lambda *_: np.full(over.shape, one), over.shape)
    # Each factor takes an equal share of the rescaling, which keeps the product within 32 bits.
    share = Requantization.of("narrow", float(x.scale) / output_scale ** (1 / over.terms), 0, 0, 0, dtype)

    def run(x: Array, _: Array) -> Array:
        factors = np.moveaxis(x, over.axes, range(len(over.axes))).reshape(over.terms, math.prod(over.shape))
        factors = np.subtract(factors, x_zero, dtype=np.int64)
        product = factors[0]
        for factor in factors[1:]:
            product = wrap_int32(ROUNDINGS["narrow"](product * factor, share))
        return to_integers(wrap_int32(ROUNDINGS["narrow"](product, share)) + zero_point, type).reshape(
            over.shape
        )

    return op.result(run, over.shape, work=over.terms * _STEP_WORK + 4 * x.size, scratch_bytes=40 * x.size)

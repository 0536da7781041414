"""Running sums along an axis."""

import numpy as np

from tflrun.ops.common.quantization import is_quantized
from tflrun.ops.common.quantized_kernels import through_floats, total_requantization, wide_cost
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import normalize_axis, same_type
from tflrun.prepare.types import BYTES, COMPLEX, NUMBERS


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

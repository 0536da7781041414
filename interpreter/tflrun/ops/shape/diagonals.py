"""Writing the main diagonals of matrices."""

import numpy as np

from tflrun.ops.common.views import require_axes
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import same_type
from tflrun.prepare.types import ANY


@operator("MATRIX_DIAG", types=ANY)
def matrix_diag(op: Op, diagonal: Operand) -> Kernel:
    same_type(diagonal, op.output)
    require_axes(diagonal)
    shape = (*diagonal.shape, diagonal.shape[-1])
    # LiteRT writes a raw 0, whatever the zero point.
    zero = b"" if diagonal.type == "STRING" else 0
    return op.result(lambda diagonal: _with_diagonal(np.full(shape, zero, diagonal.dtype), diagonal), shape)


@operator("MATRIX_SET_DIAG", types=ANY)
def matrix_set_diag(op: Op, x: Operand, diagonal: Operand) -> Kernel:
    same_type(x, diagonal, op.output)
    require_axes(x, 2)
    diagonal.require_shape(*x.shape[:-2], min(x.shape[-2:]))
    return op.result(lambda x, diagonal: _with_diagonal(x.copy(), diagonal), x.shape)


def _with_diagonal(matrices: Array, diagonal: Array) -> Array:
    view = matrices.diagonal(0, -2, -1)
    view.flags.writeable = True
    view[...] = diagonal
    return matrices

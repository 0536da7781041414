"""Operators that change or report a shape and leave the elements alone."""

import math

import numpy as np

from tflparse import ValidationError
from tflrun.ops.common.views import reshaped, transposed
from tflrun.prepare import Kernel, Op, Operand, operator
from tflrun.prepare.checks import normalize_axis, require
from tflrun.prepare.types import ANY, INDICES


@operator("RESHAPE", types=ANY)
def reshape(op: Op, x: Operand, shape: Operand | None = None) -> Kernel:
    # Old converters wrote a placeholder operand, and the real shape in the options.
    stated = op.options.new_shape
    if shape is not None and (
        (shape.rank == 1 and shape.type == "INT32") or (not stated and shape.type in INDICES)
    ):
        sizes, source = shape.integers(), f"{'constant' if shape.is_constant else 'tensor'} {shape}"
    else:
        sizes, source = list(stated or ()), "the option new_shape"
        if sizes == [0] and x.size:  # their way to write a scalar
            sizes = []

    require(len(sizes) <= 64, f"{source} has {len(sizes)} sizes, too many for a shape")
    valid = min(sizes, default=0) >= -1 and sizes.count(-1) <= 1
    require(valid, f"the shape {sizes} from {source} may have one -1, and no other negative size")
    resolved = sizes
    if -1 in sizes:
        # Zeros are left out of both counts, so that an empty tensor's other sizes still decide.
        available = math.prod(size for size in x.shape if size or 0 not in sizes)
        missing = available // math.prod(size for size in sizes if size > 0)
        resolved = [missing if size == -1 else size for size in sizes]
    if math.prod(resolved) != x.size:
        raise ValidationError(
            f"the {x.size:,} elements of shape {list(x.shape)} do not fit the shape {sizes} from {source}"
        )
    return reshaped(op, x, resolved)


@operator("SQUEEZE", types=ANY)
def squeeze(op: Op, x: Operand) -> Kernel:
    ones = {axis for axis, size in enumerate(x.shape) if size == 1}
    axes = {normalize_axis(axis, x.rank) for axis in op.options.squeeze_dims or ()} or ones
    require(
        axes <= ones, f"cannot squeeze axes {sorted(axes - ones)} of {list(x.shape)}: their size is not 1"
    )
    return reshaped(op, x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@operator("EXPAND_DIMS", types=ANY)
def expand_dims(op: Op, x: Operand, axis: Operand) -> Kernel:
    at = normalize_axis(axis.integer(), x.rank + 1)
    return reshaped(op, x, (*x.shape[:at], 1, *x.shape[at:]))


@operator("DENSIFY", types=ANY)
def densify(op: Op, x: Operand) -> Kernel:
    return reshaped(op, x, x.shape)  # sparse constants are expanded as they are read


@operator("TRANSPOSE", types=ANY)
def transpose(op: Op, x: Operand, permutation: Operand) -> Kernel:
    permutation.require_shape(x.rank)
    return transposed(op, x, [normalize_axis(axis, x.rank) for axis in permutation.integers()])


@operator("SHAPE", "RANK", types=ANY)
def measure(op: Op, x: Operand) -> Kernel:
    op.output.require_type(*INDICES)
    dtype = op.output.dtype
    require(max(x.shape, default=0) <= np.iinfo(dtype).max, f"the shape {list(x.shape)} overflows {dtype}")
    value = np.array(x.shape if op.name == "SHAPE" else x.rank, dtype)
    value.flags.writeable = False
    return op.result(lambda _: value, value.shape, ignores_values=True)

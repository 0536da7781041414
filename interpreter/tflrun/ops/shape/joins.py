"""Operators that join tensors."""

from collections.abc import Callable

import numpy as np

from tflrun.numerics.activation import activation_function, quantized_bounds
from tflrun.ops.common.joining import concatenated, stacked
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require
from tflrun.prepare.types import ANY, NUMBERS


@operator("CONCATENATION", types=ANY)
def concatenation(op: Op, first: Operand, *others: Operand) -> Kernel:
    parts = (first, *others)
    if first.rank == 0:  # LiteRT joins scalars into a vector
        kernel = stacked(op, parts, op.options.axis)
    else:
        kernel = concatenated(op, parts, op.options.axis)
    name = op.options.fused_activation_function
    if name == "NONE":
        return kernel
    activate = _activation(name, op.output)
    return kernel._replace(run=lambda *arrays: activate(kernel.run(*arrays)), form=None)


@operator("PACK", types=ANY)
def pack(op: Op, first: Operand, *others: Operand) -> Kernel:
    count = op.options.values_count
    require(count == 1 + len(others), f"values_count is {count}, but there are {1 + len(others)} operands")
    return stacked(op, (first, *others), op.options.axis)


def _activation(name: str, output: Operand) -> Callable[[Array], Array]:
    output.require_type(*NUMBERS)
    if output.dtype.kind not in "iu":
        return activation_function(name)
    scale, zero_point = (output.scale, output.zero_point) if output.quantization else (np.float32(1), 0)
    low, high = quantized_bounds(name, output.type, scale, zero_point)
    return lambda x: np.clip(x, low, high)

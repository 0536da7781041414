"""What LiteRT asks of an 8-bit operator before it hands it to XNNPACK. The rest get its optimised kernels.

It decides before it has prepared anything, so it goes by what the file declares.
"""

from __future__ import annotations

from tflrun.numerics.activation import BOUNDS
from tflrun.prepare import Op, Operand

HIGHEST_RANK = 6


def is_delegated(op: Op, *inputs: Operand) -> bool:
    """The conditions for every operator. Even a lone scale is declined if its axis is not 0."""
    parameters = [x.quantization for x in (*inputs, op.output) if x.quantization]
    return (
        all(x.rank <= HIGHEST_RANK for x in inputs)
        and all(each.scale.size == 1 and each.axis == 0 for each in parameters)
        and getattr(op.options, "fused_activation_function", "NONE") in BOUNDS
    )


def are_declared_images(*operands: Operand) -> bool:
    return all(len(x.tensor.shape) == 4 and min(x.tensor.shape) > 0 for x in operands)


def are_stored(op: Op, *operands: Operand | None) -> bool:
    """Constants that only folding makes are not constant to XNNPACK."""
    return all(x is None or op.tensor(x.index).is_constant for x in operands)

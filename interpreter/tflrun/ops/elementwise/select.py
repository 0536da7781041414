"""Choosing between two tensors, element by element."""

import numpy as np

from tflrun.forms.pointwise import Select
from tflrun.prepare import Kernel, Op, Operand, operator
from tflrun.prepare.checks import broadcast_shape, require, same_type
from tflrun.prepare.types import ANY


@operator("SELECT", "SELECT_V2", "STABLEHLO_SELECT", types=ANY, typed=1)
def select(op: Op, condition: Operand, x: Operand, y: Operand) -> Kernel:
    condition.require_type("BOOL")
    same_type(x, y, op.output)
    mask = condition.shape
    # Converters mix scalars with one-element tensors, and LiteRT lets even SELECT take those.
    if op.name == "SELECT" and not condition.size == x.size == y.size == 1:
        y.require_shape(*x.shape)
        allowed = mask in ((), x.shape[:1], x.shape)
        require(
            allowed, f"a condition of shape {list(mask)} picks neither rows nor elements of {list(x.shape)}"
        )
        mask += (1,) * (x.rank - len(mask))
    shape = broadcast_shape(mask, x.shape, y.shape)
    form = Select() if mask == condition.shape else None
    return op.result(lambda condition, x, y: np.where(condition.reshape(mask), x, y), shape, form=form)

"""Kernels that compute as another target does. `numerics.targets` names them, as "module.function".

Each takes an operator whose operands were checked. It gives None where its runtime passes the operator on.
"""

from __future__ import annotations

import importlib

from tflrun.numerics.targets import SAME, arithmetic
from tflrun.prepare import Kernel, Op, Operand

# What XNNPACK declines runs in LiteRT's optimised kernels.
_PASSES_TO = {"micro": "reference", "optimized": "reference", "xnnpack": "optimized"}


def variant(op: Op, x: Operand, *others: object) -> Kernel | None:
    """The target's own kernel, or None if the reference kernel serves."""
    target = op.runtime.target
    while (name := arithmetic(target, op.name, x.type)) != SAME:
        module, function = name.split(".")
        if kernel := getattr(importlib.import_module(f"{__name__}.{module}"), function)(op, x, *others):
            return kernel
        target = _PASSES_TO[target]
    return None

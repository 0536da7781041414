"""A custom operator's options. No schema checks them, so a key may be missing or of any type."""

import math

from tflparse import ValidationError
from tflrun.numerics.fixed_point import INT32_MAX
from tflrun.prepare import Op
from tflrun.prepare.checks import require


def real_option(op: Op, name: str, default: float | None = None) -> float:
    value = vars(op.options).get(name)
    if value is None:
        value = default
    if value is None:
        raise ValidationError(f"the option {name} is missing")
    if not isinstance(value, int | float):
        raise ValidationError(f"the option {name} must be a number, not {type(value).__name__}")
    require(not math.isnan(value), f"the option {name} is NaN")
    return value


def integer_option(op: Op, name: str, low: int = 0, high: int = INT32_MAX, default: int | None = None) -> int:
    value = real_option(op, name, default)
    require(low <= value <= high, f"the option {name} is {value}; it must be from {low} to {high}")
    return int(value)  # flexbuffer readers truncate too


def flag_option(op: Op, name: str) -> bool:
    return bool(real_option(op, name, False))

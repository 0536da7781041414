"""How kernels apply a quantised multiplier. A build of them chooses one way, which all operators then use."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tflrun.numerics.fixed_point import multiply, multiply_once, quantize_multiplier
from tflrun.numerics.requantize import Rounding, round_once, round_twice


class Multiplication(NamedTuple):
    multiply: Callable[[Any, Any, Any], Any]  # of values, a multiplier and a shift
    rounding: Rounding  # the same, for a Requantization

    def rescale(self, x: Any, real: Any) -> Any:
        """`x * real`, through a quantised multiplier."""
        return self.multiply(x, *quantize_multiplier(real))


DOUBLE_ROUNDING = Multiplication(multiply, round_twice)
SINGLE_ROUNDING = Multiplication(multiply_once, round_once)

"""TFLite Micro built with TFLITE_SINGLE_ROUNDING, and its CMSIS-NN with CMSIS_NN_USE_SINGLE_ROUNDING."""

from tflrun.numerics.multiplication import SINGLE_ROUNDING
from tflrun.ops import resize
from tflrun.prepare import Op, Operand
from tflrun.prepare.target import Target
from tflrun.targets import micro

TARGET = Target(base=micro.TARGET, multiplication=SINGLE_ROUNDING)


@TARGET.overrides(resize.interpolation, "INT8", "INT16")
def interpolation(op: Op, x: Operand, size: Operand) -> resize.Interpolation:
    """The macro turns this rounding too, though it has no multiplier."""
    return resize.in_fixed_point(resize.ResizedAxis.integer_taps, resize.REFERENCE_BITS, halves_up=True)

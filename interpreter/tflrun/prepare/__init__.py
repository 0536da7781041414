"""The prepare step: what an operator definition receives and returns. Private to the package."""

from tflrun.prepare.form import Form
from tflrun.prepare.kernel import Kernel
from tflrun.prepare.op import Op
from tflrun.prepare.operand import Array, Operand, Shape
from tflrun.prepare.registry import operator

__all__ = ["Array", "Form", "Kernel", "Op", "Operand", "Shape", "operator"]

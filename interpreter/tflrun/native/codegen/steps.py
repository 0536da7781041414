"""Writes the steps that `terms.follow` finds, with NumPy's results bit for bit."""

import operator
from collections.abc import Callable, Sequence

from tflrun.native.codegen.emit import Function, Value, bits
from tflrun.native.codegen.integer_math import shifted_product
from tflrun.native.codegen.terms import Step

PREDICATES = {
    # For integers, and for floats.
    "equal": ("eq", "oeq"),
    "not_equal": ("ne", "une"),
    "less": ("slt", "olt"),
    "less_equal": ("sle", "ole"),
    "greater": ("sgt", "ogt"),
    "greater_equal": ("sge", "oge"),
}


def _whole(x: Value, how: str) -> Value:
    """Where the CPU has no instruction for it, a sum that is large enough loses its fraction."""
    if x.f.cpu.architecture == "aarch64" or "+avx2" in x.f.cpu.features:
        return x.intrinsic(how)
    size, large = x.intrinsic("fabs"), 2.0**23 if x.element == "float" else 2.0**52
    whole = size + large - large
    if how == "trunc":
        whole = whole.compare("ogt", size).select(whole - 1, whole)
    return size.compare("olt", large).select(whole.intrinsic("copysign", x), x)


def _bit_length(x: Value) -> Value:
    kind = x.element if x.lanes == 1 else f"v{x.lanes}{x.element}"
    return bits(x.element) - x.f.call(f"llvm.ctlz.{kind}", x.element, x.lanes, x, x.f.constant("i1", 0))


# The low bits of these follow from the low bits of the operands, so they work in the result's element.
_AS_NARROW_AS_THE_RESULT: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "bitwise_and": operator.and_,
    "convert": lambda x: x,
}
_AS_WIDE_AS_ANY: dict[str, Callable[..., Value]] = {
    "divide": operator.truediv,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "maximum": Value.max,
    "minimum": Value.min,
    "fmax": lambda x, bound: bound.max(x),
    "absolute": lambda x: x.max(0 - x),
    "rint": lambda x: _whole(x, "rint"),
    "trunc": lambda x: _whole(x, "trunc"),
    "bit_length": _bit_length,
}


def evaluate(f: Function, steps: Sequence[Step], *operands: Value) -> Value:
    """Of widened operands. Steps that depend only on scalars are done on scalars."""
    return Evaluation(f, steps).given(dict(enumerate(operands))).result(max(x.lanes for x in operands))


class Evaluation:
    """The steps that have been written so far."""

    def __init__(self, f: Function, steps: Sequence[Step], values: dict[int, Value] | None = None) -> None:
        self._f, self._steps, self._values = f, steps, values or {}

    def given(self, operands: dict[int, Value]) -> "Evaluation":
        """Write all that these further operands allow, such as what a loop does not change."""
        later = Evaluation(self._f, self._steps, dict(self._values))
        for at, step in enumerate(self._steps):
            if step.name == "operand" and step.detail in operands:
                later._values[at] = operands[step.detail].to(step.element)
            elif step.name == "constant":
                number = step.detail if step.element[0] == "i" else float.fromhex(step.detail)
                later._values[at] = self._f.constant(step.element, number)
            elif step.operands and at not in later._values and later._values.keys() >= {*step.operands}:
                later._values[at] = later._written(step).to(step.element)
        return later

    def result(self, lanes: int) -> Value:
        last = self._values[len(self._steps) - 1]
        return last if last.lanes == lanes else last.splat(lanes)

    def _written(self, step: Step) -> Value:
        name, values = step.name, [self._values[at] for at in step.operands]
        lanes = max(x.lanes for x in values)

        def in_lanes(element: str, *chosen: Value) -> list[Value]:
            return [
                x.to(element) if x.lanes == lanes else x.to(element).splat(lanes) for x in chosen or values
            ]

        widest = max((x.element for x in values), key=bits)
        if name in _AS_NARROW_AS_THE_RESULT:
            return _AS_NARROW_AS_THE_RESULT[name](*in_lanes(step.element))
        if name in _AS_WIDE_AS_ANY:
            return _AS_WIDE_AS_ANY[name](*in_lanes(step.detail or max(widest, step.element, key=bits)))
        if name in PREDICATES:
            a, b = in_lanes(widest)
            return a.compare(PREDICATES[name][a.is_real], b).to("i32", signed=False)
        if name == "where":
            (condition,), sides = in_lanes("i32", values[0]), in_lanes(step.element, *values[1:])
            return condition.compare("ne", 0).select(*sides)
        if name == "wrap":
            return values[0].to(f"i{step.detail[0]}").to(step.element, signed=step.detail[1])
        if name == "look_up":
            table, (x,) = self._f.table(step.element, step.detail), values
            return self._f.vector([(table + x.lane(lane).to("i64")).load() for lane in range(lanes)])
        b, a = sorted(values, key=lambda x: x.lanes)
        return shifted_product(a, b, *step.detail)

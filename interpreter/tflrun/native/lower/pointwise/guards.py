"""Looks for the values that an operator refuses, like a divisor of zero, before it runs."""

from typing import NamedTuple

from tflrun.forms.pointwise import Guarded
from tflrun.native.codegen.emit import Function
from tflrun.native.codegen.loops import covering, fitting_lanes
from tflrun.native.lower import Program, lowers, raw_element
from tflrun.native.lower.registry import lowering_of
from tflrun.prepare.node import Node


class GuardSpec(NamedTuple):
    size: int
    element: str
    low: int
    high: int


def _unguarded(node: Node, form: Guarded) -> Node:
    return node.replace(kernel=node.kernel._replace(form=form.form))


def _accepts(node: Node, form: Guarded) -> bool:
    inner = _unguarded(node, form)
    return lowering_of(inner).accepts(inner, form.form)


@lowers(Guarded, accepts=_accepts)
def lower_guarded(program: Program, node: Node, form: Guarded) -> None:
    x, inner = node.operands[form.position], _unguarded(node, form)
    program.call(
        guard, GuardSpec(x.size, raw_element(x), form.low, form.high), x, program.fault_flag(node, x)
    )
    lowering_of(inner).lower(program, inner, form.form)


def guard(f: Function, spec: GuardSpec) -> None:
    source, fault = f.argument(spec.element), f.argument("i8")
    lanes = fitting_lanes(spec.size, 2 * f.cpu.lanes)
    for start in covering(f, spec.size, lanes):
        with f.when(((source + start).load(lanes) - spec.low).compare("ule", spec.high - spec.low).any()):
            fault.store(f.constant("i8", 1))

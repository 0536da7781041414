"""Element-wise operators. A chain of them is one loop, whose intermediate values stay in registers."""

from __future__ import annotations

from typing import Any, NamedTuple

from tflparse.dtypes import integer_range
from tflrun.forms.pointwise import Comparison, Dequantize, FloatMap, Quantize, QuantizedProduct, Select
from tflrun.native.emit import Function, Value
from tflrun.native.kernels.broadcasting import broadcast_walk
from tflrun.native.kernels.float_math import FUNCTIONS
from tflrun.native.kernels.loops import Walk, load_strided, sweep
from tflrun.native.kernels.requantize import Rescale, can_requantize, requantize, round_half_away
from tflrun.native.kernels.tensors import ELEMENTS, widened
from tflrun.native.program import Program, lowers
from tflrun.prepare import Operand
from tflrun.prepare.node import Node

_LONGEST_CHAIN = 12
_OTHER_CYCLES = 6  # for one vector, of all but the float functions
_PREDICATES = {
    "EQUAL": "oeq",
    "NOT_EQUAL": "une",
    "LESS": "olt",
    "LESS_EQUAL": "ole",
    "GREATER": "ogt",
    "GREATER_EQUAL": "oge",
}


class Link(NamedTuple):
    """An operator in a chain."""

    form: Any  # with a Rescale for its Requantization
    operands: tuple[int | None, ...]  # each a source of the chain, or None for the result of the link before
    type: str


class Chain(NamedTuple):
    walk: Walk  # over the sources and then the output
    source_types: tuple[str, ...]
    links: tuple[Link, ...]


def _float_map(form: FloatMap, type: str, *operands: Value) -> Value:
    alpha = [operands[0].like(form.alpha)] if form.function == "LEAKY_RELU" else []
    return FUNCTIONS[form.function][0](*operands, *alpha).clip(form.low, form.high)


def _quantize(form: Quantize, type: str, x: Value) -> Value:
    low, high = (bound - form.zero_point for bound in integer_range(type))
    steps = x.like(low).max(round_half_away(x / form.scale)).min(high)  # NaN becomes the lowest
    return steps.to("i32") + form.zero_point


def _dequantize(form: Dequantize, type: str, x: Value) -> Value:
    return (x - form.zero_point).to("float") * form.scale


def _product(form: Any, type: str, a: Value, b: Value) -> Value:
    return requantize((a - form.zero_points[0]) * (b - form.zero_points[1]), form.requantization)


_EMITTERS: dict[type, Any] = {
    FloatMap: _float_map,
    Comparison: lambda form, _, a, b: a.compare(_PREDICATES[form.name], b).to("i32", signed=False),
    Select: lambda form, _, condition, a, b: condition.compare("ne", 0).select(a, b),
    Quantize: _quantize,
    Dequantize: _dequantize,
    QuantizedProduct: _product,
}


def _accepts(node: Node, form: Any) -> bool:
    if isinstance(form, FloatMap):
        return form.function in FUNCTIONS
    return not isinstance(form, QuantizedProduct) or can_requantize(form.requantization)


@lowers(*_EMITTERS, accepts=_accepts)
def lower_chain(program: Program, node: Node, form: Any) -> None:
    sources: dict[int, Operand] = {}
    links = []
    previous = None
    for member in _chain_from(program, node):
        operands = [x for x in member.inputs if x]
        sources.update((x.index, x) for x in operands if x.index != previous)
        slots = tuple(None if x.index == previous else [*sources].index(x.index) for x in operands)
        output = member.outputs[0]
        links.append(Link(_plain(member.kernel.form), slots, output.type))
        previous = output.index
        program.absorb(member)

    tensors = [*sources.values(), output]
    # Wider vectors give the CPU independent work, but requantisation is written for one register.
    is_wide = not any(isinstance(link.form, QuantizedProduct) for link in links)
    walk, buffers = broadcast_walk(program, tensors, program.cpu.lanes * (2 if is_wide else 1))
    cycles = sum(
        FUNCTIONS[link.form.function][1] if isinstance(link.form, FloatMap) else _OTHER_CYCLES
        for link in links
    )
    program.call(
        chain,
        Chain(walk, tuple(x.type for x in sources.values()), tuple(links)),
        *buffers,
        parts=walk.parts,
        cycles=(cycles + len(tensors)) * output.size // program.cpu.lanes,
    )


def _chain_from(program: Program, first: Node) -> list[Node]:
    members, output = [first], first.outputs[0]
    while len(members) < _LONGEST_CHAIN and (node := program.sole_consumer(output)):
        if type(node.kernel.form) not in _EMITTERS or node.outputs[0].shape != output.shape:
            break
        if not all(x.index == output.index or program.is_ready(x) for x in node.inputs if x):
            break
        members.append(node)
        output = node.outputs[0]
    return members


def _plain(form: Any) -> Any:
    if hasattr(form, "requantization"):
        return form._replace(requantization=Rescale.of(form.requantization))
    return form


def chain(f: Function, spec: Chain) -> None:
    walk, types = spec.walk, spec.source_types
    pointers = [f.argument(ELEMENTS[name]) for name in (*types, spec.links[-1].type)]
    for *sources, target in sweep(f, walk, pointers):
        values: dict[int | None, Value] = {
            slot: widened(load_strided(source, walk.lanes, walk.steps[slot]), types[slot])
            for slot, source in enumerate(sources)
        }
        for form, slots, result_type in spec.links:
            values[None] = _EMITTERS[type(form)](form, result_type, *(values[slot] for slot in slots))
        target.store(values[None].to(target.element))

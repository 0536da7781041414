"""Element-wise operators. A chain of them is one loop, whose intermediate values stay in registers."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tflparse.dtypes import integer_range
from tflrun.forms import pointwise as forms
from tflrun.forms.movement import broadcast_strides
from tflrun.native.codegen.emit import ELEMENTS, Function, Value, widened
from tflrun.native.codegen.float_math import FUNCTIONS
from tflrun.native.codegen.halves import NARROW, WIDEN
from tflrun.native.codegen.integer_math import INTEGER_FUNCTIONS, cast
from tflrun.native.codegen.loops import LoopAxis, LoopNest, load_strided, merged_axes, sweep
from tflrun.native.codegen.requantize import round_half_away
from tflrun.native.codegen.steps import PREDICATES, evaluate
from tflrun.native.codegen.terms import Step, follow
from tflrun.native.lower import Program, lowers
from tflrun.native.lower.pointwise.broadcasting import broadcast_nest
from tflrun.native.lower.program import Argument
from tflrun.prepare import Form, Operand
from tflrun.prepare.node import Node

_ELEMENTS = ELEMENTS | dict.fromkeys(WIDEN, "i16")
_OTHER_CYCLES = 6  # for one vector, of all but the float functions


class _Steps(forms.Elementwise):
    """A Formula, as plain data."""

    steps: tuple[Step, ...]


class LinkSpec(NamedTuple):
    """An operator in a chain."""

    form: forms.Elementwise
    operands: tuple[int | None, ...]  # each a source of the chain, or None for the result of the link before
    type: str


class ChainSpec(NamedTuple):
    nest: LoopNest  # over the sources and then the output
    source_types: tuple[str, ...]
    links: tuple[LinkSpec, ...]
    start: int = 0  # along the last axis


def _steps(form: forms.Formula, operands: Sequence[Operand]) -> tuple[Step, ...]:
    return follow(form, *((np.dtype(np.float32) if x.type in WIDEN else x.dtype, None) for x in operands))


def _float_map(form: forms.FloatMap, type: str, *operands: Value) -> Value:
    alpha = [operands[0].like(form.alpha)] if form.function == "LEAKY_RELU" else []
    return FUNCTIONS[form.function][0](*operands, *alpha).clip(form.low, form.high)


def _quantize(form: forms.Quantize, type: str, x: Value) -> Value:
    low, high = (bound - form.zero_point for bound in integer_range(type))
    steps = x.like(low).max(round_half_away(x / form.scale)).min(high)  # NaN becomes the lowest
    return steps.to("i32") + form.zero_point


def _dequantize(form: forms.Dequantize, type: str, x: Value) -> Value:
    return (x - form.zero_point).to("float") * form.scale


def _compare(form: forms.Compare, type: str, a: Value, b: Value) -> Value:
    return a.compare(PREDICATES[form.name.lower()][a.is_real], b).to("i32", signed=False)


_EMITTERS: dict[type[forms.Elementwise], Callable[..., Value]] = {
    forms.FloatMap: _float_map,
    forms.Compare: _compare,
    forms.Select: lambda form, _, condition, a, b: condition.compare("ne", 0).select(a, b),
    forms.Quantize: _quantize,
    forms.Dequantize: _dequantize,
    _Steps: lambda form, _, *operands: evaluate(operands[0].f, form.steps, *operands),
    forms.IntegerMap: lambda form, _, *operands: INTEGER_FUNCTIONS[form.function](*operands),
    forms.Cast: lambda form, type, x: cast(x, type),
}


def _accepts(node: Node, form: Form) -> bool:
    # Left to NumPy in CAST: to complex, float64, packed or unsigned types but uint8.
    if not all(x.type in _ELEMENTS for x in (*node.operands, *node.outputs)):
        return False
    if isinstance(form, forms.FloatMap | forms.IntegerMap):
        return form.function in (FUNCTIONS if isinstance(form, forms.FloatMap) else INTEGER_FUNCTIONS)
    if isinstance(form, forms.Split):
        has_runs = _axes([*node.operands, *node.outputs])[-1].size == form.length
        return has_runs and _accepts(node, form.first) and _accepts(node, form.rest)
    return not isinstance(form, forms.Formula) or bool(_steps(form, node.operands))


def link_specs(
    form: Form, operands: tuple[Operand, ...], output: Operand
) -> tuple[list[Operand], tuple[LinkSpec, ...]]:
    """The sources and the links of a Chain, or of one element-wise operator."""
    assert isinstance(form, forms.Chain | forms.Elementwise)
    sources: dict[int, Operand] = {}
    previous, links = None, []
    for link in form.links if isinstance(form, forms.Chain) else [forms.Link(form, operands, output)]:
        sources.update((x.id, x) for x in link.operands if x.id != previous)
        slots = tuple(None if x.id == previous else [*sources].index(x.id) for x in link.operands)
        plain = (
            _Steps(_steps(link.form, link.operands)) if isinstance(link.form, forms.Formula) else link.form
        )
        links.append(LinkSpec(plain, slots, link.output.type))
        previous = link.output.id
    return list(sources.values()), tuple(links)


@lowers(forms.Chain, forms.Formula, *_EMITTERS, accepts=_accepts)
def lower_chain(program: Program, node: Node, form: forms.Elementwise | forms.Chain) -> None:
    sources, links = link_specs(form, tuple(node.operands), node.outputs[0])
    nest, buffers = broadcast_nest(program, [*sources, node.outputs[0]], _lanes(program, node))
    _call(program, ChainSpec(nest, tuple(x.type for x in sources), links), buffers)


@lowers(forms.Split, accepts=_accepts)
def lower_split(program: Program, node: Node, form: forms.Split) -> None:
    for formula, part in form.parts:
        sources, links = link_specs(formula, tuple(node.operands), node.outputs[0])
        tensors = [*sources, node.outputs[0]]
        nest = LoopNest(_axes(tensors), _lanes(program, node)).shortened(len(part))
        _call(program, ChainSpec(nest, tuple(x.type for x in sources), links, part.start), tensors)


def _axes(tensors: Sequence[Operand]) -> tuple[LoopAxis, ...]:
    return merged_axes(tensors[-1].shape, [broadcast_strides(x.shape, tensors[-1].shape) for x in tensors])


def _lanes(program: Program, node: Node) -> int:
    """Two registers give the CPU independent work, and it takes four to fill one with bytes."""
    return program.cpu.lanes * (4 if node.outputs[0].dtype.itemsize == 1 else 2)


def _call(program: Program, spec: ChainSpec, tensors: Sequence[Argument]) -> None:
    cycles = len(tensors) + sum(_cycles(link.form) for link in spec.links)
    vectors = math.prod(axis.size for axis in spec.nest.axes) // program.cpu.lanes
    program.call(chain, spec, *tensors, parts=spec.nest.parts, cycles=cycles * vectors)


def _cycles(form: forms.Elementwise) -> int:
    if isinstance(form, forms.FloatMap):
        return FUNCTIONS[form.function][1]
    return len(form.steps) // 3 if isinstance(form, _Steps) else _OTHER_CYCLES


def _loaded(x: Value, type: str) -> Value:
    return WIDEN[type](x) if type in WIDEN else widened(x, type)


def chain(f: Function, spec: ChainSpec) -> None:
    nest, types = spec.nest, spec.source_types
    tensors = zip((*types, spec.links[-1].type), nest.steps, strict=True)
    pointers = [f.argument(_ELEMENTS[type]) + spec.start * step for type, step in tensors]
    for *sources, target in sweep(f, nest, pointers):
        values = [
            _loaded(load_strided(x, nest.lanes, step), type)
            for x, step, type in zip(sources, nest.steps, types, strict=False)
        ]
        target.store(apply_links(spec.links, values).to(target.element))


def apply_links(links: tuple[LinkSpec, ...], sources: list[Value]) -> Value:
    values: dict[int | None, Value] = dict(enumerate(sources))
    for form, slots, result_type in links:
        emit, operands = _EMITTERS[type(form)], [values[slot] for slot in slots]
        if result_type in NARROW:
            result = NARROW[result_type](emit(form, "FLOAT32", *operands))
            values[None] = WIDEN[result_type](result)
        else:
            values[None] = result = emit(form, result_type, *operands)
    return result

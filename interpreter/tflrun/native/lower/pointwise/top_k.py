"""TOPK_V2, by a heap of the best so far. A key is a value's rank above its position, so no two are equal."""

from typing import NamedTuple

from tflrun.forms.pointwise import TopK
from tflrun.native.codegen.emit import ELEMENTS, Function, Pointer, Value, widened
from tflrun.native.codegen.loops import indices
from tflrun.native.lower import Program, lowers, raw_element
from tflrun.numerics.fixed_point import INT32_MAX, INT32_MIN
from tflrun.prepare.node import Node

_LEAST, _GREATEST = -(1 << 63), (1 << 63) - 1


class TopKSpec(NamedTuple):
    length: int
    kept: int
    type: str
    index_element: str


def _accepts(node: Node, form: TopK) -> bool:
    x = node.operands[0]
    return x.type in ELEMENTS and x.type != "INT64" and x.shape[-1] < INT32_MAX


@lowers(TopK, accepts=_accepts)
def lower_top_k(program: Program, node: Node, form: TopK) -> None:
    x, (values, positions) = node.operands[0], node.outputs
    spec = TopKSpec(x.shape[-1], values.shape[-1], x.type, raw_element(positions))
    rows, cycles, heap = x.size // spec.length, 4 * x.size + 200 * values.size, 8 << spec.kept.bit_length()
    program.call(top_k, spec, x, values, positions, parts=rows, cycles=cycles, scratch=heap)


def _key(x: Value, position: Value) -> Value:
    """NaN ranks last, the two zeros rank alike, and the earlier of two equals wins."""
    if x.is_real:
        pattern = (x + 0).reinterpret("i32")
        x = x.compare("ord", 0).select(pattern ^ (pattern >> 31).shift_in_zeros(1), INT32_MIN)
    return x.to("i64") << 32 | INT32_MAX - position


def _replace_least(heap: Pointer, key: Value, levels: int) -> None:
    """The root is at 1. Every level is visited, since a branch here would often be mispredicted."""
    f = heap.f
    carry = [f.index(1), key]
    if levels > 1:
        with f.loop(1, levels, carry=carry):
            at = carry[0]
            left, right = (heap + 2 * at).load(), (heap + 2 * at + 1).load()
            least = left.intrinsic("smin", right)
            (heap + at).store(least.intrinsic("smin", carry[1]))
            child = 2 * at + right.compare("slt", left).to("i64", signed=False)
            carry[:] = child, least.intrinsic("smax", carry[1])
    (heap + carry[0]).store(carry[1])


def top_k(f: Function, spec: TopKSpec) -> None:
    length, kept, element = spec.length, spec.kept, ELEMENTS[spec.type]
    source, values, positions = map(f.argument, (element, element, spec.index_element))
    heap, levels = f.scratch.view("i64"), kept.bit_length()
    with f.parts() as row:
        line = source + row * length
        for at in indices(f, 1 << levels):
            (heap + at).store(at.compare("sle", kept).select(f.index(_LEAST), _GREATEST))
        for position in indices(f, length):
            key = _key(widened((line + position).load(), spec.type), position)
            with f.when(key.compare("sgt", (heap + 1).load())):
                _replace_least(heap, key, levels)
        for place in indices(f, kept):
            position, at = INT32_MAX - ((heap + 1).load() & INT32_MAX), row * kept + (kept - 1 - place)
            (values + at).store((line + position).load())
            (positions + at).store(position.to(spec.index_element))
            _replace_least(heap, f.index(_GREATEST), levels)

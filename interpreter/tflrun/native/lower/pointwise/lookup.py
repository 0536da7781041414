"""Functions of a byte or an int16, by table."""

from collections.abc import Callable
from functools import reduce
from operator import or_, xor
from typing import NamedTuple

from tflrun.forms.movement import plain_strides
from tflrun.forms.pointwise import Lookup
from tflrun.native.codegen.emit import Function, Pointer, Value, element_of
from tflrun.native.codegen.loops import LoopNest, sweep
from tflrun.native.cpu import Cpu
from tflrun.native.lower import Program, lowers
from tflrun.native.lower.movement.copying import Strided
from tflrun.prepare import Array, Operand, Shape
from tflrun.prepare.node import Node

_LOADS = 8  # in one round of the loop, where no shuffle serves


class LookupSpec(NamedTuple):
    nest: LoopNest  # over the source and the target
    source_element: str
    element: str  # of the table
    offset: int  # into the target


@lowers(Lookup)
def lower_lookup(program: Program, node: Node, form: Lookup) -> None:
    x = node.operands[form.position]
    add_lookup(program, form.table(), (x.size,), x, Strided(node.outputs[0], (1,)))


def add_lookup(program: Program, table: Array, shape: Shape, x: Operand, target: Strided) -> None:
    nest = LoopNest.of(shape, [plain_strides(shape), target.strides], _shuffle_width(program.cpu))
    if table.nbytes > 256 or nest.lanes < _shuffle_width(program.cpu):
        nest = nest._replace(lanes=min(nest.lanes, _LOADS))
    spec = LookupSpec(nest, element_of(x.dtype), element_of(table.dtype), target.offset)
    program.call(lookup, spec, table, x, target.buffer, parts=nest.parts, cycles=x.size)


def _shuffle_width(cpu: Cpu) -> int:
    return 16 if cpu.architecture == "aarch64" else 32 if "+avx2" in cpu.features else _LOADS


def lookup(f: Function, spec: LookupSpec) -> None:
    table, lanes = f.argument(spec.element), spec.nest.lanes
    pointers = f.argument(spec.source_element), f.argument(spec.element) + spec.offset
    look_up = {16: _by_arm_tables, 32: _by_x86_shuffles}[lanes](table) if lanes > _LOADS else None
    for source, target in sweep(f, spec.nest, pointers):
        if look_up:
            target.store(look_up(source.load(lanes)))
            continue
        for lane in range(lanes):
            x = (source + lane * spec.nest.steps[0]).load().to("i64", signed=False)
            (target + lane * spec.nest.steps[1]).store((table + x).load())


def _by_arm_tables(table: Pointer) -> Callable[[Value], Value]:
    """TBL reads 64 entries from four registers, and gives 0 beyond them."""
    rows = [(table + start).load(16) for start in range(0, 256, 16)]

    def quarter(x: Value, index: int) -> Value:
        entries = rows[4 * index : 4 * index + 4]
        return x.f.call("llvm.aarch64.neon.tbl4.v16i8", "i8", 16, *entries, x - 64 * index)

    return lambda x: reduce(or_, (quarter(x, index) for index in range(4)))


def _by_x86_shuffles(table: Pointer) -> Callable[[Value], Value]:
    """PSHUFB reads 16 entries, and gives 0 for a negative index.

    So in its half of the table a byte finds something in every row up to its own. Each row is stored as its
    difference from the one before, and the differences add up to the entry.
    """
    rows = [(table + start).load(16) for start in range(0, 256, 16)]
    differences = [row ^ rows[index - 1] if index % 8 else row for index, row in enumerate(rows)]
    differences = [row.join(row) for row in differences]

    def look_up(x: Value) -> Value:
        found = []
        for position, half in (x, differences[:8]), (x ^ 128, differences[8:]):
            for row in half:
                found.append(x.f.call("llvm.x86.avx2.pshuf.b", "i8", 32, row, position))
                position = position.intrinsic("ssub.sat", 16)
        return reduce(xor, found)

    return look_up

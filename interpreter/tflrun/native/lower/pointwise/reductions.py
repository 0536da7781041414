"""Sums, means and extremes along any axes, and the positions of extremes."""

import math
from collections.abc import Callable, Sequence
from operator import floordiv
from typing import NamedTuple

import numpy as np

from tflparse.dtypes import integer_range
from tflrun.forms.movement import plain_strides
from tflrun.forms.pointwise import ArgExtreme, Fold, Formula, Reduce, RunningSum, Split
from tflrun.native.codegen.emit import ELEMENTS, Function, Pointer, Value, element_of, widened
from tflrun.native.codegen.loops import LoopAxis, LoopNest, merged_axes, sweep
from tflrun.native.codegen.reducer import Reducer, exact_sum
from tflrun.native.codegen.steps import evaluate
from tflrun.native.codegen.terms import Step, follow
from tflrun.native.lower import Program, lowers
from tflrun.numerics.fixed_point import INT32_MAX
from tflrun.prepare import Operand, Shape
from tflrun.prepare.node import Node

_FIRST = Reducer.of("min", "INT32")


class ReduceSpec(NamedTuple):
    kept: LoopNest  # over the source and the target
    reduced: tuple[LoopAxis, ...]
    reducer: Reducer
    is_mean: bool
    finish: tuple[Step, ...]
    start: int  # along the last axis that is kept


class ArgExtremeSpec(NamedTuple):
    kept: LoopNest
    size: int  # of the axis that is searched
    stride: int
    reducer: Reducer
    element: str  # of the positions


def _accepts(node: Node, form: Reduce) -> bool:
    x = node.operands[0]
    if not isinstance(form.finish, Split):
        return not form.finish or bool(_finish(x, form, form.finish))
    has_runs = _split_axes(x, form.axes, 1)[0].axes[-1].size == form.finish.length
    return has_runs and all(_finish(x, form, formula) for formula, _ in form.finish.parts)


@lowers(Reduce, accepts=_accepts, skips_empty=True)
def lower_reduce(program: Program, node: Node, form: Reduce) -> None:
    x, reducer = node.operands[0], _reducer(node.operands[0], form)
    kept, reduced = _split_axes(x, form.axes, reducer.best_lanes(program.cpu.lanes))
    length = kept.axes[-1].size
    parts = form.finish.parts if isinstance(form.finish, Split) else [(form.finish, range(length))]
    for formula, part in parts:
        nest, finish = kept.shortened(len(part)), _finish(x, form, formula)
        spec = ReduceSpec(nest, reduced, reducer, form.function == "mean", finish, part.start)
        cycles = 2 * x.size // length * len(part) // program.cpu.lanes
        program.call(reduce, spec, x, node.outputs[0], parts=nest.parts, cycles=cycles)


def _split_axes(x: Operand, axes: Shape, lanes: int) -> tuple[LoopNest, tuple[LoopAxis, ...]]:
    """The nest over the axes that are kept, and those that are reduced."""
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    strides = plain_strides(x.shape)
    reduced = merged_axes(tuple(map(floordiv, x.shape, kept)), [strides])
    # Vectors lie along the last axis, whether that is reduced or kept.
    lanes = 1 if reduced and reduced[-1].strides == (1,) else lanes
    return LoopNest.of(kept, [strides, plain_strides(kept)], lanes), reduced or (LoopAxis(1, (0,)),)


def _range_of_sums(x: Operand, form: Reduce) -> tuple[int, int]:
    (low, high), terms = integer_range(x.type), math.prod(x.shape[axis] for axis in form.axes)
    return low * terms, high * terms


def _finish(x: Operand, form: Reduce, formula: Formula | None) -> tuple[Step, ...]:
    return follow(formula, (np.dtype(np.int64), _range_of_sums(x, form))) if formula else ()


def _reducer(x: Operand, form: Reduce) -> Reducer:
    if form.finish:
        return exact_sum(x.type, *_range_of_sums(x, form))
    reducer = Reducer.of("sum" if form.function == "mean" else form.function, x.type)
    if math.isfinite(reducer.start):
        return reducer
    # LiteRT starts from the last finite number, except when it reduces a whole tensor.
    last_finite = math.copysign(np.finfo(np.float32).max, reducer.start)
    return reducer._replace(start=math.nan if len(form.axes) == x.rank else last_finite)


def _total(by: Reducer, source: Pointer, axes: Sequence[LoopAxis], lanes: int) -> Value:
    if not axes:
        return by.load(source, lanes)
    (size, (stride,)), *inner = axes
    if stride == 1:
        return by.of_row(source, size)
    return by.over(source.f, 0, size, lanes, lambda at: _total(by, source + at * stride, inner, lanes))


def reduce(f: Function, spec: ReduceSpec) -> None:
    reducer, terms = spec.reducer, math.prod(axis.size for axis in spec.reduced)
    pointers = [f.argument(ELEMENTS[reducer.type]) + spec.start * step for step in spec.kept.steps]
    for source, target in sweep(f, spec.kept, pointers):
        total = _total(reducer, source, spec.reduced, spec.kept.lanes)
        if spec.finish:
            total = evaluate(f, spec.finish, total)
        target.store((total / terms if spec.is_mean else total).to(target.element))


class FoldSpec(NamedTuple):
    kept: LoopNest
    reduced: tuple[LoopAxis, ...]
    type: str
    formulas: tuple[tuple[Step, ...], ...]


def _formulas(x: Operand, form: Fold) -> tuple[tuple[Step, ...], ...]:
    element, state = (x.dtype, None), (np.dtype(np.int32), None)
    return follow(form.first, element), follow(form.next, state, element), follow(form.finish, state)


@lowers(Fold, accepts=lambda node, form: all(_formulas(node.operands[0], form)))
def lower_fold(program: Program, node: Node, form: Fold) -> None:
    x = node.operands[0]
    kept, reduced = _split_axes(x, form.axes, program.cpu.lanes)
    spec = FoldSpec(kept, reduced, x.type, _formulas(x, form))
    program.call(fold, spec, x, node.outputs[0], parts=kept.parts, cycles=10 * x.size // kept.lanes)


def fold(f: Function, spec: FoldSpec) -> None:
    def element(source: Pointer, index: Value) -> Value:
        for size, (stride,) in reversed(spec.reduced):
            source, index = source + index % size * stride, index // size
        return widened(source.load(spec.kept.lanes), spec.type)

    (first, following, finish), count = spec.formulas, math.prod(axis.size for axis in spec.reduced)
    for source, target in sweep(f, spec.kept, [f.argument(ELEMENTS[spec.type]) for _ in range(2)]):
        state = [evaluate(f, first, element(source, f.index(0)))]
        if count > 1:
            with f.loop(1, count, carry=state) as index:
                state[0] = evaluate(f, following, state[0], element(source, index))
        target.store(evaluate(f, finish, state[0]).to(target.element))


class RunningSumSpec(NamedTuple):
    others: LoopNest
    size: int  # of the axis that is summed
    stride: int
    element: str
    form: RunningSum


@lowers(RunningSum)
def lower_running_sum(program: Program, node: Node, form: RunningSum) -> None:
    x, strides = node.operands[0], plain_strides(node.operands[0].shape)
    shape = tuple(1 if axis == form.axis else size for axis, size in enumerate(x.shape))
    others = LoopNest.of(shape, [strides] * 2, 1 if strides[form.axis] == 1 else 2 * program.cpu.lanes)
    spec = RunningSumSpec(others, x.shape[form.axis], strides[form.axis], ELEMENTS[x.type], form)
    program.call(running_sum, spec, x, node.outputs[0], parts=others.parts, cycles=4 * x.size // others.lanes)


def running_sum(f: Function, spec: RunningSumSpec) -> None:
    for source, target in sweep(f, spec.others, [f.argument(spec.element) for _ in range(2)]):
        total = [f.constant(spec.element, 0, spec.others.lanes)]
        with f.loop(0, spec.size, carry=total) as index:
            at, before = (spec.size - 1 - index if spec.form.reverse else index) * spec.stride, total[0]
            total[0] = before + (source + at).load(before.lanes)
            (target + at).store(before if spec.form.exclusive else total[0])


@lowers(ArgExtreme, accepts=lambda node, form: node.operands[0].shape[form.axis] < INT32_MAX)
def lower_arg_extreme(program: Program, node: Node, form: ArgExtreme) -> None:
    x, output, reducer = node.operands[0], node.outputs[0], Reducer.of(form.function, node.operands[0].type)
    kept, ((size, (stride,)),) = _split_axes(x, (form.axis,), _FIRST.best_lanes(program.cpu.lanes))
    spec = ArgExtremeSpec(kept, size, stride, reducer, element_of(output.dtype))
    cycles = 4 * x.size // program.cpu.lanes + output.size
    program.call(arg_extreme, spec, x, output, parts=kept.parts, cycles=cycles)


def arg_extreme(f: Function, spec: ArgExtremeSpec) -> None:
    """First the extreme, then the least of the positions that hold it."""

    def across(reducer: Reducer, term: Callable[[Value, int], Value]) -> Value:
        if spec.stride == 1:
            return reducer.along(f, spec.size, term)
        return reducer.over(f, 0, spec.size, spec.kept.lanes, lambda index: term(index, spec.kept.lanes))

    def first_extreme(source: Pointer) -> Value:
        def elements(index: Value, lanes: int) -> Value:
            return (source + index * spec.stride).load(lanes)

        def matches(index: Value, lanes: int) -> Value:
            positions = index.to("i32").splat(lanes)
            if spec.stride == 1 and lanes > 1:
                positions += f.constants("i32", range(lanes))
            is_best = elements(index, lanes).compare("oeq" if best.is_real else "eq", best)
            return is_best.select(positions, INT32_MAX)

        best = across(spec.reducer, elements)
        return across(_FIRST, matches)

    for source, target in sweep(f, spec.kept, [f.argument(spec.reducer.element), f.argument(spec.element)]):
        first = first_extreme(source)
        target.store(first.compare("ne", INT32_MAX).select(first, 0).to(spec.element))

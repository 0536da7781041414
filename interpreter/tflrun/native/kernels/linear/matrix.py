"""Lowers dense layers and matrix products. Weights other than one constant matrix are packed at run time."""

from __future__ import annotations

import math

from tflrun.forms.linear import Dense, HybridMath, IntegerMath, MatrixProduct
from tflrun.native.kernels.copying import Place, add_copy
from tflrun.native.kernels.linear.calls import convolve, multiply
from tflrun.native.kernels.linear.geometry import Axis, pieces
from tflrun.native.kernels.linear.layer import Layer, can_compute, is_constant, weight_zero_point
from tflrun.native.kernels.linear.packing import pack_matrices
from tflrun.native.kernels.linear.product import Batch, Problem, group_size
from tflrun.native.kernels.linear.tiling import choose_tiling
from tflrun.native.kernels.linear.words import Words
from tflrun.native.program import Buffer, Program, lowers
from tflrun.prepare import Operand, Shape
from tflrun.prepare.node import Node


def _as_product(form: Dense | MatrixProduct) -> tuple[MatrixProduct, Operand | None]:
    """The product, and its bias."""
    if isinstance(form, MatrixProduct):
        return form, None
    x, depth = form.input, form.weights.shape[1]
    rows = x.bound((x.size // depth, depth), x.constant)
    return MatrixProduct(rows, form.weights, False, True, form.math), form.bias


def _is_packed_once(form: MatrixProduct) -> bool:
    return form.right.is_constant and math.prod(form.right.shape[:-2]) == 1


def _sizes(form: MatrixProduct) -> tuple[int, int, int]:
    """The rows, depth and columns of each product."""
    rows, depth = form.left.shape[-2:][:: -1 if form.transpose_left else 1]
    return rows, depth, form.right.shape[-2 if form.transpose_right else -1]


def _accepts(node: Node, given: Dense | MatrixProduct) -> bool:
    form, bias = _as_product(given)
    if isinstance(form.math, HybridMath) and (form.transpose_left or not _is_packed_once(form)):
        return False
    return (
        (weight_zero_point(form.math).size == 1 or _is_packed_once(form))
        and is_constant(bias)
        and can_compute(form.math, form.left, form.right, node, _sizes(form)[1])
    )


@lowers(Dense, MatrixProduct, accepts=_accepts)
def lower_product(program: Program, node: Node, given: Dense | MatrixProduct) -> None:
    form, bias = _as_product(given)
    left, right, (rows, depth, units), output = form.left, form.right, _sizes(form), node.outputs[0]
    layer = Layer(program, form.math, left, left.size // depth, wide=not _is_packed_once(form))
    if form.transpose_left:
        size, transposed = rows * depth, Buffer(layer.input.size)
        source, target = Place(layer.input, (size, 1, rows)), Place(transposed, (size, depth, 1))
        add_copy(program, layer.words.source, (left.size // size, rows, depth), source, target)
        layer.input = transposed
    if _is_packed_once(form):
        weights = right.value.reshape(right.shape[-2:])
        weights, rows = weights if form.transpose_right else weights.T, left.size // depth
        convolve(layer, 1, Axis(rows, rows), Axis(1, 1), 1, weights, layer.ending(output, weights, bias))
        return

    right_words = Words()
    if isinstance(form.math, IntegerMath):
        layer.words = layer.words._replace(offset=-form.math.input_zero_point)
        right_words = Words("i16", right.dtype.kind == "i", -int(form.math.weight_zero_point[0]))
    batches = _batches(left.shape[:-2], right.shape[:-2])
    problem = Problem(layer.words, batches, Axis(rows, rows), Axis(1, 1), depth, units)
    tiling = choose_tiling(program.cpu, problem, program.threads, False)
    matrices = math.prod(right.shape[:-2])
    packed = Buffer(matrices * group_size(problem, tiling) * right_words.itemsize)
    spec = (problem, tiling, right_words, form.transpose_right)
    parts = matrices * pieces(units, tiling.width)
    program.call(pack_matrices, spec, program.tensor(right), packed, parts=parts, cycles=right.size)
    multiply(layer, problem, tiling, packed, layer.ending(output, None, bias))


def _batches(left: Shape, right: Shape) -> tuple[Batch, ...]:
    shapes = [(1,) * (max(len(left), len(right)) - len(shape)) + shape for shape in (left, right)]
    steps = (
        [math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape)] for shape in shapes
    )
    return tuple(map(Batch, map(max, *shapes), *steps))

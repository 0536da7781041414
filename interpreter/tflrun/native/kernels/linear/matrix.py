"""Lowers matrix products. Unless the right operand is one constant matrix, it is packed at run time."""

from __future__ import annotations

import math

from tflrun.forms.linear import HybridMath, IntegerMath, MatrixProduct
from tflrun.native.emit import bits
from tflrun.native.kernels.linear.convolution import call_product, convolve
from tflrun.native.kernels.linear.copy import strided_copy
from tflrun.native.kernels.linear.geometry import Axis, pieces
from tflrun.native.kernels.linear.layer import Layer, can_compute
from tflrun.native.kernels.linear.packing import pack_matrices
from tflrun.native.kernels.linear.product import Batch, Problem, group_size
from tflrun.native.kernels.linear.tiling import choose_tiling
from tflrun.native.kernels.linear.words import Words
from tflrun.native.program import Buffer, Program, lowers
from tflrun.prepare import Operand
from tflrun.prepare.node import Node


def _is_dense(form: MatrixProduct) -> bool:
    return form.right.is_constant and math.prod(form.right.shape[:-2]) == 1


def _depth(form: MatrixProduct) -> int:
    return form.left.shape[-2 if form.transpose_left else -1]


def _accepts(node: Node, form: MatrixProduct) -> bool:
    if isinstance(form.math, HybridMath) and (form.transpose_left or not _is_dense(form)):
        return False
    if isinstance(form.math, IntegerMath) and form.math.weight_zero_point.size > 1 and not _is_dense(form):
        return False
    return can_compute(form.math, form.left, form.right, node.outputs[0], _depth(form))


@lowers(MatrixProduct, accepts=_accepts)
def _lower(program: Program, node: Node, form: MatrixProduct) -> None:
    left, right, (output,) = form.left, form.right, node.outputs
    depth, (rows, units) = _depth(form), output.shape[-2:]
    layer = Layer(program, form.math, left, left.size // depth, wide=not _is_dense(form))
    if form.transpose_left:
        source, element, size = layer.input, layer.words.source, rows * depth
        layer.input = Buffer(left.size * bits(element) // 8)
        shape = (left.size // size, rows, depth)
        strided_copy(program, source, layer.input, element, shape, (size, 1, rows), (size, depth, 1))
    if _is_dense(form):
        weights = right.value.reshape(right.shape[-2:])
        weights, rows = weights if form.transpose_right else weights.T, left.size // depth
        convolve(layer, 1, Axis(rows, rows), Axis(1, 1), 1, weights, layer.ending(output, weights, None))
        return

    right_words = Words()
    if isinstance(form.math, IntegerMath):
        layer.words = layer.words._replace(offset=-form.math.input_zero_point)
        right_words = Words("i16", right.dtype.kind == "i", -int(form.math.weight_zero_point[0]))
    steps = (_batch_steps(operand, output.rank - 2) for operand in (left, right))
    batches = tuple(map(Batch, output.shape[:-2], *steps))
    problem = Problem(layer.words, batches, Axis(rows, rows), Axis(1, 1), depth, units)
    tiling = choose_tiling(program.cpu, problem, program.threads, False)
    matrices = math.prod(right.shape[:-2])
    packed = Buffer(matrices * group_size(problem, tiling) * 4 // layer.words.depth)
    spec = (problem, tiling, right_words, form.transpose_right)
    parts = matrices * pieces(units, tiling.width)
    program.call(pack_matrices, spec, program.tensor(right), packed, parts=parts, cycles=right.size)
    call_product(program, problem, tiling, layer.input, packed, layer.ending(output, None, None))


def _batch_steps(operand: Operand, axes: int) -> list[int]:
    shape = (1,) * (axes + 2 - operand.rank) + operand.shape[:-2]
    return [math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape)]

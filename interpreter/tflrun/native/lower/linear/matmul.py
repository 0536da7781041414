"""Lowers dense layers and matrix products. Weights other than one constant matrix are packed at run time."""

import math

from tflrun.forms.linear import Dense, HybridMath, IntegerMath, MatrixProduct
from tflrun.native.codegen.loops import ceil_div
from tflrun.native.lower import Buffer, Program, lowers
from tflrun.native.lower.linear.filters import Arrangement
from tflrun.native.lower.linear.gemm import BatchAxis, GemmShape, GemmSpec
from tflrun.native.lower.linear.geometry import WindowAxis
from tflrun.native.lower.linear.layer import LayerLowering, can_compute
from tflrun.native.lower.linear.packing import pack_matrices
from tflrun.native.lower.linear.strips import WORD_TYPES, Coding
from tflrun.native.lower.linear.tiling import choose_tiling
from tflrun.native.lower.linear.words import Words
from tflrun.native.lower.movement.copying import Strided, add_copy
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


def _can_centre(left: Operand, math: IntegerMath) -> bool:
    """Whether both operands can lose their zero points on their way into words."""
    is_uniform = len(set(math.weight_zero_point.tolist())) == 1
    return is_uniform and (left.dtype.itemsize == 1 or not math.input_zero_point)


def _accepts(node: Node, given: Dense | MatrixProduct) -> bool:
    form, bias = _as_product(given)
    # Left to NumPy in FULLY_CONNECTED BATCH_MATMUL: dynamic-range products unless the right is one constant
    # matrix and the left is not transposed; integer weights that are computed or stacked, with several zero
    # points.
    if isinstance(form.math, HybridMath) and (form.transpose_left or not _is_packed_once(form)):
        return False
    if isinstance(form.math, IntegerMath) and not (
        _is_packed_once(form) or _can_centre(form.left, form.math)
    ):
        return False
    return can_compute(form.math, form.left, form.right, bias, node.outputs[0], _sizes(form)[1])


@lowers(Dense, MatrixProduct, accepts=_accepts)
def lower_product(program: Program, node: Node, given: Dense | MatrixProduct) -> None:
    form, bias = _as_product(given)
    left, right, (rows, depth, units), output = form.left, form.right, _sizes(form), node.outputs[0]
    layer = LayerLowering(program, form.math, left, right, bias, wide=not _is_packed_once(form))
    if form.transpose_left:
        size, transposed = rows * depth, Buffer(layer.input.size)
        source, target = Strided(layer.input, (size, 1, rows)), Strided(transposed)
        add_copy(program, layer.words.source, (left.size // size, rows, depth), source, target)
        layer.input = transposed
    if _is_packed_once(form):
        rows, matrix = left.size // depth, right.bound(right.shape[-2:], right.constant)
        weights = layer.filter(matrix, Arrangement(0 if form.transpose_right else 1))
        kernel = layer.convolution(1, WindowAxis(rows, rows), WindowAxis(1, 1), 1, weights)
        kernel.call(program, output)
        return

    right_words = Words()
    if isinstance(form.math, IntegerMath):
        layer.words = layer.words._replace(offset=-form.math.input_zero_point)
        right_words = Words.of(program.cpu, right.dtype, wide=True)
        right_words = right_words._replace(offset=-int(form.math.weight_zero_point[0]))
    batches = _batches(left.shape[:-2], right.shape[:-2])
    shape = GemmShape(layer.words, batches, WindowAxis(rows, rows), WindowAxis(1, 1), depth, units)
    tiling = choose_tiling(program.cpu, shape, program.threads, Coding(WORD_TYPES[layer.words.element]))
    strips = math.prod(right.shape[:-2]) * ceil_div(units, tiling.lanes)
    packed = Buffer(strips * tiling.strips.size)
    spec = (shape, tiling, right_words, form.transpose_right)
    program.call(pack_matrices, spec, right, packed, parts=strips, cycles=right.size)
    epilogue, buffers = layer.epilogue(output.size // units, units, None)
    layer.gemm(GemmSpec(shape, tiling, epilogue), packed, *buffers).call(program, output)


def _batches(left: Shape, right: Shape) -> tuple[BatchAxis, ...]:
    shapes = [(1,) * (max(len(left), len(right)) - len(shape)) + shape for shape in (left, right)]
    steps = (
        [math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape)] for shape in shapes
    )
    return tuple(map(BatchAxis, map(max, *shapes), *steps))

"""LiteRT without delegates: its optimised kernels for x86-64.

Several round one way in their vector loop, and another way in the elements that are left over.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from tflrun.forms.pointwise import Formula, Reduce, Split
from tflrun.numerics import transcendental
from tflrun.numerics.affine import to_integers
from tflrun.numerics.fixed_point import (
    bit_length,
    high_multiply,
    multiply,
    power_of_two,
    round_half_away,
    saturate,
)
from tflrun.numerics.float_functions import correctly_rounded
from tflrun.numerics.requantize import (
    Requantization,
    Rounding,
    in_whole_vectors,
    round_twice_by_8,
    round_twice_up,
    round_up_where,
)
from tflrun.ops import quantization, resize
from tflrun.ops.activations import sigmoids
from tflrun.ops.activations.softmax import by_terms, byte_log_softmax, byte_softmax
from tflrun.ops.common import layer_formats
from tflrun.ops.common.quantized_kernels import (
    float_multiply_add,
    less_zero_points,
    paired,
    requantization,
    scale_ratio,
    tabulated,
    wide_cost,
)
from tflrun.ops.elementwise import arithmetic
from tflrun.ops.reductions.reduce import Reduction, from_sums, quantized_reduction, summation
from tflrun.prepare import Array, Kernel, Op, Operand, Shape
from tflrun.prepare.checks import broadcast_shape
from tflrun.prepare.target import Target
from tflrun.prepare.types import BYTES, QUANTIZED

TARGET = Target(
    matched={
        QUANTIZED: """
            AVERAGE_POOL_2D BATCH_TO_SPACE_ND BROADCAST_TO CAST CONCATENATION CONV_2D DEPTHWISE_CONV_2D
            DEPTH_TO_SPACE DEQUANTIZE DILATE DIV DYNAMIC_UPDATE_SLICE EQUAL EXPAND_DIMS FILL FULLY_CONNECTED
            GATHER GATHER_ND GELU GREATER GREATER_EQUAL LEAKY_RELU LESS LESS_EQUAL LOGISTIC MATRIX_DIAG
            MATRIX_SET_DIAG MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NOT_EQUAL ONE_HOT PACK PAD PADV2
            PRELU REDUCE_MAX REDUCE_MIN RELU RELU6 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR
            REVERSE_SEQUENCE REVERSE_V2 SCATTER_ND SELECT SELECT_V2 SLICE SOFTMAX SPACE_TO_BATCH_ND
            SPACE_TO_DEPTH SPARSE_TO_DENSE SPLIT SPLIT_V SQUEEZE STRIDED_SLICE SUB SUM TANH TILE TOPK_V2
            TRANSPOSE TRANSPOSE_CONV UNIQUE UNPACK WHERE
        """,
        ("INT8", "INT16"): "ABS BATCH_MATMUL EXP FLOOR_DIV FLOOR_MOD LOG NEG RSQRT SQRT",
        BYTES: "ARG_MAX ARG_MIN HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX LSTM RELU_0_TO_1 RELU_N1_TO_1",
        ("INT8",): "ELU SQUARED_DIFFERENCE SVDF UNIDIRECTIONAL_SEQUENCE_LSTM",
        (*QUANTIZED, "INT4", "INT2"): "EMBEDDING_LOOKUP",
        (*QUANTIZED, "INT32"): "ADD",
        (*QUANTIZED, "INT32", "FLOAT32"): "QUANTIZE",
        ("UINT8",): "CUSTOM:TFLite_Detection_PostProcess",
    },
)


def _round_by_16(accumulator: Array, by: Requantization) -> Array:
    """As `round_twice_by_8`, for groups of sixteen elements of the whole tensor."""
    return round_up_where(in_whole_vectors(accumulator.size, 16).reshape(accumulator.shape), accumulator, by)


# By operator and type, for layers with 32-bit sums.
_LAYER_ROUNDINGS: dict[str, dict[str, Rounding]] = {
    "CONV_2D": dict.fromkeys(QUANTIZED, round_twice_up),
    "FULLY_CONNECTED": dict.fromkeys(QUANTIZED, round_twice_up),
    "DEPTHWISE_CONV_2D": {"INT8": round_twice_by_8},
    "TRANSPOSE_CONV": {"INT8": round_twice_by_8, "UINT8": _round_by_16, "INT16": round_twice_by_8},
}


@TARGET.overrides(layer_formats.layer_rounding, *QUANTIZED)
def layer_rounding(op: Op, x: Operand, weights: Operand, bias: Operand | None) -> Rounding | None:
    is_grouped = op.name == "CONV_2D" and x.shape[3] != weights.shape[3]
    if is_grouped or layer_formats.has_64_bit_sums(op, x, bias, by_default=op.name != "FULLY_CONNECTED"):
        return None
    return _LAYER_ROUNDINGS.get(op.name, {}).get(x.type)


def _in_vectors(
    x: Array, width: int, vector: Callable[[Array], Array], rest: Callable[[Array], Array]
) -> Array:
    split = x.shape[-1] // width * width
    return np.concatenate([vector(x[..., :split]), rest(x[..., split:])], -1)


def _split_form(length: int, width: int, vector: Formula, rest: Formula) -> Formula | Split:
    count = length // width * width
    return Split(length, count, vector, rest) if 0 < count < length else vector if count else rest


def flat_in_vectors(op: Op, x: Operand, width: int, vector: Formula, rest: Formula) -> Kernel:
    def run(x: Array) -> Array:
        return _in_vectors(x.ravel(), width, vector.function, rest.function).reshape(x.shape)

    return op.result(run, x.shape, form=_split_form(x.size, width, vector, rest), **wide_cost(x.size))


@TARGET.overrides(quantization.from_floats, "FLOAT32")
def quantize(op: Op, x: Operand) -> Kernel | None:
    output = op.output
    if output.type not in QUANTIZED or (output.quantization and output.quantization.scale.size > 1):
        return None
    scale, zero_point = np.float64(output.scale), output.zero_point
    inverse, type = np.float32(1 / scale), output.type
    vector = Formula(lambda x: to_integers(np.rint(x * inverse) + zero_point, type))
    rest = Formula(lambda x: to_integers(round_half_away(x / scale) + zero_point, type))
    return flat_in_vectors(op, x, 8, vector, rest)


@TARGET.overrides(quantization.to_floats, *BYTES)
def dequantize(op: Op, x: Operand) -> Kernel | None:
    if x.quantization and x.quantization.scale.size > 1:
        return None
    scale, zero_point, dtype = x.scale, x.zero_point, op.output.dtype
    offset, add_product = -zero_point * scale, float_multiply_add(op, x)
    vector = Formula(lambda x: add_product(x, scale, offset).astype(dtype, copy=False))
    rest = Formula(lambda x: (np.subtract(x, zero_point, dtype=np.float32) * scale).astype(dtype, copy=False))
    return flat_in_vectors(op, x, 8, vector, rest)


@TARGET.overrides(quantization.between_integers, *BYTES)
def requantize(op: Op, x: Operand) -> Kernel | None:
    if op.output.type not in BYTES:
        return None
    by = requantization(op, scale_ratio(x, op.output))
    vector, rest = (less_zero_points(each.__call__, x) for each in (by._replace(rounding=round_twice_up), by))
    return flat_in_vectors(op, x, 16, vector, rest)


@TARGET.overrides(quantized_reduction, *BYTES, only="MEAN")
def mean(op: Op, x: Operand, over: Reduction) -> Kernel | None:
    """Only the mean over an image's pixels has a kernel of its own. It rounds the zero point apart."""
    if not (x.rank == 4 and over.axes == (1, 2) and op.options.keep_dims):
        return None
    output, total = op.output, summation(x, over)
    by = requantization(op, x.scale / (over.terms * output.scale))
    zero = np.clip(x.zero_point * x.scale / output.scale, -(2**30), 2**30)
    by = by._replace(zero_point=by.zero_point - int(zero + np.copysign(np.float32(0.5), zero)))
    vector, rest = by._replace(rounding=round_twice_up).__call__, by.__call__
    form = Reduce("sum", over.axes, _split_form(x.shape[3], 16, Formula(vector), Formula(rest)))
    cost = wide_cost(x.size // over.terms)
    return op.result(lambda x, _: _in_vectors(total(x), 16, vector, rest), over.shape, form=form, **cost)


@TARGET.overrides(quantized_reduction, *QUANTIZED, only="SUM")
def float_sum(op: Op, x: Operand, over: Reduction) -> Kernel:
    ratio, add_product = x.scale / op.output.scale, float_multiply_add(op, x)
    bias, zero_point, type = -x.zero_point * ratio * np.float32(over.terms), op.output.zero_point, x.type

    def finish(sums: Array) -> Array:
        return to_integers(
            round_half_away(add_product(sums.astype(np.float32), ratio, bias)) + zero_point, type
        )

    return from_sums(op, x, over, finish)


def _exponentials(op: Op, scale: np.float32) -> Callable[[], Array]:
    return op.precompute(lambda: correctly_rounded(np.exp)(-scale * np.arange(256, dtype=np.float32)))


@TARGET.overrides(byte_softmax, *BYTES)
def softmax(op: Op, x: Operand, beta: float) -> Kernel:
    scale, zero_point, type = op.output.scale, op.output.zero_point, op.output.type

    def share(term: Array, total: Array, *_: Array) -> Array:
        steps = term * (1 / (total * scale))
        whole = np.trunc(steps + 0.5) if type == "UINT8" else round_half_away(steps) + zero_point
        return to_integers(whole, type)

    return by_terms(op, x, _exponentials(op, x.scale * np.float32(beta)), share)


@TARGET.overrides(byte_log_softmax, *BYTES)
def log_softmax(op: Op, x: Operand) -> Kernel:
    scale, output_scale, zero_point, type = x.scale, op.output.scale, op.output.zero_point, x.type
    add_product = float_multiply_add(op, x)

    def logarithm(_: Array, total: Array, distance: Array, greatest: Array) -> Array:
        offset = add_product(scale, greatest, correctly_rounded(_log_from_one)(total)) / output_scale
        steps = add_product(scale / output_scale, greatest - distance, -offset)
        return to_integers(np.rint(steps) + zero_point, type)

    return by_terms(op, x, _exponentials(op, scale), logarithm)


def _log_from_one(x: Array) -> Array:
    """`np.log` of float64, in steps that the compiler can follow: octaves, and a series for the rest."""
    octaves = bit_length((x * 2**0.5).astype(np.int64)) - 1
    z = (x - (1 << octaves)) / (x + (1 << octaves))
    series = reduce(lambda total, power: total * (z * z) + 2 / power, range(21, 0, -2), z * 0)
    return octaves * math.log(2) + z * series


@TARGET.overrides(sigmoids.quantized_sigmoid, "INT16")
def sigmoid_int16(op: Op, x: Operand) -> Kernel | None:
    """LOGISTIC and TANH by gemmlowp's functions, where the input is Q3.12 or, for TANH, Q4.11."""
    sigmoids.check_output(op, x)
    exponent = power_of_two(x.scale)
    if exponent == -12:
        function = transcendental.logistic if op.name == "LOGISTIC" else transcendental.tanh
        return tabulated(op, x, lambda steps: function(steps, 3, bits=16))
    if exponent == -11 and op.name == "TANH":
        return tabulated(op, x, lambda steps: transcendental.tanh(saturate(2 * steps, 16), 3, bits=16))
    return None


class _BroadcastRun(NamedTuple):
    """ADD and MUL split a broadcast into runs of elements, whose whole vectors have their own arithmetic."""

    length: int
    repeats_one_value: bool  # of one operand, all along the run


def _find_run(a: Shape, b: Shape) -> _BroadcastRun | None:
    """ProcessBroadcastShapes. None if the shapes do not fit its five nested loops."""
    pairs = list(zip_longest(reversed(a), reversed(b), fillvalue=1))
    if next((first != 1 for first, second in pairs if first != second), False):
        pairs = [(second, first) for first, second in pairs]
    loops = []
    for repeated in (None, 0, None, 1, None):  # which operand has size 1 in each loop, innermost first
        loops.append(1)
        while pairs and (pairs[0][0] == pairs[0][1] if repeated is None else pairs[0][repeated] == 1):
            loops[-1] *= max(pairs.pop(0))
    if pairs:
        return None
    return _BroadcastRun(loops[0], False) if loops[0] > 1 else _BroadcastRun(loops[1], True)


def _with_vectors(
    op: Op,
    a: Operand,
    b: Operand,
    length: int,
    width: int,
    vector: Callable[..., Array],
    rest: Callable[..., Array],
) -> Kernel:
    """`vector` is for the whole vectors of each run. Both functions take values less their zero points."""
    shape, split = broadcast_shape(a.shape, b.shape), length // width * width
    plain, formula = paired(op, a, b, shape, rest), less_zero_points(vector, a, b)

    def run(a: Array, b: Array) -> Array:
        result = np.array(plain.run(a, b), order="C")
        result.reshape(-1, length)[:, :split] = formula.function(a, b).reshape(-1, length)[:, :split]
        return result

    form = _split_form(length, width, formula, less_zero_points(rest, a, b))
    return op.result(run, shape, form=form, **wide_cost(math.prod(shape)))


def _through_int16(steps: Array, by: Requantization) -> Array:
    """The zero point is added in 16 bits, which wrap."""
    return (steps + by.zero_point).astype(np.int16).clip(by.low, by.high).astype(by.dtype)


@TARGET.overrides(arithmetic.quantized_sum, *QUANTIZED, only="ADD")
def add(op: Op, a: Operand, b: Operand, shape: Shape) -> Kernel | None:
    run = _find_run(a.shape, b.shape)
    if run is None or (a.type == "INT16" and (a.size != b.size or run.length < a.size)):
        return None
    if kernel := arithmetic.shifted_sum(op, a, b, shape):
        return kernel
    form = arithmetic.sum_form(op, a, b)
    by, truncates = form.requantization, a.type == "UINT8" or run.repeats_one_value

    def align(x: Array, multiplier: int, shift: int) -> Array:
        if truncates:
            return high_multiply(x << form.left_shift, multiplier) >> -shift
        return high_multiply(x << form.left_shift >> -shift, multiplier)

    def vector(*operands: Array) -> Array:
        total = np.add(*map(align, operands, form.multipliers, form.shifts))
        return _through_int16(multiply(total, by.multiplier, by.shift), by) if a.type in BYTES else by(total)

    return _with_vectors(
        op, a, b, run.length, 8 if truncates else 16, vector, arithmetic.sum_function(op, form)
    )


@TARGET.overrides(arithmetic.quantized_product, *BYTES)
def mul(op: Op, a: Operand, b: Operand, shape: Shape) -> Kernel | None:
    """It differs only where a result is so far out of range that it wraps."""
    run = _find_run(a.shape, b.shape)
    if run is None:
        return None
    wraps = a.type == "UINT8" and run.repeats_one_value
    by = arithmetic.product_requantization(op, a, b)

    def vector(a: Array, b: Array) -> Array:
        steps = multiply(a * b, by.multiplier, by.shift)
        return _through_int16(steps if wraps else saturate(steps, 16), by)

    return _with_vectors(op, a, b, run.length, 8 if a.type == "UINT8" else 16, vector, lambda a, b: by(a * b))


@TARGET.overrides(resize.nearest_positions, *BYTES)
def nearest_positions(op: Op, x: Operand) -> Callable[[resize.ResizedAxis], Array] | None:
    """It steps in fixed point, unless either flag is set."""
    if op.options.align_corners or op.options.half_pixel_centers:
        return None
    return lambda axis: axis.inside(np.arange(axis.target) * ((axis.source << 16) // axis.target + 1) >> 16)


@TARGET.overrides(resize.interpolation, "UINT8")
def interpolation(op: Op, x: Operand, size: Operand) -> resize.Interpolation:
    add_product = float_multiply_add(op, x)

    def blend(a: Array, b: Array, c: Array, d: Array, down: Array, across: Array) -> Array:
        """It multiplies the two shares first, and adds the corners row by row."""
        up, back = 1 - down, 1 - across
        upper = add_product(a, up * back, b * (up * across))
        total = add_product(d, down * across, add_product(c, down * back, upper))
        return (total + 0.5).astype(np.int32).astype(np.uint8)

    return resize.by_formula(partial(resize.ResizedAxis.taps, add_product=add_product), Formula(blend))

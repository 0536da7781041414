"""Checks that LiteRT's kernels and TFLite Micro's have in common."""

from collections.abc import Iterator

from tflrun.prepare.types import BYTES, QUANTIZED
from tflrun.tools.checking.quantization import describe
from tflrun.tools.survey.parts import COMPARISONS, OperatorView, TensorView, by_name, value_text

Refusal = tuple[str, TensorView | None]
SHORT_TYPES = {
    "f32": "FLOAT32",
    "f16": "FLOAT16",
    "bf16": "BFLOAT16",
    "f64": "FLOAT64",
    "i8": "INT8",
    "u8": "UINT8",
    "i16": "INT16",
    "u16": "UINT16",
    "i32": "INT32",
    "u32": "UINT32",
    "i64": "INT64",
    "bool": "BOOL",
}
CLAMPS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")
# Their kernels fuse an activation by clamping, and take any other for none.
_CLAMPING = (
    *("ADD", "AVERAGE_POOL_2D", "CONV_2D", "CONV_3D", "CONV_3D_TRANSPOSE", "DEPTHWISE_CONV_2D", "DIV"),
    *("L2_POOL_2D", "MAX_POOL_2D", "MUL", "SUB", "TRANSPOSE_CONV"),
)
_BROADCASTING = (
    *("ADD", "DIV", "FLOOR_DIV", "FLOOR_MOD", "LOGICAL_AND", "LOGICAL_OR", "MAXIMUM", "MINIMUM", "MUL"),
    *("BITWISE_XOR", "POW", "PRELU", "RIGHT_SHIFT", "SELECT_V2", "SQUARED_DIFFERENCE", "SUB"),
    *COMPARISONS.split(),
)
_RESCALING = (
    *("CONCATENATION", "DIV", "MEAN", "MUL", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "SOFTMAX"),
    "SUM",
)
# Axes, sizes and indices that tflrun also takes as INT64.
_INT32_INPUTS = by_name(
    {
        "EMBEDDING_LOOKUP": (0,),
        "CUMSUM MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RESIZE_BILINEAR "
        "RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SUM": (1,),
        "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": (1, 2),
        "STRIDED_SLICE": (1, 2, 3),
    }
)
_BIAS_STEPS = 0.02  # how far a bias's scale may be off, in steps of the output


def is_stored(value: TensorView) -> bool:
    """A constant of the file. LiteRT folds nothing for a delegate, and reads nothing from buffer 0."""
    return value.kind == "constant" and (value.tensor.buffer != 0 or "external_buffer" in value.tensor.extra)


def type_refusals(op: OperatorView, types: dict[str, str], runtime: str) -> Iterator[Refusal]:
    """Tables speak only of the common types, those of `SHORT_TYPES`."""
    taken = [SHORT_TYPES[short] for short in types.get(op.name, "").split()]
    if taken and (x := op.main) and x.type in SHORT_TYPES.values() and x.type not in taken:
        yield f"{runtime} has it for {', '.join(taken)}, not for {x.type}", x


def rank_refusals(op: OperatorView, highest: dict[str, int]) -> Iterator[Refusal]:
    for x in op.data if op.name in highest else ():
        if (x.rank or 0) > highest[op.name]:
            yield f"the rank must be at most {highest[op.name]}, not {x.rank}", x


def broadcast_refusals(op: OperatorView, highest: int) -> Iterator[Refusal]:
    shapes = {value.shape for value in op.inputs if value and value.size != 1}
    if op.name in _BROADCASTING and len(shapes) > 1 and (y := op.output) and (y.rank or 0) > highest:
        yield f"it broadcasts up to rank {highest}, not {y.rank}", y


def index_refusals(op: OperatorView, positions: dict[str, tuple[int, ...]]) -> Iterator[Refusal]:
    for value in map(op.input, positions.get(op.name, ())):
        if value and value.type != "INT32":
            yield f"this input must be INT32, not {value.type}", value


def negative_sizes(value: TensorView) -> Iterator[Refusal]:
    if min(value.tensor.shape, default=0) < 0:
        yield "a size cannot be negative; -1 belongs in the shape signature", value


def shared_refusals(op: OperatorView) -> Iterator[Refusal]:
    x, y = op.main, op.output
    if not (x and y):
        return
    yield from index_refusals(op, _INT32_INPUTS)
    if op.name == "CONCATENATION":
        if y.type == "INT8":
            yield from rescalings(op)
        if op.options.get("fused_activation_function", "NONE") != "NONE":
            yield "it cannot have a fused activation", None
    elif op.name in ("ADD", "SUB") and (y.type in BYTES or (y.type == "INT16" and y.scales)):
        yield from _sum_aborts(op, y)
    elif op.name == "SQUARED_DIFFERENCE" and x.type == "INT8":
        yield from _unquantized_aborts(op)
    elif op.name == "ABS" and x.type == "INT8" and not x.scales:
        yield "INT8 must be quantised", x
    elif op.name == "UNPACK" and op.options.get("num") != len(op.outputs):
        yield f"its option num must be {len(op.outputs)}, the number of its outputs", None
    elif op.name == "HARD_SWISH" and x.scales and x.scale >= 128 * y.scale:
        yield "the input's scale must be under 128 times the output's", x
    elif op.name == "EMBEDDING_LOOKUP" and y.type == "FLOAT32" and x.type != "UINT8" and x.zero_point:
        yield "the table's zero point must be 0", x
    elif op.name == "PADV2" and y.type in QUANTIZED and (fill := op.input(2)):
        if not fill.is_quantized_like(y):
            yield f"the padding has {describe(fill)}, but the output {describe(y)}", fill
    elif op.name == "DEPTHWISE_CONV_2D" and len(op.inputs) == 3 and not op.input(2):
        yield "it cannot list its bias as omitted", None
    elif op.name == "ADD_N" and len(op.inputs) < 2:
        yield "it needs two inputs or more", None
    elif op.name in ("BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND") and x.rank not in (None, 3, 4):
        yield f"the rank must be 3 or 4, not {x.rank}", x
    elif op.name == "REVERSE_V2" and x.rank and (given := op.input(1)):
        axes = {axis % x.rank for axis in given.integers() or ()}
        if axes and max(axes) - min(axes) >= len(axes):
            yield "the axes must be next to each other", given


def _sum_aborts(op: OperatorView, y: TensorView) -> Iterator[Refusal]:
    """The kernels assert that each multiplier lies strictly between 0 and 1."""
    headroom = 1 << (14 if y.type == "INT16" else 19)
    yield from _unquantized_aborts(op)
    for value in op.operands:
        if y.scale and value.scale >= headroom * y.scale:
            yield f"the kernel aborts unless this scale is under {headroom} times the output's", value


def _unquantized_aborts(op: OperatorView) -> Iterator[Refusal]:
    for value in op.operands:
        if not value.scales:
            yield f"{value.type} must be quantised, or the kernel aborts", value


def missing_scales(op: OperatorView, runtime: str) -> Iterator[Refusal]:
    """Where a kernel rescales, and only some of its operands are quantised."""
    values = [value for value in (*op.data, op.output) if value and value.type in QUANTIZED]
    if op.name in _RESCALING and any(value.scales for value in values):
        yield from ((f"it has no scale, which {runtime} takes for 0", x) for x in values if not x.scales)


def unclamped_activation(op: OperatorView) -> str | None:
    """The fused activation, if it is TANH or the like."""
    activation = op.options.get("fused_activation_function", "NONE")
    return None if activation in CLAMPS else activation


def ignored_activation(op: OperatorView) -> str | None:
    return unclamped_activation(op) if op.name in _CLAMPING else None


def rescalings(op: OperatorView, slack: float = 0) -> Iterator[Refusal]:
    """For a kernel that needs its inputs and outputs quantised alike, but for `slack` between the scales."""
    for x in op.data:
        for y in filter(None, op.outputs):
            if y.type in QUANTIZED and (x.zero_point != y.zero_point or abs(x.scale - y.scale) > slack):
                yield f"it does not rescale: this input has {describe(x)}, the output {describe(y)}", x


def asymmetries(op: OperatorView) -> Iterator[Refusal]:
    """For a kernel that has no zero points in INT16."""
    x, y = op.main, op.output
    if x and y and x.type == "INT16" and (y.type == "INT16" or op.name == "DEQUANTIZE"):
        for value in (*op.data, y):
            if value.zero_point:
                yield f"INT16 must have the zero point 0, not {value.zero_point}", value


def bias_scale_refusals(op: OperatorView) -> Iterator[Refusal]:
    if op.layer:
        x, weights, bias, y = op.layer
        is_checked = x.type == "UINT8" or (op.name == "FULLY_CONNECTED" and len(weights.scales) == 1)
        if is_checked and bias and x.scales:
            stored = bias.scale if len(bias.scales) == 1 else 0  # which is how they read several
            if abs(x.scale * weights.scale - stored) > _BIAS_STEPS * y.scale:
                yield "the bias's scale must be input scale x weight scale", bias


def comparison_abort(x: TensorView) -> Refusal:
    told = f"the scale {value_text(x.scale)}" if x.scales else "no scale"
    return f"the kernel aborts the process on {x.type} with {told}; it needs one between 0 and 1", x

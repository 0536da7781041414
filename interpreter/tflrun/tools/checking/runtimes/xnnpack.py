"""Where XNNPACK, LiteRT's default delegate, runs more than the built-in kernels do, or less."""

from collections.abc import Iterator

from tflrun.prepare.types import BYTES
from tflrun.tools.checking.quantization import describe
from tflrun.tools.checking.runtimes.kernel_rules import CLAMPS, Refusal
from tflrun.tools.survey.parts import CHANNEL_AXIS, OperatorView, TensorView, by_name, value_text

_HIGHEST_RANK = 6
_LEAST_SCALE = 2.0**-126  # float32's least normal value
_MOST_GAIN = 256
_STORED = ("constant", "folded")
# It takes these without a look at their rank.
_ANY_RANK = by_name(
    {
        "FULLY_CONNECTED SOFTMAX": ("FLOAT32", "FLOAT16"),
        "CONCATENATION MEAN REDUCE_MAX REDUCE_MIN SUM": ("FLOAT32", "FLOAT16", *BYTES),
    }
)
# In 8 bits it takes these, and then demands an output that is quantised exactly as the input is.
_COPYING = (
    *("DEPTH_TO_SPACE", "MAX_POOL_2D", "PAD", "RESIZE_BILINEAR", "SLICE", "SPACE_TO_DEPTH", "SPLIT"),
    *("STRIDED_SLICE", "TRANSPOSE"),
)
# The types of the main input, of those that a built-in kernel may refuse.
_TYPES = by_name(
    {
        "CUSTOM:Convolution2DTransposeBias CUSTOM:MaxPoolingWithArgmax2D CUSTOM:MaxUnpooling2D "
        "CUSTOM:odml.scaled_dot_product_attention": ("FLOAT32",),
        "ABS AVERAGE_POOL_2D CEIL DEPTH_TO_SPACE DIV ELU EXP HARD_SWISH LEAKY_RELU LOG MEAN "
        "PRELU RELU RELU6 RELU_N1_TO_1 RSQRT SPLIT SQRT SQUARE SQUARED_DIFFERENCE SUB SUM": ("FLOAT16",),
        "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED REDUCE_MAX REDUCE_MIN": ("FLOAT16", *BYTES),
        "LOGISTIC TRANSPOSE_CONV": BYTES,
        "BATCH_MATMUL": ("FLOAT32", "FLOAT16", "INT8"),
        "PAD": ("FLOAT32", "FLOAT16", *BYTES),
    }
)


def rescues(op: OperatorView) -> bool:
    """Whether it runs the operator, whatever the built-in kernel makes of it."""
    if not (op.main and op.main.type in _TYPES.get(op.name, ())):
        return False
    return _takes(op) and not any(failures(op))


def _takes(op: OperatorView) -> bool:
    """Of an operator that it has for the main input's type."""
    if not op.main or op.options.get("fused_activation_function", "NONE") not in CLAMPS:
        return False
    if any((value.rank or 0) > _HIGHEST_RANK for value in op.operands):
        return False
    if op.name != "FULLY_CONNECTED" and any(value.size == 0 for value in op.operands):
        return False
    if op.main.type in BYTES:
        if not all(value and value.scales and value.type == op.main.type for value in (op.main, op.output)):
            return False
        if op.layer and not _takes_weights(op, *op.layer[:3]):
            return False
    elif any(value.type in (*BYTES, "INT4", "INT2") for value in op.operands):
        return False
    return _has_stored_parameters(op)


def _has_stored_parameters(op: OperatorView) -> bool:
    """It reads weights and axes before the model runs."""
    computed = op.inputs if op.name.endswith(("MaxUnpooling2D", "attention")) else op.data
    allowed = {value.index for value in (computed[:1] if op.name == "PRELU" else computed) if value}
    return all(value.index in allowed or value.kind in _STORED for value in op.inputs if value)


def _takes_weights(op: OperatorView, x: TensorView, weights: TensorView, bias: TensorView | None) -> bool:
    if not (weights.scales and (not bias or bias.scales)):
        return False
    if len(weights.scales) > 1 and weights.axis != CHANNEL_AXIS[op.name]:
        return False
    if op.name == "FULLY_CONNECTED":
        return weights.type in (x.type, "INT4") or (weights.type == "INT2" and len(weights.scales) > 1)
    return weights.type == x.type and not any(weights.zero_points[1:])


def failures(op: OperatorView) -> Iterator[Refusal]:
    """What it takes from the built-in kernels, and then fails at. LiteRT does not fall back on them."""
    x, y = op.main, op.output
    if not (x and y):
        return
    if op.name == "DENSIFY" and y.is_output:
        yield "a densified constant as an output", y
    elif x.size == 0 and (op.name == "MAX_POOL_2D" or (op.name, x.type) == ("AVERAGE_POOL_2D", "FLOAT32")):
        yield "pooling an empty tensor, in some runs", x
    elif x.type in _ANY_RANK.get(op.name, ()) and (x.rank or 0) > _HIGHEST_RANK:
        if op.options.get("beta", 1) == 1 and _has_stored_parameters(op):
            yield f"a rank over {_HIGHEST_RANK}", x
    elif op.name in _COPYING and x.type in BYTES and _takes(op) and _has_unit_strides(op):
        yield from _unusable_scales(x)
        for output in filter(None, op.outputs):
            if not output.is_quantized_like(x):
                yield f"an output with {describe(output)} for an input with {describe(x)}", output
    elif op.layer and x.type in BYTES and _takes(op):
        yield from _layer_failures(op, *op.layer)
    elif op.name == "FULLY_CONNECTED" and x.type == "FLOAT32":
        for weights in filter(None, op.inputs[1:2]):
            if weights.type in ("INT8", "INT4") and weights.kind in _STORED:
                yield from _unusable_scales(weights)


def _has_unit_strides(op: OperatorView) -> bool:
    strides = op.input(3) if op.name == "STRIDED_SLICE" else None
    return not strides or set(strides.integers() or ()) == {1}


def _unusable_scales(value: TensorView) -> Iterator[Refusal]:
    if value.scales and (least := min(value.scales)) < _LEAST_SCALE:
        yield f"the scale {value_text(least)}", value


def _layer_failures(
    op: OperatorView, x: TensorView, weights: TensorView, bias: TensorView | None, y: TensorView
) -> Iterator[Refusal]:
    if op.name == "FULLY_CONNECTED":
        yield from _unusable_scales(weights)
    elif min(weights.scales) < _LEAST_SCALE:
        return  # it leaves such a convolution alone
    elif bias and (len(weights.scales) > 1) != (len(bias.scales) > 1):
        yield "weights and a bias of which only one is per-channel", bias
    for value in filter(None, (weights, bias)):
        if len(value.scales) > 1 and any(value.zero_points):
            yield "a zero point on a per-channel tensor", value
    if x.scale * max(weights.scales) >= _MOST_GAIN * y.scale:
        yield f"an input scale x weight scale of {_MOST_GAIN} times the output's or more", y
